"""The little that the history keeps of one run, so that a year of them fits in memory."""

import datetime
import itertools
import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, cast

from gpuproof.core.outcome import Problem
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import FleetRecord, IsolationRecord, WorkloadRecord
from gpuproof.history.changes import Fact, facts_of
from gpuproof.history.figures import SeriesKey, keyed
from gpuproof.perf.judges import ANY_CPU
from gpuproof.report.phrases import plain_title, sample_of
from gpuproof.report.results import Check, Results, Status, Verdict
from gpuproof.report.scope import qualifiers

CLEAN_UP = "run::leaves_nothing_behind"
LONGEST_SUMMARY = 200
Value = TypeVar("Value", bound=Hashable)
DeviceState = Literal["verified", "failed", "not judged"]


class Finding(NamedTuple):
    """A problem on one of its nodes."""

    cause: str
    node: str  # empty if it names none
    devices: frozenset[str]
    summary: str
    is_waived: bool


class CheckOutcome(NamedTuple):
    """How a check ended, and where it looked."""

    title: str
    status: Status
    findings: tuple[Finding, ...] = ()
    looked_at: frozenset[str] | None = None  # nodes, cards and slices; None if it is not about any in particular
    has_gaps: bool = False  # a part of it was not verified
    is_sampled: bool = False


class SeenDevice(NamedTuple):
    """A GPU or slice that a workload ran on."""

    uuid: str
    card: str
    node: str
    state: DeviceState


@dataclass
class Run:
    """One finished run."""

    folder: Path
    id: str
    started: datetime.datetime
    verdict: Verdict
    qualifiers: tuple[str, ...]  # such as "sampled"
    is_partial: bool  # it used --node or --rerun
    only_nodes: frozenset[str]
    excluded_nodes: frozenset[str]
    checks: dict[str, CheckOutcome]
    facts: dict[Fact, str]
    offered: dict[str, int] = field(default_factory=dict)  # devices by node; 0 where the run did not count them
    missing: int = 0  # devices that should exist, and did not
    devices: list[SeenDevice] = field(default_factory=list)
    measured: dict[str, frozenset[str]] = field(default_factory=dict)  # nodes, cards and slices, by workload
    speeds: dict[SeriesKey, float] = field(default_factory=dict)  # of each card's slowest slice
    tolerances: dict[str, float] = field(default_factory=dict)  # by workload
    unhealthy: frozenset[str] = frozenset()  # cards and nodes that failed, were slow, or were waived

    def reached(self, node: str) -> bool:
        """Whether the node was within the run's scope."""
        if not node:
            return not self.only_nodes
        return node not in self.excluded_nodes and (not self.only_nodes or node in self.only_nodes)


def condense(folder: Path, results: Results, started: datetime.datetime) -> Run:
    scope, workloads = results.scope, results.records(WorkloadRecord)
    run = Run(
        folder,
        results.run_id,
        started,
        results.verdict,
        qualifiers=_shared(tuple(qualifiers(results, simulated=False))),
        is_partial=scope.is_partial,
        only_nodes=frozenset(scope.nodes),
        excluded_nodes=frozenset(scope.excluded_nodes),
        checks={_shared(check.id): _outcome(check) for check in results.checks} | {CLEAN_UP: _clean_up(results)},
        facts={_shared(fact): _shared(value) for fact, value in facts_of(results).items()},
        offered=_offered(results),
        missing=max((record.missing for record in workloads), default=0),
        measured=_measured(results),
    )
    for key, each in (pair for record in workloads for pair in keyed(record.measurements)):
        run.speeds[_shared(key)] = min(each.speed, run.speeds.get(key, each.speed))
        run.tolerances[each.workload] = each.tolerance
    failed = _failed(results)
    slow = {each.device for record in workloads for each in record.measurements if each.judged("slow")}
    run.devices = _devices(workloads, failed, slow)
    unhealthy = failed | slow | _under_a_waiver(results)
    run.unhealthy = _names(unhealthy | {each.card for each in run.devices if each.uuid in unhealthy})
    return run


@lru_cache(maxsize=1 << 16, typed=True)
def _first_equal(value: Hashable) -> Hashable:
    return value


def _shared(value: Value) -> Value:
    """Most of a run repeats the one before, and is then kept only once."""
    return cast(Value, _first_equal(value))


def _names(names: Iterable[str]) -> frozenset[str]:
    return _shared(frozenset(map(_shared, names)))


def _uuids(problem: Problem) -> list[str]:
    """The first release had only `subjects`, which also names pods."""
    return [*problem.devices, *(name for name in problem.subjects if name.startswith(("GPU-", "MIG-")))]


def _as_measured(problem: Problem, check: Check) -> list[str]:
    """Slices, cards or none, as the check looks at them. A problem lists each card before its slices."""
    uuids, workloads = _uuids(problem), [each for each in check.records if isinstance(each, WorkloadRecord)]
    if any(each.noun == "nodes" for each in workloads):
        return []
    if workloads and not any(each.devices for each in workloads):
        return [uuid for uuid in uuids if not uuid.startswith("MIG-")]
    sliced = {a for a, b in itertools.pairwise(problem.devices) if b.startswith("MIG-") and not a.startswith("MIG-")}
    return [uuid for uuid in uuids if uuid not in sliced]


