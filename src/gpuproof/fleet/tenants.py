"""Other people's pods: ours never preempt them, and notice one that waits for devices which we hold."""

import time
from collections.abc import Iterable

from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import gpus_requested
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import POD, PRIORITY_CLASS, Object, condition_of, is_deleting, name_of
from gpuproof.kube.run import RUN_LABEL
from gpuproof.kube.selectors import may_run_on
from gpuproof.kube.watch import Watch
from gpuproof.outcome import NotVerified, some
from gpuproof.site import Site

SECONDS_GATED = 15  # a queue gates every pod for a moment


def refuse_to_preempt(client: Client, site: Site, fleet: Fleet, nodes: set[str]) -> None:
    """Only a PriorityClass can turn preemption off, so without one we stay away from pods that ours would outrank."""
    classes = client.items(PRIORITY_CLASS)
    named = (
        each
        for each in classes
        if (name_of(each) == site.priority_class if site.priority_class else each.get("globalDefault"))
    )
    ours = next(named, {"value": 0})
    outranked = sorted(node for node in nodes if fleet.lowest_priority.get(node, ours["value"]) < ours["value"])
    if outranked and ours.get("preemptionPolicy") != "Never":
        raise NotVerified(
            f"our pods could preempt others on {some(outranked)}; "
            "set priority_class to a class with preemptionPolicy: Never"
        )


class Tenants:
    def __init__(self, client: Client, fleet: Fleet, *, uses_a_queue: bool) -> None:
        self._fleet = fleet
        self._reasons = ("Unschedulable", "SchedulingGated") if uses_a_queue else ("Unschedulable",)
        self._since: dict[str, float] = {}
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
        if pod["spec"].get("schedulingGates"):  # we may be using up its queue's quota
            waited = time.monotonic() - self._since[pod["metadata"]["uid"]]
            return waited > SECONDS_GATED and gpus_requested(pod["spec"])[resource] > 0
        if node not in self._fleet.nodes or not may_run_on(pod["spec"], self._fleet.nodes[node]):
            return False
        refusal = condition_of(pod, "PodScheduled").get("message", "")
        if "/" not in resource:
            return "cannot allocate all claims" in refusal
        without_us = sum(pool.free for pool in self._fleet.pools if (pool.node, pool.kind.resource) == (node, resource))
        return f"Insufficient {resource}" in refusal and 0 < gpus_requested(pod["spec"])[resource] <= without_us

    def _notice(self, pod: Object, gone: bool, at: float) -> None:
        if gone or is_deleting(pod) or condition_of(pod, "PodScheduled").get("reason") not in self._reasons:
            self._waiting.pop(pod["metadata"]["uid"], None)
        else:
            self._since.setdefault(pod["metadata"]["uid"], at)
            self._waiting[pod["metadata"]["uid"]] = pod
