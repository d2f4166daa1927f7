"""Notices someone else's pod that waits for devices which we hold."""

import time
from collections import Counter
from typing import Self

from gpuproof.fleet.devices import Fleet, gpus_requested
from gpuproof.fleet.discovery import discover
from gpuproof.fleet.tenants import full_name, is_a_tenant, waits_for_room
from gpuproof.kube.kinds import POD, Object, is_deleting
from gpuproof.kube.requests import claims_devices
from gpuproof.kube.run import RUN_LABEL, Run
from gpuproof.kube.selectors import may_run_on
from gpuproof.kube.shapes import PodForScheduling
from gpuproof.kube.watch import Watch

SECONDS_GATED = 15  # a queue gates every pod for a moment
SECONDS_BETWEEN_COUNTS = 3
REST_PER_SECOND_COUNTING = 9  # a count lists every node and weighs every pod

Holdings = set[tuple[str, str]]  # nodes, each with a resource that we hold there


class WaitingTenants:
    """It watches pending pods, and counts the fleet's free devices again only while one of them may want ours."""

    def __init__(self, run: Run, fleet: Fleet) -> None:
        self._run, self._fleet, self._unused_at_first = run, fleet, _unused(fleet)
        self._pending: dict[str, tuple[Object, float]] = {}
        self._next_count = 0.0
        self._pending_at_first: set[str] = set()

    def start(self) -> Self:
        self.watch = Watch(
            self._run.client, POD, None, self._notice, f"!{RUN_LABEL}", "spec.nodeName=", PodForScheduling
        ).start()
        self._pending_at_first = set(self._pending)
        return self

    @property
    def has_any(self) -> bool:
        return bool(self._pending)

    def blocked_by(self, holdings: Holdings) -> str | None:
        """The name of a pod that could run if we let go of these."""
        pending, now = dict(self._pending), time.monotonic()
        nodes = [self._fleet.nodes.get(name) for name in {node for node, _ in holdings}]  # None: added since
        resources = {resource for _, resource in holdings}
        queued = {
            uid: pod
            for uid, (pod, since) in pending.items()
            if self._is_queued(pod) and now - since > SECONDS_GATED and resources & gpus_requested(pod["spec"]).keys()
        }
        for uid in queued.keys() - self._pending_at_first:  # we may be using up its queue's quota
            return full_name(queued[uid])
        turned_away = (pod for pod, _ in pending.values() if waits_for_room(pod))
        if now < self._next_count or not (
            queued or any(not node or may_run_on(pod["spec"], node) for pod in turned_away for node in nodes)
        ):
            return None
        self._fleet = discover(self._run.client, self._run.site, self._run.id, run=self._run)
        took = time.monotonic() - now
        self._next_count = now + took + max(SECONDS_BETWEEN_COUNTS, took * REST_PER_SECOND_COUNTING)
        for pool in self._fleet.pools:
            if pool.wanted_by and pool.wanted_by.is_blocked_by_us and (pool.node, pool.kind.resource) in holdings:
                return pool.wanted_by.name
        # One that was queued before we took anything can be waiting for us once others have let go.
        freed = resources & (_unused(self._fleet) - self._unused_at_first).keys()
        return next((full_name(pod) for pod in queued.values() if freed & gpus_requested(pod["spec"]).keys()), None)

    def _is_queued(self, pod: Object) -> bool:
        return bool(self._run.site.queue and pod["spec"].get("schedulingGates"))

    def _notice(self, pod: Object, gone: bool, at: float) -> None:
        uid = pod["metadata"]["uid"]
        if gone or is_deleting(pod):
            self._pending.pop(uid, None)
        elif is_a_tenant(pod) and claims_devices(pod["spec"]):
            self._pending[uid] = pod, self._pending.get(uid, (pod, at))[1]


def _unused(fleet: Fleet) -> Counter[str]:
    return Counter(pool.kind.resource for pool in fleet.pools for _ in range(pool.allocatable - pool.used_by_others))
