"""Runs a workload on the fleet's devices, and judges the figures."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on, some
from gpuproof.core.steps import step
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.baselines import load_baselines, why_not_read
from gpuproof.perf.floors import floor_for
from gpuproof.perf.held_devices import HeldDevices
from gpuproof.perf.judges import Measurement, judge
from gpuproof.pods.grouping import REMEDIES
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.plain import PodLauncher
from gpuproof.workloads import Workload
from gpuproof.workloads.interface import Reading

MOST_LISTED_APART = 10


class Survey:
    """One device's failure does not keep the others from being measured."""

    def __init__(self, pods: PodLauncher, workload: Workload) -> None:
        self.workload, self.journal = workload, pods.journal
        self._baselines = load_baselines(pods.site.perf.baselines, simulated=pods.site.simulated)
        self._named_baselines, earlier = pods.site.perf.baselines, len(pods.journal.problems)
        self.holding = holding = HeldDevices(pods, workload)
        self.readings: dict[Member, Reading] = {}  # each member's first
        self._best: dict[Member, dict[str, Measurement]] = {}
        self._findings: dict[Member, Finding] = {}
        self._turns = {member.node: threading.Lock() for member in holding.members}
        if workload.static_cpu_manager:
            holding.report_cpu_manager()
        try:
            self._each(lambda member: workload.before(holding.shell(member)), holding.members)
            self._each(self._measure, [member for member in holding.members if member not in self._findings])
            self._measure_the_doubtful_again()
        finally:
            with suppress(CheckFailed, NotVerified):  # pods that have died are in the journal already
                self._each(lambda member: workload.after(holding.shell(member)), holding.members)
        alive = set(holding.cohort.members)
        holding.cohort.fail_with({member: found for member, found in self._findings.items() if member in alive})
        self.problems = self.journal.problems[earlier:]
        self._record()
        try:
            holding.cohort.remove()
        except CheckFailed as leftovers:  # they must not hide what was measured
            self.journal.fail(leftovers.problems)

    @property
    def measurements(self) -> list[Measurement]:
        return [each for member in self.holding.members for each in self._best.get(member, {}).values()]

    @step
    def assert_healthy(self) -> None:
        """Every answer was right, and no figure is slow. A figure that no judge knows leaves the check unverified."""
        name = self.workload.name
        if self.measurements and (gap := why_not_read(self._named_baselines)):
            self.journal.could_not_verify(gap)
        elif unjudged := sorted({each.hardware for each in self.measurements if not each.judgements}):
            self.journal.could_not_verify(
                f"no {name} baseline for {some(unjudged)}, and no sibling or published floor; "
                "if this run is healthy, use gpuproof baseline record on it and set perf.baselines"
            )
        elif self._baselines and (new := {m.hardware for m in self.measurements if m.key not in self._baselines}):
            self.journal.note(f"Not compared with a baseline: perf.baselines has no {name} for {some(sorted(new))}.")
        near = [each for each in self.measurements if each.said("near its bound") and not each.said("slow")]
        if near:
            listed = (f"{each.device} on {each.node}: {each}" for each in near)
            self.journal.note(f"Warning: {name} is near its bound on {some(listed, 3)}.")
        fail_on([*self.problems, *self._slow_devices()])

    def _each(self, work: Callable[[Member], None], members: list[Member]) -> None:
        cohort = self.holding.cohort

        def attempt(member: Member) -> None:
            try:
                work(member)
            except PayloadError as error:
                self._findings.setdefault(member, cohort.explain(member, error, self.workload.name))

        alive = set(cohort.members)
        cohort.each(attempt, self.workload.name, [member for member in members if member in alive])

    def _measure(self, member: Member) -> None:
        holding, workload = self.holding, self.workload
        with self._turns[member.node] if workload.takes_turns else nullcontext():
            reading = workload.measure(holding.shell(member))
        if wrong := {name: each.value for name, each in reading.figures.items() if not 0 < each.value < math.inf}:
            raise PayloadError("no-figure", f"a figure must be finite and above 0, unlike {wrong}")
        self.readings.setdefault(member, reading)
        best = self._best.setdefault(member, {})
        is_capped = holding.cohort.kind_of(member).sharing == "mps"
        for name, figure in reading.figures.items():
            measured = Measurement(
                *(holding.hardware(member), workload.name, workload.sizing, name),
                *(str(member.node), holding.device(member)),
                **asdict(figure),
                tolerance=workload.tolerance,
                card=holding.card(member),
                neighbours=holding.neighbours(member),
                floor=None if is_capped else floor_for(workload.name, name, reading.details),
            )
            if name not in best or measured.speed > best[name].speed:
                best[name] = measured

    def _measure_the_doubtful_again(self) -> None:
        """In the same pod, since a device plugin cannot be asked for a device by UUID."""
        judge(self.measurements, self._baselines)
        doubtful = [
            member
            for member, figures in self._best.items()
            if any(each.said("slow") or each.said("near its bound") for each in figures.values())
        ]
        if doubtful:
            self.journal.note(f"Measured again, since they looked slow: {len(doubtful)}. The better figure counts.")
            # With the card's other slices at work again: alone, a slow one could boost past its bound.
            cards = set(map(self.holding.card, doubtful))
            self._each(self._measure, [member for member in self._best if self.holding.card(member) in cards])
            judge(self.measurements, self._baselines)

    def _slow_devices(self) -> list[Problem]:
        slow = defaultdict(list)
        for each in (each for each in self.measurements if each.said("slow")):
            slow[each.device].append(each)
        alike = defaultdict(list)
        for device, figures in slow.items():
            alike[figures[0].hardware if len(slow) > MOST_LISTED_APART else device].append(figures)
        cause = "slow-node" if self.workload.scope == "node" else "slow-gpu"
        return [
            Problem(
                cause,
                f"{self.workload.name} is slow on {some((each[0].device for each in devices), 1)}, "
                f"{devices[0][0].hardware}: " + "; ".join(map(str, devices[0])),
                REMEDIES[cause],
                nodes=sorted({each[0].node for each in devices}),
                subjects=[each[0].device for each in devices],
            )
            for devices in alike.values()
        ]

    def _record(self) -> None:
        holding, coverage = self.holding, self.holding.coverage
        lost = set(holding.cohort.launched) - set(holding.cohort.members)
        failed = lost | self._findings.keys()
        self.journal.record(
            "workload",
            name=self.workload.name,
            sizing=self.workload.sizing,
            sample=self.workload.sample,
            noun=coverage.noun,
            offered=coverage.offered,
            covered=holding.covered - len(failed & set(holding.members)),
            busy=coverage.busy,
            missing=coverage.missing,
            failed=len(failed),
            exclusive_by_node=holding.fleet.exclusive_by_node(),
            devices=[
                {"node": member.node, "device": member.devices[0]["uuid"], "card": holding.card(member)}
                | {"failed": member in failed}
                for member in holding.members
                if member.devices and self.workload.scope == "device"
            ],
            measurements=[asdict(each) for each in self.measurements],
            readings=[
                {"node": member.node, "device": holding.device(member), **reading.details}
                for member, reading in self.readings.items()
            ],
        )
