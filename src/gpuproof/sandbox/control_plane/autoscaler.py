"""A simulated cluster-autoscaler for one node pool, with the events and the taint that upstream's uses."""

import asyncio
import math
import time
from dataclasses import dataclass

from gpuproof.sandbox.api import Api, Object, path_of
from gpuproof.sandbox.world.node import GPU, Node

POOL = {"cloud.google.com/gke-nodepool": "class"}
SCAN_SECONDS = 0.3


@dataclass
class Autoscaler:
    """It adds nodes for unschedulable GPU pods that the pool's one label would satisfy, and removes empty ones."""

    nodes: list[Node]
    boot_seconds: float = 1
    unneeded_seconds: float = 600
    refusal: tuple[str, str] | None = None  # an event's reason and message

    async def run(self, api: Api, kubelet_port: int) -> None:
        last_used: dict[str, float] = {}
        while True:
            await asyncio.sleep(SCAN_SECONDS)
            pods, now = await api.items("/api/v1/pods"), time.monotonic()
            hosts = [pod["spec"].get("nodeName") for pod in pods if _gpus(pod)]
            last_used |= dict.fromkeys(hosts, now)
            up = [node for node in self.nodes if not node.lost]
            free = sum(len(node.devices) - hosts.count(node.name) for node in up)
            waiting = [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods if _waits_for_the_pool(pod)]
            if (short := sum(map(_gpus, waiting)) - free) > 0:
                added = await self._scale_up(api, kubelet_port, waiting, short)
                last_used |= dict.fromkeys(added, time.monotonic())
            for node in (node for node in up if now - last_used[node.name] > self.unneeded_seconds and not waiting):
                await self._remove(api, node)

    async def _scale_up(self, api: Api, kubelet_port: int, waiting: list[Object], short: int) -> list[str]:
        spare = [node for node in self.nodes if node.lost]
        added = [] if self.refusal else spare[: math.ceil(short / len(self.nodes[0].devices))]
        size = len(self.nodes) - len(spare)
        growth = f"pod triggered scale-up: [{{class {size}->{size + len(added)} (max: {len(self.nodes)})}}]"
        is_full = "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached"
        reason, message = self.refusal or (("TriggeredScaleUp", growth) if added else is_full)
        for pod in waiting:
            await api.record_event(pod, reason, message, warning=reason == "FailedScaleUp")
        await asyncio.sleep(self.boot_seconds)
        for node in added:
            node.lost = False
            item, *others = node.objects(kubelet_port)
            item["metadata"]["labels"] |= POOL
            for each in (item, *others):
                await api.create(each)
        return [node.name for node in added]

    async def _remove(self, api: Api, node: Node) -> None:
        item = node.objects(0)[0]
        taint = {"key": "ToBeDeletedByClusterAutoscaler", "value": str(int(time.time())), "effect": "NoSchedule"}
        await api.patch(path_of(item), {"spec": {"taints": [*item["spec"]["taints"], taint]}})
        await asyncio.sleep(self.boot_seconds)
        await api.delete(path_of(item))
        for pod in await api.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}"):
            await api.delete(path_of(pod | {"apiVersion": "v1", "kind": "Pod"}), {"gracePeriodSeconds": 0})
        node.lost = True


def _gpus(pod: Object) -> int:
    return sum(int(each["resources"].get("limits", {}).get(GPU, 0)) for each in pod["spec"]["containers"])


def _waits_for_the_pool(pod: Object) -> bool:
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    fits = any(
        all(field["operator"] == "NotIn" for field in term.get("matchFields", []))
        and all(POOL.get(each["key"]) in each["values"] for each in term.get("matchExpressions", []))
        for term in terms
    )
    return fits and any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
