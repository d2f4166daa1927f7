"""Runs a workload on the fleet's devices, and judges the figures."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Self

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on, some
from gpuproof.core.records.measuring import MeasuredDevice, Measurement, MeasurementKey, WorkloadRecord
from gpuproof.core.steps import step
from gpuproof.fleet.devices import UNKNOWN_SHARING, UNLABELLED
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.baselines import Baseline, load_baselines, why_not_read
from gpuproof.perf.floors import floor_for
from gpuproof.perf.held_devices import HeldDevices
from gpuproof.perf.judges import judge
from gpuproof.perf.past import Past
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.together import Barrier
from gpuproof.workloads import Workload
from gpuproof.workloads.interface import Reading

MOST_LISTED_APART = 10


class Survey:
    """One workload's run on the fleet. One device's failure does not keep the others from being measured."""

    def __init__(
        self, workload: Workload, held: HeldDevices, baselines: dict[MeasurementKey, Baseline], past: Past
    ) -> None:
        self._past = past
        self.workload, self.held, self.journal = workload, held, held.cohort.journal
        self._baselines, self._named_baselines = baselines, held.cohort.site.perf.baselines
        self.readings: dict[Member, Reading] = {}  # each member's first
        self.problems: list[Problem] = []
        self._best: dict[Member, dict[str, Measurement]] = {}
        self._findings: dict[Member, Finding] = {}
        self._turns = {member.node: threading.Lock() for member in held.members}

    @classmethod
    def run(cls, cluster: Cluster, workload: Workload, past: Past) -> Self:
        baselines = load_baselines(cluster.site.perf.baselines, simulated=cluster.site.simulated)
        earlier = len(cluster.journal.problems)
        survey = cls(workload, HeldDevices.take(cluster, workload), baselines, past)
        survey._measure_all()
        survey.problems = cluster.journal.problems[earlier:]
        survey._record()
        try:
            survey.held.cohort.remove()
        except CheckFailed as leftovers:  # they must not hide what was measured
            cluster.journal.fail(leftovers.problems)
        return survey

    @property
    def measurements(self) -> list[Measurement]:
        return [each for member in self.held.members for each in self._best.get(member, {}).values()]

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
        near = [each for each in self.measurements if each.judged("near its bound") and not each.judged("slow")]
        if near:
            listed = (f"{each.device} on {each.node}: {each}" for each in near)
            self.journal.note(
                f"Warning: {name} passed, but is close to the slowest speed allowed on {some(listed, 3)}."
            )
        fail_on([*self.problems, *self._slow_devices()])

    def _measure_all(self) -> None:
        held, workload = self.held, self.workload
        if workload.static_cpu_manager:
            held.report_cpu_manager()
        try:
            self._each(lambda member: workload.before(held.shell(member)), held.members)
            self._measure_each([member for member in held.members if member not in self._findings])
            self._measure_the_doubtful_again()
        finally:
            with suppress(CheckFailed, NotVerified):  # pods that have died are in the journal already
                self._each(lambda member: workload.after(held.shell(member)), held.members)
        alive = set(held.cohort.members)
        held.cohort.fail_with({member: found for member, found in self._findings.items() if member in alive})

    def _each(self, work: Callable[[Member], None], members: list[Member]) -> None:
        cohort = self.held.cohort

        def attempt(member: Member) -> None:
            try:
                work(member)
            except PayloadError as error:
                self._findings.setdefault(member, cohort.explain(member, error, self.workload.name))

        alive = set(cohort.members)
        cohort.each(attempt, self.workload.name, [member for member in members if member in alive])

    def _measure_each(self, members: list[Member]) -> None:
        barriers = self.held.barriers(members)
        self._each(lambda member: self._measure(member, barriers[member]), list(barriers))

    def _measure(self, member: Member, barrier: Barrier | None) -> None:
        held, workload = self.held, self.workload
        with self._turns[member.node] if workload.takes_turns else nullcontext():
            reading = workload.measure(held.shell(member, barrier))
        if wrong := {name: each.value for name, each in reading.figures.items() if not 0 < each.value < math.inf}:
            raise PayloadError("no-figure", f"a figure must be finite and above 0, unlike {wrong}")
        self.readings.setdefault(member, reading)
        best = self._best.setdefault(member, {})
        is_capped = held.cohort.kind_of(member).sharing in ("mps", UNKNOWN_SHARING)
        for name, figure in reading.figures.items():
            measured = Measurement(
                *(self._hardware(member, name), workload.name, workload.sizing, name),
                *(str(member.node), held.device(member)),
                **asdict(figure),
                tolerance=workload.tolerance,
                card=held.card(member),
                neighbours=held.neighbours(member),
                floor=None if is_capped else floor_for(workload.name, name, reading.details, held.limits(member)),
            )
            if name not in best or measured.speed > best[name].speed:
                best[name] = measured

    def _hardware(self, member: Member, figure: str) -> str:
        """Earlier releases filed every GPU without NVIDIA's labels under one name, and such baselines still count."""
        name, rest = self.held.hardware(member), (self.workload.name, self.workload.sizing, figure)
        if self.held.cohort.kind_of(member).product or (name, *rest) in self._baselines:
            return name
        former = self.held.hardware(member, UNLABELLED)
        return former if (former, *rest) in self._baselines else name

    def _measure_the_doubtful_again(self) -> None:
        """In the same pod, since a device plugin cannot be asked for a device by UUID."""
        judge(self.measurements, self._baselines, self._past)
        doubtful = [
            member
            for member, figures in self._best.items()
            if any(each.judged("slow") or each.judged("near its bound") for each in figures.values())
        ]
        if doubtful:
            self.journal.note(f"Measured again, since they looked slow: {len(doubtful)}. The better figure counts.")
            # With the card's other slices at work again: alone, a slow one could boost past its bound.
            cards = set(map(self.held.card, doubtful))
            self._measure_each([member for member in self._best if self.held.card(member) in cards])
            judge(self.measurements, self._baselines, self._past)

    def _slow_devices(self) -> list[Problem]:
        slow = defaultdict(list)
        for each in (each for each in self.measurements if each.judged("slow")):
            slow[each.device].append(each)
        crowded = {self.held.device(member) for member in self._best if self.held.is_beside_tenants(member)}
        if doubtful := [slow.pop(device)[0] for device in sorted(crowded & slow.keys())]:
            self.journal.could_not_verify(
                f"{self.workload.name} is slow on {some((f'{each.device} on {each.node}' for each in doubtful), 3)}, "
                "but other people's slices may be using the card's power; measure again when the node is free"
            )
        alike = defaultdict(list)
        for device, figures in slow.items():
            alike[figures[0].hardware if len(slow) > MOST_LISTED_APART else device].append(figures)
        cause = "slow-node" if self.workload.scope == "node" else "slow-gpu"
        return [
            Problem(
                cause,
                f"{self.workload.name} is slow on {some((each[0].device for each in devices), 1)}, "
                f"{devices[0][0].hardware}: " + "; ".join(map(str, devices[0])),
                nodes=sorted({each[0].node for each in devices}),
                subjects=[each[0].device for each in devices],
            )
            for devices in alike.values()
        ]

    def _record(self) -> None:
        held, coverage = self.held, self.held.coverage
        lost = set(held.cohort.launched) - set(held.cohort.members)
        failed = lost | self._findings.keys()
        devices = [
            MeasuredDevice(str(member.node), member.devices[0]["uuid"], held.card(member), member in failed)
            for member in held.members
            if member.devices and self.workload.scope == "device"
        ]
        record = WorkloadRecord(
            name=self.workload.name,
            sizing=self.workload.sizing,
            sample=self.workload.sample,
            noun=coverage.noun,
            offered=coverage.offered,
            covered=held.covered - len(failed & set(held.members)),
            busy=coverage.busy,
            missing=coverage.missing,
            failed=len(failed),
            exclusive_by_node=held.fleet.exclusive_by_node(),
            devices=devices,
            measurements=self.measurements,
            readings=[
                {"node": member.node, "device": held.device(member), **reading.details}
                for member, reading in self.readings.items()
            ],
        )
        self.journal.record(record)
