"""A simulated node's kubelet: it takes the pods that are bound to it."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from gpuproof.sandbox.api import Api, Object, path_of
from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.nodes.device_plugin import DevicePlugin
from gpuproof.sandbox.nodes.image_store import ImageStore
from gpuproof.sandbox.nodes.pods import Host, Pod
from gpuproof.sandbox.nodes.runtime import Runtime
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import World


class Kubelet:
    """Starts and ends the pods of one node."""

    def __init__(
        self, node: Node, world: World, api: Api, runtime: Runtime, folder: Path, tasks: asyncio.TaskGroup
    ) -> None:
        self.node, self._api, self._tasks = node, api, tasks
        self.pods: dict[str, Pod] = {}
        plugin, images = DevicePlugin(node, api, self._containers), ImageStore(node.name, world.delays, api, tasks)
        self._host = Host(node, world, api, runtime, folder, plugin, images)
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._leaving: set[str] = set()

    def notice(self, item: Object, gone: bool) -> None:
        uid = item["metadata"]["uid"]
        if self.node.lost:
            return
        if gone or "deletionTimestamp" in item["metadata"]:
            pod, life = self.pods.pop(uid, None), self._lives.pop(uid, None)
            if pod and life:
                life.cancel()
            if pod or not (gone or uid in self._leaving):
                self._tasks.create_task((pod or Pod(item, self._host)).remove())
            self._leaving = self._leaving - {uid} if gone else self._leaving | {uid}
        elif uid in self.pods:
            self.pods[uid].update(item)
        else:
            self.pods[uid] = Pod(item, self._host)
            self._lives[uid] = self._tasks.create_task(self.pods[uid].live())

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
        await self._api.patch(f"{path}/status", changes, "strategic-merge")

    def _containers(self) -> Iterator[Container]:
        return (container for pod in self.pods.values() for container in pod.containers.values())


class Kubelets:
    """All the nodes' kubelets, behind one watch."""

    def __init__(self, world: World, api: Api, runtime: Runtime, folder: Path, tasks: asyncio.TaskGroup) -> None:
        self.by_node = {node.name: Kubelet(node, world, api, runtime, folder, tasks) for node in world.nodes}
        self._api, self.folder = api, folder

    async def run(self) -> None:
        async for item, gone in self._api.follow("v1", "Pod"):
            if kubelet := self.by_node.get(item["spec"].get("nodeName")):
                kubelet.notice(item, gone)

    def pods(self) -> list[Pod]:
        return [pod for kubelet in self.by_node.values() for pod in kubelet.pods.values()]

    def find(self, namespace: str, name: str) -> Pod | None:
        return next((pod for pod in self.pods() if (pod.name, pod.namespace) == (name, namespace)), None)