@lru_cache(maxsize=256)
def _headline(summary: str) -> str:
    return textwrap.shorten(summary.partition("\n")[0][:1000], LONGEST_SUMMARY, placeholder=" ...")


def _outcome(check: Check) -> CheckOutcome:
    measuring = [record for record in check.records if isinstance(record, WorkloadRecord | IsolationRecord)]
    pods = [pod for record in check.records if isinstance(record, LaunchRecord) for pod in record.members]
    node_of = {name: node for record in measuring for name, node in _touched(record).items()}
    if not measuring:
        node_of = {name: pod.node for pod in pods if pod.node for name in (pod.node, *pod.devices)}
    problems = [(each, False) for each in check.problems] + [(each.problem, True) for each in check.waived]
    findings = tuple(
        Finding(
            problem.cause,
            node,
            _names(uuid for uuid in _as_measured(problem, check) if node_of.get(uuid, node) == node),
            _headline(problem.summary),
            is_waived,
        )
        for problem, is_waived in problems
        for node in problem.nodes or [""]
    )
    workloads = [record for record in measuring if isinstance(record, WorkloadRecord)]
    failed = {(each.device, each.card) for record in workloads for each in record.devices if each.failed}
    # A slice that is slow beside other users is no problem of this run, but clears none either.
    slow = {(each.device, each.card) for record in workloads for each in record.measurements if each.judged("slow")}
    looked_at = _names(node_of.keys() - {name for names in failed | slow for name in names})
    return CheckOutcome(
        _shared(plain_title(check)),
        check.status,
        findings,
        looked_at if measuring or pods else None,
        has_gaps=bool(check.reasons),
        is_sampled=any(map(sample_of, check.records)),
    )


def _clean_up(results: Results) -> CheckOutcome:
    title = "The run leaves nothing behind."
    if results.leftovers:
        finding = Finding("leftover", "", frozenset(), f"{len(results.leftovers)} objects were left behind", False)
        return CheckOutcome(title, "failed", (finding,))
    return CheckOutcome(title, "not applicable" if results.scope.kept else "passed")


def _touched(record: WorkloadRecord | IsolationRecord) -> dict[str, str]:
    """The nodes, cards and slices that it ran on, each with its node."""
    if isinstance(record, IsolationRecord):
        return {name: each.node for each in record.timings for name in (each.node, each.device)}
    read = {str(each[key]): str(each["node"]) for each in record.readings for key in ("node", "device")}
    return read | {name: each.node for each in record.devices for name in (each.node, each.card, each.device)}


def _measured(results: Results) -> dict[str, frozenset[str]]:
    measured: dict[str, set[str]] = {}
    for workload in results.records(WorkloadRecord):
        measured.setdefault(workload.name, set()).update(_touched(workload))
    for isolation in results.records(IsolationRecord):
        measured.setdefault("isolation", set()).update(_touched(isolation))
    return {name: _names(names) for name, names in measured.items()}


def _offered(results: Results) -> dict[str, int]:
    offered: dict[str, int] = {}
    for fleet in results.records(FleetRecord):
        offered |= dict.fromkeys(fleet.nodes, 0) | fleet.exclusive_by_node
    for workload in results.records(WorkloadRecord):
        offered |= Counter(workload.exclusive_by_node) + Counter(workload.shared_by_node)
    return {_shared(node): count for node, count in offered.items()}


def _failed(results: Results) -> set[str]:
    """The devices and cards that a problem names, waived or not, and the nodes that failed as a whole."""
    devices = [each for record in results.records(WorkloadRecord) for each in record.devices]
    waived = [each.problem for each in results.waived]
    problems = [*waived, *(problem for check in results.checks for problem in check.problems)]
    waived_nodes = {node for problem in waived if not _uuids(problem) for node in problem.nodes}
    failed = {name for problem in problems for name in (*problem.devices, *problem.subjects)}
    failed |= waived_nodes | {each.card for each in devices if each.node in waived_nodes}
    return failed | {each.device for each in devices if each.failed or each.card in failed}


def _under_a_waiver(results: Results) -> set[str]:
    """Even where the run did not find the waived fault."""
    if not results.scope.waivers:
        return set()
    measured = {each.device for record in results.records(WorkloadRecord) for each in record.measurements}
    return measured - {each.device for each in results.unwaived_measurements()}


def _devices(workloads: list[WorkloadRecord], failed: set[str], slow: set[str]) -> list[SeenDevice]:
    """A device's own past cannot verify it: one that was slow from its first day would pass."""
    judged = {
        each.device
        for record in workloads
        if record.devices
        for each in record.measurements
        if each.hardware != ANY_CPU and any(judgement.judge != "past" for judgement in each.judgements)
    } - slow

    def state(uuid: str) -> DeviceState:
        return "failed" if uuid in failed else "verified" if uuid in judged else "not judged"

    seen = {each.device: each for record in workloads for each in record.devices}
    return [_shared(SeenDevice(uuid, each.card or uuid, each.node, state(uuid))) for uuid, each in seen.items()]
