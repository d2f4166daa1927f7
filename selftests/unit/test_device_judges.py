"""What the checks make of memory-fill, the burn and all-reduce, beyond their speeds."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.fleet.devices import DeviceKind
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.survey import BESIDE_SPEED
from gpuproof.perf.targets import Target
from gpuproof.report.phrases import headline
from gpuproof.site import Site
from gpuproof.workloads import catalog
from gpuproof.workloads.interface import Reading
from gpuproof.workloads.results import read_result

SITE = Site(context="any")
H200 = Path(__file__).parents[1] / "data" / "h200"
BURN, HEALTH = (read_result(name, (H200 / f"{name}.log").read_text()) for name in ("burn", "health"))
WHOLE, SLICE = DeviceKind("nvidia.com/gpu", "NVIDIA-H200"), DeviceKind("nvidia.com/gpu", "NVIDIA-A30", "1g.6gb")
TIME_SLICED, MPS = (DeviceKind("nvidia.com/gpu", "Tesla-T4", sharing=each) for each in ("time-slicing", "mps"))


def judged(name, kind, *results):
    """Judges the results of devices that are all on one card."""
    targets = [Target("gpu-1", f"device-{number}", "card", kind) for number in range(len(results))]
    readings, journal = {each: Reading({}, result) for each, result in zip(targets, results, strict=True)}, Journal()
    return SimpleNamespace(problems=BESIDE_SPEED[name](readings, SITE, journal), journal=journal)


def fill(free, total, **changes):
    amounts = {"verified_mebibytes": int(free * 0.9), "free_mebibytes": free, "total_mebibytes": total}
    return amounts | {"limited_by": "free memory", "unified": False, "under_mps": False} | changes


ASKED_FOR_LITTLE = {"verified_mebibytes": 960, "limited_by": "request"}


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        (WHOLE, fill(1200, 81000)),
        (WHOLE, fill(0, 81000)),
        (WHOLE, fill(60000, 81000)),
        (WHOLE, fill(11000, 81000, **ASKED_FOR_LITTLE)),
        (SLICE, fill(2000, 4864)),
    ],
)
def test_held_memory_fails_an_exclusive_device(kind, result):
    (problem,) = judged("memory-fill", kind, result).problems

    assert (problem.cause, problem.nodes, problem.subjects) == ("memory-held", ["gpu-1"], ["device-0"])
    assert f"{result['total_mebibytes'] - result['free_mebibytes']} of its" in problem.summary


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        (WHOLE, fill(142600, 143200)),
        (WHOLE, fill(142600, 143200, **ASKED_FOR_LITTLE)),
        (SLICE, fill(3500, 4864)),  # an old CUDA loads all its kernels into the context
        (TIME_SLICED, fill(14500, 15000)),
        (MPS, fill(3500, 15000, under_mps=True, **ASKED_FOR_LITTLE)),
        (WHOLE, fill(50000, 122880, unified=True, **ASKED_FOR_LITTLE)),
        (WHOLE, fill(0, None, limited_by="request")),
    ],
)
def test_a_healthy_fill_raises_no_alarm(kind, result):
    done = judged("memory-fill", kind, result)

    assert (done.problems, done.journal.gaps) == ([], [])


@pytest.mark.parametrize(
    ("kind", "result", "says"),
    [
        (TIME_SLICED, fill(1000, 15000), "no more of it was free"),
        (MPS, fill(3500, 15000, under_mps=True), "MPS limits"),
        (WHOLE, fill(3500, 15000, under_mps=True), "MPS limits"),
        (WHOLE, fill(100, 1024), "no more of it was free"),
        (WHOLE, fill(50000, 122880, unified=True, limited_by="pod limit", verified_mebibytes=960), "the node's own"),
    ],
)
def test_a_small_share_that_is_no_ones_fault_is_not_verified(kind, result, says):
    done = judged("memory-fill", kind, result)

    (gap,) = done.journal.gaps
    assert done.problems == []
    assert says in gap
    assert f"{result['verified_mebibytes']} of {result['total_mebibytes']} MiB of device-0 on gpu-1" in gap


@pytest.mark.parametrize(
    ("readings", "ending"),
    [
        ([fill(142600, 143200)], "; filled 90% of each device's memory"),
        (
            [fill(4000, 4864), fill(142600, 143200, **ASKED_FOR_LITTLE)],
            "; filled under 1% to 74% of each device's memory",
        ),
        ([{"verified_mebibytes": 128000, "free_mebibytes": 142600}], ""),  # as the first release wrote it
    ],
)
def test_the_share_filled_stands_beside_the_verdict(readings, ending):
    counts = {"covered": 2, "offered": 2, "noun": "devices", "sample": None, "busy": 0, "failed": 0}
    record = WorkloadRecord(name="memory-fill", sizing="", readings=readings, **counts)

    assert headline(record) == "memory-fill: 2 of 2 devices" + ending


def test_the_pods_limit_reaches_the_fill_but_not_its_sizing():
    workload = catalog.workload("memory-fill", Site(context="any", pods={"memory": "2Gi"}))

    assert (workload.payload.parameters["pod_mebibytes"], workload.sizing) == (2048, "device=cuda")


def burn(decay=0, **sensors):
    return BURN | {"decay": decay, "health": HEALTH["health"] | sensors}


@pytest.mark.parametrize(
    ("results", "cause", "says"),
    [
        ([burn(), burn(0.4, slowdowns={"power brake": 0.9}), burn(0.4)], "power-brake", "by power brake"),
        ([burn(slowdowns={"software thermal slowdown": 0.6})], "overheating", "by software thermal slowdown"),
        ([burn(celsius=90), burn(celsius=93), burn(celsius=None)], "overheating", "runs at 93 C"),
    ],
)
@pytest.mark.parametrize("kind", [SLICE, DeviceKind("nvidia.com/gpu", "unlabelled")])
def test_a_burn_names_the_card_once_with_its_reason(kind, results, cause, says):
    on_a_slice = {"computed_on": {"type": "cuda", "name": "NVIDIA A30 MIG 1g.6gb"}}
    done = judged("burn", kind, *(result | on_a_slice for result in results))

    (problem,) = done.problems
    assert (problem.cause, problem.nodes, problem.subjects) == (cause, ["gpu-1"], ["card"])
    assert says in problem.summary
    assert f"card had {len(results)} of 4 compute units at work during burn (on gpu-1)." in done.journal.notes


def test_a_power_brake_that_may_be_waived_hides_neither_heat_nor_decay():
    reasons = dict.fromkeys(["power brake", "hardware thermal slowdown", "hardware slowdown"], 0.9)
    hot = judged("burn", WHOLE, burn(slowdowns=reasons))
    fading = judged("burn", WHOLE, burn(0.4, slowdowns={"power brake": 0.9}))

    assert ([each.cause for each in hot.problems], hot.journal.gaps) == (["power-brake", "overheating"], [])
    assert ["cooling of card was not verified" in gap for gap in fading.journal.gaps] == [True]


def test_a_burn_at_the_power_cap_is_healthy():
    done = judged("burn", WHOLE, burn())

    assert (done.problems, done.journal.gaps) == ([], [])
    assert "card had all compute units at work during burn (on gpu-1)." in done.journal.notes


@pytest.mark.parametrize("result", [BURN, burn(slowdowns=None)])
def test_a_burn_without_slowdown_reasons_is_not_verified(result):
    done = judged("burn", WHOLE, result)

    assert (done.problems, done.journal.gaps) == ([], ["NVML gives no slowdown reasons on gpu-1"])


def test_a_burn_on_the_cpu_is_judged_by_its_decay_alone():
    done = judged("burn", WHOLE, {"computed_on": {"type": "cpu"}, "decay": 0.3, "health": None})

    assert ([problem.cause for problem in done.problems], done.journal.gaps) == (["overheating"], [])


def all_reduce(uuids, ranks):
    result = {
        "computed_on": {"type": "cuda"},
        "figures": {"sum": {"value": 900.0, "unit": "GB/s"}},
        "ranks": ranks,
        "devices": [{"uuid": uuid} for uuid in uuids],
        "cuda_visible_devices": "0",
    }
    return catalog.workload("all-reduce", SITE).measure(SimpleNamespace(run_payload=lambda payload: result))


def test_an_all_reduce_with_ranks_missing_has_no_figure():
    with pytest.raises(PayloadError, match="claimed 3 GPUs, but CUDA sees 1; CUDA_VISIBLE_DEVICES is '0'") as failure:
        all_reduce(["GPU-a", "GPU-b", "GPU-c"], ranks=1)

    assert failure.value.cause == "wrong-devices"


@pytest.mark.parametrize(("uuids", "ranks"), [(["GPU-a", "GPU-b"], 2), (["MIG-a", "MIG-b"], 1)])
def test_all_gpus_or_one_of_several_slices_is_no_fault(uuids, ranks):
    assert all_reduce(uuids, ranks).details["ranks"] == ranks
