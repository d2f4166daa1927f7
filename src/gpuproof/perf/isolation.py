"""A device's speed and memory are its own, whatever runs beside it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem, fail_unless_waived, some
from gpuproof.core.records.measuring import IsolationRecord, NeighbourTiming
from gpuproof.core.steps import step
from gpuproof.fleet.devices import DeviceKind, Placement, Pool
from gpuproof.perf.coverage import grouped, nodes_with_gpu_tenants, within_cap
from gpuproof.perf.neighbours import NeighbourTimer, Timing, uuid_of
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.perf.targets import card_of
from gpuproof.perf.waves import in_waves, still_free
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.tickets import with_ticket
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

LEAST_OF_NAMED_MEMORY = 0.8  # an H200's 1g.18gb has 16 GiB


class Isolation:
    """The `isolation` fixture."""

    def __init__(self, cluster: Cluster, past: Past = NO_PAST) -> None:
        self._past = past
        self._cluster, self._journal, self._settings = cluster, cluster.journal, cluster.site.perf.isolation

    @step
    def assert_slices_ignore_their_neighbours(self) -> None:
        self._compare(self._whole_nodes(lambda kind: kind.is_slice, "MIG slices"), card_of, "slices")

    @step
    def assert_gpus_ignore_their_neighbours(self) -> None:
        placements = self._whole_nodes(lambda kind: not kind.is_slice, "whole GPUs")
        self._compare(placements, lambda member: str(member.node), "GPUs")

    @step
    def assert_speed_follows_slice_size(self) -> None:
        """By multiprocessors, never by sevenths: an H100's 3g has 45% of them, and its 4g 48%."""
        slices = [pool for pool in self._cluster.read_fleet().intended if _is_own_slice(pool.kind)]
        models = grouped(slices, lambda pool: pool.kind.model)
        varied = {model for model, pools in models.items() if len({pool.kind.profile for pool in pools}) > 1}
        if not varied:
            raise NotApplicable("no model is offered in slices of several sizes")
        cohort = self._one_of_each(lambda kind: _is_own_slice(kind) and kind.model in varied)
        sizing = self._settings.model_dump(include={"size", "products"})
        results = _run(cohort, lambda _: Payload("matmul", sizing | {"precision": "fp32"}))
        tflops = {member: result["figures"]["fp32"]["value"] for member, result in results.items()}
        sizes = {member: result["computed_on"]["multiprocessors"] for member, result in results.items()}
        problems = []
        for member in cohort.members:
            kind = cohort.kind_of(member)
            alike = (other for other in cohort.members if cohort.kind_of(other).model == kind.model)
            best = max(alike, key=lambda other: tflops[other] / sizes[other])
            expected = tflops[best] / sizes[best] * sizes[member]
            text = f"{kind.hardware} gives {tflops[member]:.3g} TFLOPS on {sizes[member]} multiprocessors"
            self._journal.note(f"{text}.")
            if tflops[member] < expected * (1 - self._settings.tolerance):
                summary = f"{text}; at the rate of {cohort.kind_of(best).profile} it would give {expected:.3g}"
                problems.append(_about(member, "slice-size", summary))
        fail_unless_waived(problems)

    @step
    def assert_slices_keep_to_their_memory(self) -> None:
        cohort = self._one_of_each(lambda kind: _is_own_slice(kind) and _named_mebibytes(kind) > 0)
        named = {member: _named_mebibytes(cohort.kind_of(member)) for member in cohort.members}
        results = _run(cohort, lambda member: Payload("overreach", {"mebibytes": named[member] + 1024}))
        problems = []
        for member, result in results.items():
            hardware, total = cohort.kind_of(member).hardware, result["total_mebibytes"]
            if result["granted"]:
                summary = f"a {hardware} was granted {named[member] + 1024} MiB"
                problems.append(_about(member, "slice-memory", summary))
            elif total < LEAST_OF_NAMED_MEMORY * named[member]:
                problems.append(_about(member, "slice-memory", f"a {hardware} has only {total} MiB"))
        fail_unless_waived(problems)

    def _one_of_each(self, is_wanted: Callable[[DeviceKind], bool]) -> Cohort:
        placements = self._cluster.pods.reserve_one_of_each(
            lambda kind: kind.hardware if is_wanted(kind) else None, for_load=True
        )
        if not placements:
            raise NotApplicable("no node offers MIG slices")
        cohort = self._cluster.pods.launch_on(placements).continue_after_failures()
        cohort.assert_distinct_devices()
        return cohort

    def _whole_nodes(self, is_wanted: Callable[[DeviceKind], bool], noun: str) -> list[Placement]:
        """Whole nodes, since only there can a device be timed alone."""
        self._cluster.gate.take_fleet()
        fleet = self._cluster.read_fleet()
        wanted = [pool for pool in fleet.intended if pool.kind.is_exclusive and is_wanted(pool.kind)]
        wanted.sort(key=lambda pool: self._past.last_measured("isolation", pool.node))
        layouts: dict[object, list[list[Pool]]] = defaultdict(list)
        for pools in grouped(wanted, lambda pool: pool.node).values():
            if sum(pool.capacity for pool in pools) > 1:
                layouts[tuple((pool.kind, pool.capacity) for pool in pools)].append(pools)
        if not layouts:
            raise NotApplicable(f"no node offers several {noun}")
        closed = nodes_with_gpu_tenants(fleet) | {
            pool.node for pool in wanted if pool.obstacle or pool.free < pool.capacity
        }
        chosen = [
            pool
            for nodes in layouts.values()
            for pools in sorted(nodes, key=lambda pools: pools[0].node in closed)[: self._settings.sample]
            for pool in pools
        ]
        if missed := sorted({pool.node for pool in chosen} & closed):
            self._journal.could_not_verify(f"the {noun} of {some(missed)} are busy or out of reach", missed)
        placements = [
            Placement((pool.kind,), node=pool.node)
            for pool in chosen
            if pool.node not in closed
            for _ in range(pool.free)
        ]
        if not placements:
            raise NotVerified(f"no node with several {noun} is free")
        return within_cap(placements, self._cluster.site.limits.max_gpus, self._journal)

    def _time_wave(self, wave: list[Placement], place: Callable[[Member], str]) -> dict[Member, Timing]:
        fleet = self._cluster.gate.read_fleet()
        taken = nodes_with_gpu_tenants(fleet) | {str(p.node) for p in Counter(wave) - Counter(still_free(wave, fleet))}
        if missed := sorted(taken.intersection(placement.node for placement in wave)):
            self._journal.could_not_verify(f"the devices of {some(missed)} were no longer all free", missed)
        if not (free := [placement for placement in wave if placement.node not in taken]):
            return {}
        cohort, timed = self._cluster.pods.launch_on(free).continue_after_failures(), {}
        try:
            cohort.assert_distinct_devices()
            places = defaultdict(list)
            for member in cohort.members:
                places[place(member)].append(member)
            groups = {members[0]: members for members in places.values() if len(members) > 1}
            timed = cohort.each(lambda first: NeighbourTimer(cohort, groups[first]).time(), "the timings", list(groups))
        except (CheckFailed, NotVerified):
            if cohort.members:  # else none is left, the journal says why, and the next wave may do better
                raise
        try:
            cohort.remove()
        except CheckFailed as leftovers:  # they must not hide what was measured
            self._journal.fail(leftovers.problems)
        return {member: timing for group in timed.values() for member, timing in group.items()}

    def _compare(self, placements: list[Placement], place: Callable[[Member], str], noun: str) -> None:
        timings: dict[Member, Timing] = {}
        site = self._cluster.site
        for wave in in_waves(placements, site.limits.max_gpus, site.perf.pods_per_wave):
            timings |= self._time_wave(wave, place)
        if not timings:
            if self._journal.problems or self._journal.gaps:
                return
            raise NotApplicable(f"none of the {noun} has a neighbour")
        listed = [NeighbourTiming(str(m.node), uuid_of(m), each.alone, each.together) for m, each in timings.items()]
        nodes = len({member.node for member in timings})
        self._journal.record(IsolationRecord(noun=noun, sample=self._settings.sample, nodes=nodes, timings=listed))
        fail_unless_waived(
            _disturbed(member, timing)
            for member, timing in timings.items()
            if timing.slowdown > self._settings.most_slowdown
        )


def _disturbed(member: Member, timing: Timing) -> Problem:
    culprits = [uuid_of(timing.culprit)] if timing.culprit else []
    problem = _about(
        member,
        "noisy-neighbour",
        f"{uuid_of(member)} is {timing.slowdown:.0%} slower beside {some(culprits) or 'all its neighbours'}: "
        f"{timing.together:.3g} TFLOPS, against {timing.alone:.3g} alone",
    )
    problem.subjects += culprits
    return problem


def _run(cohort: Cohort, payload_for: Callable[[Member], Payload]) -> dict[Member, Result]:
    return cohort.each(lambda member: cohort.commands.run(member, payload_for(member)), "the slices", cohort.members)


def _about(member: Member, cause: str, summary: str) -> Problem:
    problem = Problem(cause, summary, nodes=[str(member.node)], subjects=[uuid_of(member)])
    return with_ticket(problem, ((str(member.node), device) for device in member.devices or []))


def _is_own_slice(kind: DeviceKind) -> bool:
    return kind.is_slice and kind.is_exclusive


def _named_mebibytes(kind: DeviceKind) -> int:
    named = re.search(r"\.(\d+)gb", kind.profile)
    return int(named[1]) * 1024 if named else 0
