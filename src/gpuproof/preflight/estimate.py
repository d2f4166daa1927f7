"""Roughly how long a preset takes and how many devices it holds, from the fleet and the site file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import NamedTuple

from gpuproof.core.files import suite_root
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.core.shipped import shipped_checks
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.monitoring.alert_pods import IDLE_FORMS
from gpuproof.perf.coverage import cover, grouped, within_cap
from gpuproof.perf.waves import devices_in, in_waves
from gpuproof.preflight.fabric import fabric_costs
from gpuproof.site import Site
from gpuproof.site.courses import slots_of
from gpuproof.site.presets import Preset
from gpuproof.site.values import show_duration
from gpuproof.workloads import catalog

# Allowances, with the images already on the nodes.
LAUNCH_SECONDS, CLASS_LAUNCH_SECONDS, ADDED_WORKLOAD_SECONDS = 60, 180, 120
SCALE_UP_SECONDS = 300
PAYLOAD_SECONDS = 15  # the longest built-in one, on an H200
# On an H200, without Python's start and without the duration that the site file sets.
WORK_SECONDS = dict.fromkeys(catalog.BUILT_IN, 1) | {"matmul": 11, "wide-deep": 7, "burn": 2}
SECONDS_TO_TIME_A_NEIGHBOUR = 2

# Every other workload is in the same presets as a site's own.
SMOKE_WORKLOADS = {"matmul": "test_matmul_is_right_and_fast", "health": "test_cards_are_healthy_under_load"}


class Cost(NamedTuple):
    """How long one shipped check takes, and how many devices it holds."""

    check: str  # the name of its function, whose markers say which presets take it
    seconds: float
    devices: int
    work: float = 0  # device-seconds
    held: float = 0  # device-seconds; unset: all its devices for all its time


def estimate(preset: Preset, site: Site, fleet: Fleet, alert_seconds: float) -> str:
    """`site` has the preset's overrides. Checks are taken to run one after another."""
    markers = {name.partition("::")[2]: found for name, found in shipped_checks(suite_root()).items()}

    def is_selected(check: str) -> bool:
        return preset.includes(markers[check])

    included = [
        cost for cost in costs(site, fleet, alert_seconds, is_selected) if cost.seconds and is_selected(cost.check)
    ]
    minutes = round(sum(cost.seconds for cost in included) / 60)
    held = sum(cost.held or cost.seconds * cost.devices for cost in included) / 60
    work = sum(cost.work for cost in included) / 60
    return (
        f"{preset.name}: about {show_duration(60 * minutes)}, up to {max(cost.devices for cost in included)} "
        f"devices at once, {held:.0f} GPU-minutes held, {work:.0f} of them work"
    )


def costs(site: Site, fleet: Fleet, alert_seconds: float, is_selected: Callable[[str], bool]) -> Iterator[Cost]:
    yield from _functional(site, fleet, alert_seconds)
    yield from _scale(site)
    yield from _workloads(site, fleet, is_selected)
    yield from _isolation(site, fleet)
    yield from (Cost(*each) for each in fabric_costs(site, fleet, LAUNCH_SECONDS, CLASS_LAUNCH_SECONDS))
    yield Cost(
        "test_models_answer_rightly_at_each_batch_size",
        len(site.packing.profile) * ADDED_WORKLOAD_SECONDS,
        _kinds(fleet),
    )


def _kinds(fleet: Fleet) -> int:
    return len({pool.kind for pool in fleet.intended})


def _functional(site: Site, fleet: Fleet, alert_seconds: float) -> Iterator[Cost]:
    load, one = site.monitoring.load, site.scale.claim.count
    watchable = grouped([pool for pool in fleet.intended if pool.kind.is_exclusive], lambda pool: pool.kind.hardware)
    subjects = sum(min(len(IDLE_FORMS) + 1, sum(pool.free for pool in pools)) for pools in watchable.values())
    yield Cost("test_claiming_pod_sees_exactly_its_device", LAUNCH_SECONDS, _kinds(fleet))
    if site.autoscaled:
        yield Cost("test_autoscaled_pools_add_a_node", len(site.autoscaled) * SCALE_UP_SECONDS, 1)
    yield Cost("test_claimless_pod_sees_no_gpu", LAUNCH_SECONDS, one)
    yield Cost("test_shared_memory_suffices", LAUNCH_SECONDS, one)
    yield Cost("test_images_support_each_gpu_model", LAUNCH_SECONDS, one)
    yield Cost("test_notebook_runs_code_on_its_gpu", LAUNCH_SECONDS, one)
    yield Cost("test_stopped_notebook_keeps_its_files", 2 * LAUNCH_SECONDS, one)
    if site.audit.rehearsal:
        yield Cost("test_audit_finds_exactly_the_wasteful_pods", LAUNCH_SECONDS + site.audit.rehearsal, 3)
    if site.monitoring.prometheus:
        stages = len(load.percents) * load.stage
        yield Cost("test_metrics_follow_a_staged_load", LAUNCH_SECONDS + stages, 2, 2 * stages)
    if alert_seconds:
        yield Cost("test_idle_gpu_raises_the_alert", LAUNCH_SECONDS + alert_seconds, subjects)


