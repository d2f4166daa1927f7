"""What one workload has measured so far, over all the pods that ran it."""

import json
import math
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict

from gpuproof.core.journal import Journal
from gpuproof.core.records.measuring import (
    BurnPoint,
    BurnRecord,
    BurnSeries,
    MeasuredDevice,
    Measurement,
    MeasurementKey,
    WorkloadRecord,
)
from gpuproof.fleet.devices import UNKNOWN_SHARING, Fleet, Placement
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.baselines import Baseline
from gpuproof.perf.coverage import coverage_of
from gpuproof.perf.floors import floor_for
from gpuproof.perf.judges import is_within, judge
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.perf.targets import Target
from gpuproof.site import Site
from gpuproof.workloads import Workload
from gpuproof.workloads.interface import Reading


class WorkloadRun:
    """The threads of several nodes add to it. It has a journal of its own, since another check may be running it."""

    def __init__(
        self,
        workload: Workload,
        site: Site,
        fleet: Fleet,
        baselines: dict[MeasurementKey, Baseline],
        past: Past = NO_PAST,
    ) -> None:
        self.workload, self.site, self.baselines, self.past = workload, site, baselines, past
        self.journal, self._fleet = Journal(), fleet
        self.coverage = coverage_of(fleet, workload, site.limits.max_gpus, self.journal, past)
        self.planned: dict[str, list[Placement]] = defaultdict(list)
        for placement in self.coverage.placements:
            self.planned[str(placement.node)].append(placement)
        self.unvisited = set(self.planned)
        self.busy: Counter[str] = Counter()  # by node, of those planned
        self.not_whole: dict[str, int] = {}  # by node, pods that claimed GPUs and got slices
        self.readings: dict[Target, Reading] = {}  # each one's first
        self.failed: dict[Target, None] = {}
        self.beside_tenants: set[Target] = set()
        self.without_own_cpus: set[str] = set()
        self.points: dict[Target, list[BurnPoint]] = {}
        self.measured_again: set[Target] = set()
        self._best: dict[Target, dict[str, Measurement]] = {}
        self._claims: dict[Target, Counter[str]] = defaultdict(Counter)
        self._lock = threading.RLock()

    @property
    def measurements(self) -> dict[Target, list[Measurement]]:
        """Judged against all that is known by now."""
        with self._lock:
            found = {each: list(self._best[each].values()) for each in sorted(self._best, key=_place)}
            limits = self.workload.at_least, self.workload.at_most
            judge([each for figures in found.values() for each in figures], self.baselines, self.past, limits)
            return found

    def doubtful(self) -> list[Target]:
        """Those that look slow, or nearly so, and were measured only once."""
        with self._lock:
            return [
                target
                for target, figures in self.measurements.items()
                if target not in self.measured_again and target not in self.failed
                if any(each.judged("slow") or each.judged("near its bound") for each in figures)
            ]

    def add(self, target: Target, reading: Reading, devices: list[str], neighbours: dict[str, int]) -> None:
        """`devices` has the UUID that each of the target's pods saw, since the replicas of a device are all claimed."""
        workload = self.workload
        if wrong := {name: each.value for name, each in reading.figures.items() if not 0 < each.value < math.inf}:
            raise PayloadError("no-figure", f"a figure must be finite and above 0, unlike {wrong}")
        is_capped = target.kind.sharing in ("mps", UNKNOWN_SHARING)
        with self._lock:
            if self.readings.setdefault(target, reading) is not reading:
                self.measured_again.add(target)
            self._claims[target] |= Counter(devices)
            best = self._best.setdefault(target, {})
            for name, figure in reading.figures.items():
                measured = Measurement(
                    *(self._hardware(target, name), workload.name, workload.sizing, name, target.node, target.name),
                    **asdict(figure),
                    tolerance=workload.tolerance,
                    card=target.card,
                    neighbours=neighbours,
                    floor=None if is_capped else floor_for(workload.name, name, reading.details, target.limits),
                )
                best[name] = max(best.get(name, measured), measured, key=self._merit)

    def add_point(self, target: Target, reply: str) -> None:
        """Of a first burn."""
        if target not in self.readings:
            with suppress(ValueError, TypeError):  # a library's output can land in the line
                self.points.setdefault(target, []).append(BurnPoint(**json.loads(reply)))

    def record(self, *, is_finished: bool) -> WorkloadRecord:
        """It counts distinct UUIDs, so a device that two waves were given does not stand in for another."""
        coverage, fleet, workload = self.coverage, self._fleet, self.workload
        distinct: Counter[str] = Counter()
        for target in self._claims.keys() - self.failed.keys():
            distinct |= self._claims[target]
        busy, not_whole = sum(self.busy.values()), sum(self.not_whole.values())
        short = max(len(coverage.placements) - not_whole - busy - distinct.total(), 0)
        tried = [each for each in sorted(self.readings | self.failed, key=_place) if each.devices]
        shared: Counter[str] = Counter()
        for pool in (pool for pool in fleet.intended if not pool.kind.is_exclusive):
            shared[pool.node] += pool.capacity // pool.replicas
        return WorkloadRecord(
            name=workload.name,
            sizing=workload.sizing,
            sample=workload.sample,
            noun=coverage.noun,
            offered=coverage.offered - not_whole,
            covered=distinct.total(),
            busy=coverage.busy + busy,
            missing=coverage.missing,
            failed=short if is_finished else len(self.failed),
            exclusive_by_node=fleet.exclusive_by_node(),
            shared_by_node=shared,
            devices=[
                MeasuredDevice(each.node, each.name, each.card, each in self.failed)
                for each in (tried if workload.scope == "device" else [])
            ],
            measurements=[each for figures in self.measurements.values() for each in figures],
            readings=[
                {"node": each.node, "device": each.name, **self.readings[each].details}
                for each in sorted(self.readings, key=_place)
            ],
        )

    def burn_record(self) -> BurnRecord:
        targets = sorted(self.points, key=_place)
        return BurnRecord(series=[BurnSeries(t.node, t.name, t.card, t.hardware, self.points[t]) for t in targets])

    def _merit(self, measured: Measurement) -> tuple[bool, float]:
        return is_within(measured.value, self.workload.at_least, self.workload.at_most), measured.speed

    def _hardware(self, target: Target, figure: str) -> str:
        """Earlier releases filed every GPU without NVIDIA's labels under one name, and such baselines still count."""
        rest = self.workload.name, self.workload.sizing, figure
        known = (name for name in (target.hardware, target.former_hardware) if (name, *rest) in self.baselines)
        return next(known, target.hardware)


def _place(target: Target) -> tuple[str, str, str]:
    return target.node, target.card, target.name
