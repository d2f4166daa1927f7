"""The judges, on seeded fleets and on what a real GPU printed."""

import random
from pathlib import Path

import pytest

from gpuproof.core.records.measuring import Measurement
from gpuproof.fleet.devices import DeviceKind
from gpuproof.perf.baselines import Baseline
from gpuproof.perf.coverage import wholly_held
from gpuproof.perf.floors import floor_for
from gpuproof.perf.health import remarks_on
from gpuproof.perf.judges import judge
from gpuproof.perf.node_visit import count_allowed_cpus
from gpuproof.workloads.results import read_result

H200 = Path(__file__).parents[1] / "data" / "h200"
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
KNOWN = {"hardware": "A100", "workload": "matmul", "sizing": "", "unit": "TFLOPS"}


def recorded(name):
    return read_result(name, (H200 / f"{name}.log").read_text())


def measured(value, device="0", figure="fp32", **more):
    return Measurement(**KNOWN, figure=figure, node="node", device=str(device), value=value, **more)


def baselines(value=100):
    known = [Baseline(**KNOWN, figure=figure, value=value, tolerance=0.1) for figure in PRECISIONS]
    return {each.key: each for each in known}


def slow_among(measurements, known=None):
    judge(measurements, known or {})
    return {each.device for each in measurements if each.judged("slow")}


@pytest.mark.parametrize("known", [{}, baselines()], ids=["siblings alone", "with a baseline"])
def test_one_slow_device_in_a_noisy_fleet(known):
    """The noise is each device's own, so measuring again would not help."""
    seeded = random.Random(0)

    def fleet(first_speed):
        speeds = [100 * seeded.gauss(1, 0.02) * (1 if device else first_speed) for device in range(232)]
        return [measured(speed, device) for device, speed in enumerate(speeds)]

    caught = sum(slow_among(fleet(0.85), known) == {"0"} for _ in range(300))
    false_alarms = sum(bool(slow_among(fleet(1), known)) for _ in range(300))

    print(f"caught in {caught} of 300 fleets; {false_alarms} of 300 healthy fleets failed")
    assert caught >= 297
    assert false_alarms <= 3


def test_many_slow_devices_do_not_pass_as_spread():
    assert len(slow_among([measured(value, n) for n, value in enumerate([50, 55, 60, 65, 100, 101, 102, 103])])) == 4


def test_the_slices_of_one_card_do_not_vouch_for_each_other():
    slices = [measured(50, n, card="one") for n in range(7)]
    judge(slices, {})

    assert not any(each.judgements for each in slices)


def test_a_fleet_that_is_slow_throughout_needs_a_baseline_or_a_floor():
    assert not slow_among([measured(50, n) for n in range(4)])
    assert len(slow_among([measured(50, n) for n in range(4)], baselines())) == 4
    assert len(slow_among([measured(50, n, floor=(200, 60)) for n in range(4)])) == 4


@pytest.mark.parametrize(("values", "slow"), [([100, 85], set()), ([100, 70], {"1"}), ([100, 100, 85], {"2"})])
def test_a_pair_is_judged_more_loosely_than_three(values, slow):
    assert slow_among([measured(value, n) for n, value in enumerate(values)]) == slow


@pytest.mark.parametrize(("value", "state"), [(94, "within"), (92, "near its bound"), (89, "slow")])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_warning_band(value, state, lower_is_better):
    alone = measured(1e4 / value if lower_is_better else value, lower_is_better=lower_is_better)
    judge([alone], baselines())

    assert [(each.judge, each.state) for each in alone.judgements] == [("baseline", state)]


@pytest.mark.parametrize("name", ["matmul", "burn", "memory-bandwidth", "host-bandwidth"])
def test_a_real_h200_clears_its_floors_and_would_not_at_a_third_of_its_speed(name):
    result = recorded(name)

    assert result["figures"]
    for figure, reading in result["figures"].items():
        _, floor = floor_for(name, figure, result)
        assert reading["value"] / (6 if name == "host-bandwidth" else 3) < floor < reading["value"] / 1.5


@pytest.mark.parametrize(
    ("name", "multiprocessors", "size", "peak"),
    [
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 60, 4096, 989 * 60 / 132),
        ("A100-SXM4-40GB", 108, 8192, 312),
        ("NVIDIA L4", 58, 4096, 121),
        ("NVIDIA L40", 142, 8192, None),
        ("NVIDIA H200 NVL", 132, 8192, None),
        ("NVIDIA H200", 132, 512, None),
    ],
)
def test_floors_match_whole_names_and_follow_the_multiprocessors(name, multiprocessors, size, peak):
    floor = floor_for(
        "matmul", "fp16", {"computed_on": {"name": name, "multiprocessors": multiprocessors}, "size": size}
    )

    assert (floor and floor[0]) == pytest.approx(peak)


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({}, []),
        ({"slowdowns": {"hardware slowdown": 0.1}}, []),
        ({"slowdowns": {"hardware slowdown": 1, "hardware thermal slowdown": 1}}, ["overheating"]),
        ({"celsius": 90}, ["overheating"]),
        ({"pcie_generation": 3}, ["pcie-degraded"]),
        ({"pcie_width": None, "slot_generation": None}, []),
        ({"remap_pending": True}, ["ecc-errors"]),
        ({"remap_failed": True}, ["ecc-errors"]),
        ({"corrected_errors": 5, "limit_watts": 500}, []),
    ],
)
def test_health_starting_from_a_real_h200(changes, causes):
    assert [remark.cause for remark in remarks_on(recorded("health")["health"] | changes) if remark.cause] == causes


def test_unknown_readings_are_said_to_be_unknown():
    (remark,) = remarks_on(dict.fromkeys(recorded("health")["health"]))

    assert "slowdown reasons, temperature, the power limit, the PCIe link, ECC errors, row remaps" in remark.text


def test_a_host_may_wire_fewer_lanes():
    assert not any(remark.cause for remark in remarks_on(recorded("health")["health"] | {"pcie_width": 8}, 8))


def test_a_card_is_ours_only_when_no_slice_is_left():
    profiles = {"full": ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"], "open": ["1g.5gb"] * 6, "split": ["1c.7g.40gb"]}
    slices = [(card, DeviceKind("a/b", "A100", profile)) for card, held in profiles.items() for profile in held]

    assert wholly_held(slices) == {"full"}


def test_cpu_sets_are_counted():
    assert count_allowed_cpus("Cpus_allowed:\tff\nCpus_allowed_list:\t1-7,9,64-70\nMems_allowed_list:\t0-1\n") == 15