def _scale(site: Site) -> Iterator[Cost]:
    scale, each = site.scale, site.scale.claim.count

    def launch(size: int) -> float:
        return CLASS_LAUNCH_SECONDS + (size / scale.arrivals_per_second if scale.arrivals_per_second else 0)

    class_seconds = launch(scale.notebooks) + scale.hold.duration
    devices = scale.notebooks * each
    yield Cost("test_whole_class_gets_a_gpu_notebook", class_seconds, devices, devices * scale.hold.duration)
    yield Cost("test_many_pods_each_get_a_gpu", launch(scale.pods), scale.pods * each)
    yield from (Cost("test_largest_class_that_works", launch(size), size * each) for size in scale.steps)
    for courses in slots_of(site.courses).values():
        # A lab runs twice: alone, and in the whole class.
        lab_seconds = 2 * ADDED_WORKLOAD_SECONDS * any(course.notebook for course in courses)
        claimed = sum(course.students * (course.claim or scale.claim).count for course in courses if course.has_gpus)
        largest = max(course.students for course in courses)
        yield Cost("test_course_works_in_its_slot", launch(largest) + lab_seconds, claimed, claimed * lab_seconds / 2)


def _workloads(site: Site, fleet: Fleet, is_selected: Callable[[str], bool]) -> Iterator[Cost]:
    """The built-in workloads that the preset takes share one pod on each device."""
    lasts = {"burn": site.perf.burn.duration, "health": site.perf.health.duration}
    holds: dict[str, dict[str, Counter[Placement]]] = defaultdict(dict)
    for name in (*catalog.BUILT_IN, *catalog.added_names(site)):
        with suppress(NotApplicable, NotVerified):
            placements = cover(fleet, catalog.workload(name, site), site.limits.max_gpus, Journal()).placements
            if is_selected(SMOKE_WORKLOADS.get(name, "test_own_workloads_are_fast")):
                holds["" if name in catalog.SHARE_PODS else name][name] = Counter(placements)
    for planned in holds.values():
        check = SMOKE_WORKLOADS.get(next(iter(planned)), "test_own_workloads_are_fast")
        seconds = {name: WORK_SECONDS.get(name, ADDED_WORKLOAD_SECONDS) + lasts.get(name, 0) for name in planned}
        claimed = reduce(or_, planned.values())
        for wave in in_waves(claimed.elements(), site.limits.max_gpus, site.perf.pods_per_wave):
            busy = {
                each.node: sum(seconds[name] for name in planned if any(p.node == each.node for p in planned[name]))
                for each in set(wave)
            }
            work = sum(seconds[name] * devices_in((planned[name] & Counter(wave)).elements()) for name in planned)
            held = sum((LAUNCH_SECONDS + busy[each.node]) * each.count for each in wave)
            yield Cost(check, LAUNCH_SECONDS + max(busy.values()), devices_in(wave), work, held)


def _isolation(site: Site, fleet: Fleet) -> Iterator[Cost]:
    for is_slice in (True, False):
        alike = [pool for pool in fleet.intended if pool.kind.is_exclusive and pool.kind.is_slice == is_slice]
        layouts = grouped([pool for pool in alike if pool.capacity > 1], lambda pool: (pool.kind, pool.capacity))
        if chosen := [pool for pools in layouts.values() for pool in pools[: site.perf.isolation.sample]]:
            largest = max(pool.capacity for pool in chosen)
            seconds = LAUNCH_SECONDS + PAYLOAD_SECONDS + largest * SECONDS_TO_TIME_A_NEIGHBOUR
            check = "test_slice_ignores_busy_neighbours" if is_slice else "test_gpu_ignores_busy_neighbours"
            pods = [Placement((pool.kind,), node=pool.node) for pool in chosen for _ in range(pool.capacity)]
            for wave in in_waves(within_cap(pods, site.limits.max_gpus), site.limits.max_gpus, site.perf.pods_per_wave):
                yield Cost(check, seconds, len(wave), len(wave) * (seconds - LAUNCH_SECONDS))
    if sizes := {pool.kind for pool in fleet.intended if pool.kind.is_slice}:
        yield Cost("test_speed_follows_slice_size", LAUNCH_SECONDS + PAYLOAD_SECONDS, len(sizes))
        yield Cost("test_slice_keeps_to_its_memory", LAUNCH_SECONDS + PAYLOAD_SECONDS, len(sizes))
