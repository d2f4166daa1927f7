"""Notices someone else's pod that waits for devices which we hold."""

from collections.abc import Iterable

from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import gpus_requested
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import POD, Object, condition_of, is_deleting, name_of
from gpuproof.kube.run import RUN_LABEL
from gpuproof.kube.selectors import may_run_on
from gpuproof.kube.watch import Watch


class Tenants:
    def __init__(self, client: Client, fleet: Fleet) -> None:
        self._fleet = fleet
        self._waiting: dict[str, Object] = {}
        self._watch = Watch(client, POD, None, self._notice, labels=f"!{RUN_LABEL}", fields="spec.nodeName=")
        # Whoever waited before we took anything is not waiting for us.
        self._waited_before = set(self._waiting)

    def stop(self) -> None:
        self._watch.stop()

    def waiting_for(self, holdings: Iterable[tuple[str, str]]) -> str | None:
        """The name of a pod that could run on one of these nodes, if we let go of that resource there."""
        newcomers = [pod for uid, pod in list(self._waiting.items()) if uid not in self._waited_before]
        for node, resource in set(holdings) if newcomers else ():
            if pod := next((pod for pod in newcomers if self._wants(pod, node, resource)), None):
                return f"{pod['metadata']['namespace']}/{name_of(pod)}"
        return None

    def _wants(self, pod: Object, node: str, resource: str) -> bool:
        if node not in self._fleet.nodes or not may_run_on(pod["spec"], self._fleet.nodes[node]):
            return False
        refusal = condition_of(pod, "PodScheduled").get("message", "")
        if "/" not in resource:
            return "cannot allocate all claims" in refusal
        without_us = sum(pool.free for pool in self._fleet.pools if (pool.node, pool.kind.resource) == (node, resource))
        return f"Insufficient {resource}" in refusal and 0 < gpus_requested(pod["spec"])[resource] <= without_us

    def _notice(self, pod: Object, gone: bool, at: float) -> None:
        if gone or is_deleting(pod) or condition_of(pod, "PodScheduled").get("reason") != "Unschedulable":
            self._waiting.pop(pod["metadata"]["uid"], None)
        else:
            self._waiting[pod["metadata"]["uid"]] = pod
