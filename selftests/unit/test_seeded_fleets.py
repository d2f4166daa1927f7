"""Whole fleets with seeded speeds, from the first reading to the problems that the check reports."""

import random

import pytest

from gpuproof.core.outcome import InputError
from gpuproof.fleet.devices import DeviceKind, Fleet
from gpuproof.perf.baselines import Baseline
from gpuproof.perf.judges import with_any_duration
from gpuproof.perf.survey import conclude
from gpuproof.perf.targets import Target
from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.site import Site, load_site
from gpuproof.workloads import catalog
from gpuproof.workloads.interface import Figure, Reading

SITE = Site(context="any")
KIND = DeviceKind("nvidia.com/gpu", "NVIDIA-H200")
TFLOPS = {"fp32": 50, "tf32": 350, "fp16": 650, "bf16": 670}
BETWEEN_DEVICES, BETWEEN_TIMINGS = 0.02, 0.01  # standard deviations
H200 = {"computed_on": {"type": "cuda", "name": "NVIDIA H200", "multiprocessors": 132}, "size": 8192}


def target(number):
    return Target(f"node-{number // 8}", f"GPU-{number}", f"GPU-{number}", KIND, hardware=KIND.hardware)


def recorded(workload, figures, sizing=None):
    known = {"hardware": KIND.hardware, "workload": workload.name, "sizing": sizing or workload.sizing}
    found = [Baseline(**known, figure=name, value=value, unit="", tolerance=0.1) for name, value in figures.items()]
    return {each.key: each for each in found}


def blamed_in_a_fleet(seed, first_speed, *, has_baselines, sizes=(8, 16, 32, 64, 232)):
    seeded, matmul = random.Random(seed), catalog.workload("matmul", SITE)
    speeds = {target(number): seeded.gauss(1, BETWEEN_DEVICES) for number in range(seeded.choice(sizes))}
    speeds[target(0)] *= first_speed
    run = WorkloadRun(matmul, SITE, Fleet(), recorded(matmul, TFLOPS) if has_baselines else {})

    def measure(devices):
        for each in devices:
            timed = {name: usual * speeds[each] * seeded.gauss(1, BETWEEN_TIMINGS) for name, usual in TFLOPS.items()}
            run.add(each, Reading({name: Figure(value, "TFLOPS") for name, value in timed.items()}, H200), [], {})

    measure(speeds)
    measure(run.doubtful())
    return [subject for problem in conclude(run).faults for subject in problem.subjects]


def test_a_device_that_is_15_percent_slow_is_caught_and_no_healthy_fleet_fails():
    caught = sum(blamed_in_a_fleet(seed, 0.85, has_baselines=True) == ["GPU-0"] for seed in range(100))
    false_alarms = sum(bool(blamed_in_a_fleet(seed, 1, has_baselines=True)) for seed in range(100, 200))

    assert caught >= 99
    assert false_alarms == 0


def test_a_warning_gives_only_the_worst_figure_of_the_worst_cards():
    matmul = catalog.workload("matmul", SITE)
    run = WorkloadRun(matmul, SITE, Fleet(), recorded(matmul, TFLOPS))
    for number, speed in enumerate([0.925, 0.91, 0.92]):
        timed = {name: usual * (speed if name == "fp16" else 0.928) for name, usual in TFLOPS.items()}
        run.add(target(number), Reading({name: Figure(value, "TFLOPS") for name, value in timed.items()}, H200), [], {})

    assert conclude(run).judged.notes == [
        "Warning: matmul passed, but is close to the slowest speed allowed on GPU-1 on node-0 "
        "(fp16 9% slower than the baseline), GPU-2 on node-0 (fp16 8% slower than the baseline) and 1 more."
    ]


def own_workload(tmp_path, keys):
    (tmp_path / "site.yaml").write_text(
        f"context: any\nperf:\n  workloads:\n    - {{name: fetch, command: x, pattern: '(.+)', unit: MB/s, {keys}}}\n"
    )
    site = load_site(tmp_path / "site.yaml")
    return WorkloadRun(catalog.workload("fetch", site), site, Fleet(), {})


@pytest.mark.parametrize(
    ("keys", "values", "says"),
    [
        ("at_least: 200", [0.5, 0.5], "0.5 MB/s (the site's limit 200)"),
        ("at_least: 200", [200], None),
        ("at_least: 200", [199, 201], None),
        ("at_most: 2", [2.5, 3], "2.5 MB/s (the site's limit 2)"),
        ("at_most: 2", [3, 2], None),
        ("at_least: 1, at_most: 2", [3, 1.5], None),
        ("at_least: 1, at_most: 2", [0.5, 0.5], "0.5 MB/s (the site's limit 1)"),
    ],
)
def test_a_limit_judges_a_lone_device_by_the_better_of_its_figures(tmp_path, keys, values, says):
    run = own_workload(tmp_path, keys)
    for value in values:
        run.add(target(0), Reading(run.workload.figures(str(value))), [], {})
    findings = conclude(run)

    assert [problem.details["result"] for problem in findings.faults] == [says] * bool(says)
    assert findings.judged.gaps == {}


@pytest.mark.parametrize("keys", ["at_least: 3, at_most: 2", "at_least: 0", "at_most: .inf", "at_least: fast"])
def test_a_limit_that_can_never_decide_is_refused(tmp_path, keys):
    with pytest.raises(InputError, match=r"at.least|at.most"):
        own_workload(tmp_path, keys)


def test_on_named_nodes_siblings_are_not_enough_and_a_shorter_burns_baseline_counts():
    site = Site(context="any", perf={"burn": {"duration": "15m"}}).confined_to(["node-0"])
    burn = catalog.workload("burn", site)
    usual = recorded(burn, {"sustained": 600}, catalog.workload("burn", SITE).sizing)
    resized = recorded(burn, {"sustained": 600}, "device=cuda seconds=15 size=256")

    def judged(baselines):
        run = WorkloadRun(burn, site, Fleet(), with_any_duration(baselines, burn.sizing))
        for number in range(2):
            details = {"computed_on": {"type": "cpu"}, "decay": 0}
            run.add(target(number), Reading({"sustained": Figure(500, "TFLOPS")}, details), [], {})
        return conclude(run)

    assert [problem.cause for problem in judged(usual).faults] == ["slow-gpu"] * 2
    assert ["no burn baseline" in gap for gap in judged(resized).judged.gaps] == [True]
