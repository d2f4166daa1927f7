"""The pods that the idle alert is tried on: for each kind of device, idle ones and a busy one."""

import itertools
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, some
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import DeviceKind, Placement, Pool
from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.evidence import read_log
from gpuproof.pods.members import Finding, Member
from gpuproof.workloads.bundle import Payload

BUSY, WORKED, HOLDS, UNTOUCHED = "busy", "worked, then stopped", "holds memory", "never touched the GPU"
IDLE_FORMS = (WORKED, HOLDS, UNTOUCHED)  # the likeliest to be missed comes first


@dataclass(eq=False)
class AlertPod:
    """An idle or busy pod that the alert is tried on."""

    form: str
    cohort: Cohort
    member: Member
    seconds_until: dict[str, float] = field(default_factory=dict)  # each link that it has passed

    @property
    def pod(self) -> str:
        return self.member.pod_name

    @property
    def kind(self) -> DeviceKind:
        return self.cohort.kind_of(self.member)

    def __str__(self) -> str:
        return f"{self.kind.hardware} ({self.form})"


def problem_with(pods: list[AlertPod], cause: str, summary: str, words: str = "") -> Problem:
    nodes = sorted({str(each.member.node) for each in pods})
    details = {"pods": some(dict.fromkeys(map(str, pods)), 4)}
    return Problem(cause, summary, words=words, nodes=nodes, subjects=[each.pod for each in pods], details=details)


def start_alert_pods(cluster: Cluster) -> list[AlertPod]:
    """The busy pods start first, so a rule that ignores load fires for them first."""
    site, plan = cluster.site, _plan(cluster)
    reserved = cluster.gate.reserve([(pools, 1) for _, pools in plan])
    placements: dict[str, list[Placement]] = defaultdict(list)
    for (form, _), placement in zip(plan, reserved, strict=True):
        placements[form].append(placement)
    common = {"seconds": site.timeouts.pod_lifetime, "size": site.monitoring.load.size}
    payloads = {
        BUSY: Payload("busy", common),
        WORKED: Payload("idle", common | {"work_seconds": site.timeouts.telemetry / 2}),
        HOLDS: Payload("idle", common),
        UNTOUCHED: None,
    }
    cohorts = {
        form: cluster.pods.launch_on(placements[form], payload, labels=site.monitoring.pod_labels)
        for form, payload in payloads.items()
        if placements[form]
    }
    for form, cohort in cohorts.items():
        with suppress(CheckFailed):  # it is in the journal, and the other pods can still try the alert
            cohort.continue_after_failures().assert_all_ready()
            if payloads[form]:
                await_start(cohort)
        cohort.stop_at_failures()
    pods = [AlertPod(form, cohort, member) for form, cohort in cohorts.items() for member in cohort.members]
    if len({each.form == BUSY for each in pods}) < 2:
        raise NotVerified("too few pods started for an idle one and a busy one")
    return pods


def _plan(cluster: Cluster) -> list[tuple[str, list[Pool]]]:
    journal, offered = cluster.journal, cluster.read_fleet().intended
    if shared := sorted({pool.kind.hardware for pool in offered if not pool.kind.is_exclusive}):
        journal.note(f"Not tried on {some(shared)}: dcgm-exporter cannot attribute a shared GPU's load to one pod.")
    kinds: dict[DeviceKind, list[Pool]] = defaultdict(list)
    for pool in (pool for pool in offered if pool.kind.is_exclusive):
        kinds[pool.kind].append(pool)
    if not kinds:
        raise NotVerified("no exclusive device exists, and a shared device's load cannot be attributed to one pod")
    most = max((cluster.site.limits.max_gpus or 10**9) // len(kinds), 2)
    forms, plan = itertools.cycle(IDLE_FORMS), []
    for kind, pools in kinds.items():
        usable = [pool for pool in pools if not pool.obstacle and not pool.may_share_with_tenants]
        free, capacity = sum(pool.free for pool in usable), sum(pool.capacity for pool in pools)
        if free < min(capacity, 2):
            journal.could_not_verify(f"too few {kind} are free for an idle pod and a busy one")
            continue
        # One device stays free where that is possible, so that other checks need not wait an hour.
        count = min(free, max(free - 1, 2), 1 + len(IDLE_FORMS), most)
        plan += [(form, usable) for form in [*[BUSY] * (count > 1), *itertools.islice(forms, max(count - 1, 1))]]
    tried = {form for form, _ in plan}
    if BUSY not in tried:
        raise NotVerified("no kind of device has two free, for an idle pod and a busy one")
    if untried := [form for form in IDLE_FORMS if form not in tried]:
        journal.note(f"Too few devices were free to try a pod that {' or '.join(untried)}.")
    return plan


def await_start(cohort: Cohort) -> None:
    waiting, site = list(cohort.members), cohort.site

    def have_started() -> bool:
        cohort.assert_all_ready()
        waiting[:] = [m for m in waiting if m in cohort.members and STARTED not in read_log(cohort.client, m)]
        return not waiting

    timeout = site.timeouts.workload + site.timeouts.telemetry
    if not wait_for("the pods to use their GPUs", have_started, timeout, cohort.journal, every=1):
        cohort.drop(dict.fromkeys(waiting, Finding("no-result", "did not begin to use their GPU")))
