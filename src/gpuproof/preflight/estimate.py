"""Roughly how long a preset takes and how many devices it holds, from the fleet and the site file."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.fleet.devices import Fleet
from gpuproof.monitoring.alert_pods import IDLE_FORMS
from gpuproof.perf.coverage import cover, grouped
from gpuproof.site import Site
from gpuproof.site.presets import Preset
from gpuproof.site.values import show_duration
from gpuproof.workloads import catalog

# Allowances, with the images already on the nodes.
LAUNCH_SECONDS, CLASS_LAUNCH_SECONDS, ADDED_WORKLOAD_SECONDS = 60, 180, 120
PAYLOAD_SECONDS = 15  # the longest built-in one, on an H200
SECONDS_TO_TIME_A_NEIGHBOUR = 2

WORKLOAD_CHECKS = {
    "matmul": "tests/perf/test_workloads.py::test_matmul",
    "wide-deep": "tests/perf/test_workloads.py::test_wide_and_deep",
    "memory-bandwidth": "tests/perf/test_workloads.py::test_device_memory",
    "host-bandwidth": "tests/perf/test_workloads.py::test_host_link",
    "all-reduce": "tests/perf/test_workloads.py::test_gpus_of_a_node",
    "memory-fill": "tests/perf/test_health.py::test_device_memory",
    "burn": "tests/perf/test_health.py::test_speed_lasts",
    "health": "tests/perf/test_health.py::test_cards_are_healthy",
}


class Cost(NamedTuple):
    check: str  # the beginning of its id
    seconds: float
    devices: int


def estimate(preset: Preset, site: Site, fleet: Fleet, alert_seconds: float) -> str:
    """`site` has the preset's overrides. Checks are taken to run one after another."""
    included = [cost for cost in costs(site, fleet, alert_seconds) if cost.seconds and preset.includes(cost.check)]
    minutes = round(sum(cost.seconds for cost in included) / 60)
    device_hours = sum(cost.seconds * cost.devices for cost in included) / 3600
    return (
        f"{preset.name}: about {show_duration(60 * minutes)}, up to {max(cost.devices for cost in included)} "
        f"devices at once, {device_hours:.1f} device-hours"
    )


def costs(site: Site, fleet: Fleet, alert_seconds: float) -> Iterator[Cost]:
    yield from _functional(site, fleet, alert_seconds)
    yield from _scale(site)
    yield from _workloads(site, fleet)
    yield from _isolation(site, fleet)
    yield Cost("tests/perf/test_packing.py", len(site.packing.profile) * ADDED_WORKLOAD_SECONDS, _kinds(fleet))


def _kinds(fleet: Fleet) -> int:
    return len({pool.kind for pool in fleet.intended})


def _functional(site: Site, fleet: Fleet, alert_seconds: float) -> Iterator[Cost]:
    load, one = site.monitoring.load, site.scale.claim.count
    watchable = grouped([pool for pool in fleet.intended if pool.kind.is_exclusive], lambda pool: pool.kind.hardware)
    subjects = sum(min(len(IDLE_FORMS) + 1, sum(pool.free for pool in pools)) for pools in watchable.values())
    yield Cost("tests/functional/test_claims.py", LAUNCH_SECONDS, _kinds(fleet))
    yield Cost("tests/functional/test_containers.py", 3 * LAUNCH_SECONDS, one)
    yield Cost("tests/functional/test_notebook.py", 3 * LAUNCH_SECONDS, one)
    if site.audit.rehearsal:
        yield Cost("tests/functional/test_audit.py", LAUNCH_SECONDS + site.audit.rehearsal, 3)
    if site.monitoring.prometheus:
        stages = len(load.percents) * load.stage
        yield Cost("tests/functional/test_telemetry.py::test_metrics_follow", LAUNCH_SECONDS + stages, 2)
    if alert_seconds:
        yield Cost("tests/functional/test_idle_alert.py", LAUNCH_SECONDS + alert_seconds, subjects)


def _scale(site: Site) -> Iterator[Cost]:
    scale, each = site.scale, site.scale.claim.count

    def launch(size: int) -> float:
        return CLASS_LAUNCH_SECONDS + (size / scale.arrivals_per_second if scale.arrivals_per_second else 0)

    yield Cost("tests/scale/test_notebooks.py", launch(scale.notebooks) + scale.hold.duration, scale.notebooks * each)
    yield Cost("tests/scale/test_pods.py", launch(scale.pods), scale.pods * each)
    yield from (Cost("tests/scale/test_steps.py", launch(size), size * each) for size in scale.steps)


def _workloads(site: Site, fleet: Fleet) -> Iterator[Cost]:
    lasts = {"burn": site.perf.burn.duration, "health": site.perf.health.duration}
    for name in (*catalog.BUILT_IN, *catalog.added_names(site)):
        try:
            placements = cover(fleet, catalog.workload(name, site), site.limits.max_gpus, Journal()).placements
        except (NotApplicable, NotVerified):
            continue
        seconds = PAYLOAD_SECONDS + lasts.get(name, 0) if name in catalog.BUILT_IN else ADDED_WORKLOAD_SECONDS
        check = WORKLOAD_CHECKS.get(name, "tests/perf/test_workloads.py")
        yield Cost(check, LAUNCH_SECONDS + seconds, sum(placement.count for placement in placements))


def _isolation(site: Site, fleet: Fleet) -> Iterator[Cost]:
    for is_slice in (True, False):
        alike = [pool for pool in fleet.intended if pool.kind.is_exclusive and pool.kind.is_slice == is_slice]
        layouts = grouped([pool for pool in alike if pool.capacity > 1], lambda pool: (pool.kind, pool.capacity))
        if chosen := [pool.capacity for pools in layouts.values() for pool in pools[: site.perf.isolation.sample]]:
            seconds = LAUNCH_SECONDS + PAYLOAD_SECONDS + max(chosen) * SECONDS_TO_TIME_A_NEIGHBOUR
            yield Cost("tests/perf/test_isolation.py", seconds, sum(chosen))
    if sizes := {pool.kind for pool in fleet.intended if pool.kind.is_slice}:
        yield Cost("tests/perf/test_isolation.py", 2 * (LAUNCH_SECONDS + PAYLOAD_SECONDS), len(sizes))
