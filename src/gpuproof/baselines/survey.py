"""Runs a workload on the fleet's devices, all held at once so that each is a different one, and judges the figures."""

import itertools
from collections import defaultdict
from dataclasses import asdict, dataclass

from gpuproof.baselines.store import Baseline, Key, load_baselines
from gpuproof.fleet.devices import DeviceKind, Pool, Seat
from gpuproof.launch.cohort import Cohort
from gpuproof.launch.members import Member
from gpuproof.launch.pods import PodLauncher
from gpuproof.launch.remedies import REMEDIES
from gpuproof.outcome import NotVerified, Problem, fail_on, some
from gpuproof.workloads.catalog import Workload, workload
from gpuproof.workloads.results import require_device

MOST_LISTED_APART = 10


@dataclass
class Measurement:
    hardware: str
    workload: str
    sizing: str
    figure: str
    node: str
    device: str
    value: float
    unit: str
    spread: float
    baseline: float | None
    bound: float | None

    @property
    def is_slow(self) -> bool:
        return self.bound is not None and self.value < self.bound

    def __str__(self) -> str:
        return f"{self.figure} {self.value:.4g} {self.unit} (baseline {self.baseline:.4g}, bound {self.bound:.4g})"


class Survey:
    def __init__(self, pods: PodLauncher, name: str) -> None:
        self._site, self._journal = pods.site, pods.journal
        self._workload: Workload = workload(name, pods.site)
        self._baselines: dict[Key, Baseline] = load_baselines(pods.site.perf.baselines, simulated=pods.site.simulated)
        pools = [pool for pool in pods.fleet().pools if pool.is_intended]
        cohort = pods.launch_on(self._choose_seats(pools))
        cohort.assert_distinct_devices()
        # Replicas of a shared device are all held, but only one of them works.
        members = list({_uuid(member): member for member in cohort.members}.values())
        measured = self._measure(cohort, members)
        if doubtful := [member for member, figures in measured.items() if any(figure.is_slow for figure in figures)]:
            self._journal.note(
                f"{len(doubtful)} devices looked slow and were measured again; the better figure counts."
            )
            for member, again in self._measure(cohort, doubtful).items():
                measured[member] = [
                    max(pair, key=lambda each: each.value) for pair in zip(measured[member], again, strict=True)
                ]
        self.measurements = [figure for figures in measured.values() for figure in figures]
        self._journal.record(
            "workload",
            name=name,
            sizing=self._workload.sizing,
            sample=self._workload.sample,
            claimed=len(cohort.members),
            offered=sum(pool.allocatable for pool in pools),
            measured=len(members),
            measurements=[asdict(each) for each in self.measurements],
        )

    def assert_meets_baselines(self) -> None:
        """A figure with no baseline leaves the check unverified."""
        if unjudged := sorted({each.hardware for each in self.measurements if each.bound is None}):
            self._journal.could_not_verify(
                f"no {self._workload.name} baseline for {some(unjudged)}; "
                "if this run is healthy, use gpuproof baseline record on it and set perf.baselines"
            )
        slow = defaultdict(list)
        for each in (each for each in self.measurements if each.is_slow):
            slow[each.device].append(each)
        alike = defaultdict(list)
        for device, figures in slow.items():
            alike[figures[0].hardware if len(slow) > MOST_LISTED_APART else device].append(figures)
        fail_on(
            Problem(
                "slow-gpu",
                f"{self._workload.name} is slow on {some((each[0].device for each in devices), 1)}, "
                f"{devices[0][0].hardware}: " + "; ".join(map(str, devices[0])),
                REMEDIES["slow-gpu"],
                nodes=sorted({each[0].node for each in devices}),
                subjects=[each[0].device for each in devices],
            )
            for devices in alike.values()
        )

    def _choose_seats(self, pools: list[Pool]) -> list[Seat]:
        by_kind: dict[DeviceKind, list[Pool]] = defaultdict(list)
        for pool in pools:
            by_kind[pool.kind].append(pool)
        seats = []
        for kind, alike in by_kind.items():
            # A device that others share can be neither timed nor spared.
            open_pools = [
                pool for pool in alike if not pool.obstacle and (kind.is_exclusive or not pool.used_by_others)
            ]
            turns = itertools.zip_longest(*([Seat((kind,), node=pool.node)] * pool.free for pool in open_pools))
            free = [seat for turn in turns for seat in turn if seat]
            intended = min(sum(pool.capacity for pool in alike), self._workload.sample or 10**9)
            if len(free) < intended:
                self._journal.could_not_verify(
                    f"{intended - len(free)} of {intended} {kind} are busy or out of reach, and were not measured"
                )
            seats += free[:intended]
        if (cap := self._site.limits.max_gpus) and cap < len(seats):
            self._journal.could_not_verify(f"limits.max_gpus allowed measuring {cap} of {len(seats)} devices")
        if not seats:
            raise NotVerified("no device is free on a node that we may use")
        return seats[:cap]

    def _measure(self, cohort: Cohort, members: list[Member]) -> dict[Member, list[Measurement]]:
        def measure(member: Member) -> list[Measurement]:
            result = cohort.commands.run(member, self._workload.payload)
            require_device(result, self._site.device)
            hardware = "CPU" if self._site.device == "cpu" else cohort.kind_of(member).hardware
            figures = []
            for name, figure in result["figures"].items():
                key = (hardware, self._workload.name, self._workload.sizing, name)
                known = self._baselines.get(key)
                reading = (figure["value"], figure["unit"], figure["spread"])
                judge = (known.value, known.bound) if known else (None, None)
                figures.append(Measurement(*key, str(member.node), _uuid(member), *reading, *judge))
            return figures

        return cohort.each(measure, self._workload.name, members)


def _uuid(member: Member) -> str:
    assert member.devices
    return str(member.devices[0]["uuid"])
