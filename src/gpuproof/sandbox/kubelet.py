"""A simulated node's kubelet and device plugin: it takes the pods bound to it and hands out devices."""

import asyncio
import time
from collections import Counter
from pathlib import Path

from gpuproof.sandbox.api import Api, Object, collection, path_of
from gpuproof.sandbox.hardware import Device
from gpuproof.sandbox.nodes import Node
from gpuproof.sandbox.pods import Pod
from gpuproof.sandbox.runtime import Runtime
from gpuproof.sandbox.world import World


class Kubelet:
    def __init__(
        self, node: Node, world: World, api: Api, runtime: Runtime, folder: Path, tasks: asyncio.TaskGroup
    ) -> None:
        self.node, self.world, self.api, self.folder = node, world, api, folder
        self.container_services = (runtime, folder / "jupyter.sock", node)
        self.pods: dict[str, Pod] = {}
        self.images: set[str] = set()
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._leaving: set[str] = set()
        self._downloads: dict[str, asyncio.Task[None]] = {}
        self._tasks = tasks

    def notice(self, item: Object, gone: bool) -> None:
        uid = item["metadata"]["uid"]
        if self.node.lost:
            return
        if gone or "deletionTimestamp" in item["metadata"]:
            pod, life = self.pods.pop(uid, None), self._lives.pop(uid, None)
            if pod and life:
                life.cancel()
            if pod or not (gone or uid in self._leaving):
                self._tasks.create_task((pod or Pod(item, self)).remove())
            self._leaving = self._leaving - {uid} if gone else self._leaving | {uid}
        elif uid in self.pods:
            self.pods[uid].update(item)
        else:
            self.pods[uid] = Pod(item, self)
            self._lives[uid] = self._tasks.create_task(self.pods[uid].live())

    async def allocate(self, pod: Pod) -> str | None:
        """Give each container its devices, or say why not."""
        offered = self.node.offered()
        for container in pod.containers.values():
            resources = container.spec.get("resources", {})
            for resource, amount in resources.get("limits", {}).items():
                if not resource.startswith("nvidia.com/") or not (count := int(amount)):
                    continue
                if self.node.admission_error:
                    return self.node.admission_error
                if count > 1 and self.node.sharing == "mps":
                    return (
                        f"request for '{resource}: {count}' too large: maximum request size for shared resources is 1"
                    )
                free = self._free(offered.get(resource, []))
                if len(free) < count:
                    return (
                        f"requested number of devices unavailable for {resource}. "
                        f"Requested: {count}, Available: {len(free)}"
                    )
                container.devices += free[:count]
            for claim in resources.get("claims", []):
                container.devices += await self._claimed_devices(pod, claim["name"])
        return None

    async def download(self, image: str) -> float:
        began = time.monotonic()
        await asyncio.sleep(self.world.delays.registry)
        if image not in self._downloads:
            self._downloads[image] = self._tasks.create_task(self._download(image))
        await asyncio.shield(self._downloads[image])
        return time.monotonic() - began

    async def vanish(self) -> None:
        """Fall silent, and record what the node controller does once the heartbeats are overdue."""
        self.node.lost = True
        for life in self._lives.values():
            life.cancel()
        silent = {"status": "Unknown", "reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
        await self._set_ready(f"/api/v1/nodes/{self.node.name}", silent)
        for pod in list(self.pods.values()):
            await self._set_ready(path_of(pod.item), {"status": "False"})

    async def _set_ready(self, path: str, condition: Object) -> None:
        changes = {"status": {"conditions": [{"type": "Ready", **condition}]}}
        await self.api.patch(f"{path}/status", changes, "strategic-merge")

    async def _download(self, image: str) -> None:
        await asyncio.sleep(self.world.delays.cold_pull)
        self.images.add(image)
        listed = {"status": {"images": [{"names": [name]} for name in sorted(self.images)]}}
        self._tasks.create_task(self.api.patch(f"/api/v1/nodes/{self.node.name}/status", listed))

    def _free(self, devices: list[Device]) -> list[Device]:
        if self.node.repeats_a_device:
            devices = devices[:1] + devices[:-1]
        held = Counter(d.uuid for pod in self.pods.values() for c in pod.containers.values() for d in c.devices)
        free = []
        for device in devices:
            held[device.uuid] -= 1
            if held[device.uuid] < 0:
                free.append(device)
        return free

    async def _claimed_devices(self, pod: Pod, name: str) -> list[Device]:
        entries = pod.item["spec"]["resourceClaims"] + pod.item["status"].get("resourceClaimStatuses", [])
        claim_name = next(e["resourceClaimName"] for e in entries if e["name"] == name and "resourceClaimName" in e)
        claim = await self.api.get(f"{collection('resource.k8s.io/v1', 'ResourceClaim', pod.namespace)}/{claim_name}")
        results = (claim or {}).get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
        return [self.node.dra_devices()[result["device"]] for result in results]


class Kubelets:
    """All the nodes' kubelets, behind one watch."""

    def __init__(self, world: World, api: Api, runtime: Runtime, folder: Path, tasks: asyncio.TaskGroup) -> None:
        self.by_node = {node.name: Kubelet(node, world, api, runtime, folder, tasks) for node in world.nodes}
        self._api = api

    async def run(self) -> None:
        async for item, gone in self._api.follow("v1", "Pod"):
            if kubelet := self.by_node.get(item["spec"].get("nodeName")):
                kubelet.notice(item, gone)

    def pods(self) -> list[Pod]:
        return [pod for kubelet in self.by_node.values() for pod in kubelet.pods.values()]

    def find(self, namespace: str, name: str) -> Pod | None:
        return next((pod for pod in self.pods() if (pod.name, pod.namespace) == (name, namespace)), None)
