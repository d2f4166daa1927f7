"""A card against its own earliest healthy runs, and the order in which nodes are sampled."""

import datetime
import itertools

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem
from gpuproof.core.records.measuring import Measurement, WorkloadRecord
from gpuproof.fleet.devices import DeviceKind, Fleet, Pool
from gpuproof.history.past import RecordedPast
from gpuproof.history.run import condense
from gpuproof.perf.coverage import coverage_of
from gpuproof.perf.judges import judge
from gpuproof.report.results import ListedWaiver, WaivedProblem
from gpuproof.workloads import Workload
from selftests.unit.made_up_runs import Nights, drifted, sliced, whole


def reference_of(nights, card="GPU-1-1"):
    (record,) = nights.run().records(WorkloadRecord)
    found = (j for each in record.measurements if each.card == card for j in each.judgements if j.judge == "past")
    return next((judgement.reference for judgement in found), None)


def test_a_fading_card_is_named_while_it_passes_and_before_it_fails():
    nights, named, failed = Nights(whole(2, 4), length=40, noise=0.005), [], []
    for night in range(40):
        nights.gpus[0].speed = 102 - 0.4 * night  # too slowly for a rolling mean to show
        results = nights.run()
        assert drifted(results) <= {"GPU-1-1"}
        named += [night] * bool(drifted(results))
        failed += [night] * (results.verdict == "failed")
    assert 13 <= named[0] <= 19 and named[0] + 10 <= failed[0]  # noqa: PT018
    assert named[-20:] == list(range(20, 40))


@pytest.mark.parametrize("noise", [0.005, 0.012, 0.04])
def test_noise_names_no_card(noise):
    """Each night is judged by the nights before it, without the second measurement that a real run would make."""
    nights, runs = Nights(whole(4, 4), length=50, noise=noise, figures=("fp32", "fp16")), []
    for _ in range(50):
        results = nights.run(judged_by_the_past=False)
        judge(results.records(WorkloadRecord)[0].measurements, {}, RecordedPast(runs))
        assert drifted(results) == set()
        runs.append(condense(None, results, datetime.datetime.fromisoformat(results.started)))
    assert reference_of(nights) == pytest.approx(100, rel=3 * noise)


def test_one_bad_night_is_not_drift_and_two_are():
    nights = Nights()
    nights.repeat(3)
    named = []
    for speed in (93, 100, 93, 93, 100):
        nights.gpus[0].speed = speed
        named.append(bool(drifted(nights.run())))
    assert named == [False, False, False, True, False]
    assert {each.verdict for each in nights.results} == {"passed"}


def test_two_runs_are_too_few_for_a_reference():
    nights = Nights()
    nights.repeat(2)
    assert [reference_of(nights), reference_of(nights)] == [None, 100]


def test_a_new_sizing_starts_a_new_reference():
    nights = Nights()
    nights.repeat(5)
    nights.sizing = "size=1024"
    for gpu in nights.gpus:
        gpu.speed = 60
    assert not any(map(drifted, nights.repeat(4)))
    assert reference_of(nights) == 60


def test_a_new_mig_layout_names_no_card(tmp_path):
    nights = Nights(sliced("a", "GPU-A", ["3g.20gb", "3g.20gb"]) + sliced("b", "GPU-B"))
    nights.repeat(5)
    nights.gpus[:2] = sliced("a", "GPU-A", layout="new")
    assert not any(map(drifted, nights.repeat(5)))
    assert nights.overview(tmp_path).drifts == {}


def test_slices_are_followed_by_their_card_when_they_are_renamed():
    nights = Nights(sliced("a", "GPU-A") + sliced("b", "GPU-B"))
    nights.repeat(3)
    for layout in "xy":
        nights.gpus[:7] = sliced("a", "GPU-A", layout=layout)
        nights.gpus[3].speed *= 0.93
        results = nights.run()
    assert drifted(results) == {"GPU-A"}


def test_a_slice_that_was_always_the_slowest_has_not_drifted():
    nights = Nights(sliced("a", "GPU-A") + sliced("b", "GPU-B"))
    nights.gpus[3].speed *= 0.93
    assert not any(map(drifted, nights.repeat(7)))


def test_a_slice_that_boosted_alone_is_no_reference_for_a_full_card():
    nights = Nights(sliced("a", "GPU-A"))
    nights.gpus[0].speed *= 1.08
    nights.repeat(4, busy=[gpu.uuid for gpu in nights.gpus[1:]])
    nights.gpus = sliced("a", "GPU-A")
    assert not any(map(drifted, nights.repeat(3)))


@pytest.mark.parametrize(("left_to_others", "expected"), [(2, set()), (0, {"GPU-A"})])
def test_slices_are_not_judged_where_a_tenant_may_be_on_their_card(left_to_others, expected):
    nights = Nights(sliced("a", "GPU-A"))
    how = {"busy": [gpu.uuid for gpu in nights.gpus[:left_to_others]], "tenants": ["a"]}
    nights.repeat(3, **how)
    for gpu in nights.gpus:
        gpu.speed *= 0.92
    assert drifted(nights.repeat(2, **how)[-1]) == expected


WAIVER = ListedWaiver(cause="pcie-degraded", node="gpu-1", until=datetime.date.max, reason="riser on order")
ON_THE_CARD = Problem("pcie-degraded", "x4", nodes=["gpu-1"], devices=["GPU-1-1"])


@pytest.mark.parametrize("trouble", ["slow", "failed", "failed in the first release", "waived", "an unused waiver"])
def test_only_healthy_runs_make_the_reference(trouble):
    nights = Nights()
    nights.gpus[0].speed = 80 if trouble == "slow" else 95
    for results in nights.repeat(5):
        if trouble == "failed":
            results.checks[0].problems = [ON_THE_CARD]
        elif trouble == "failed in the first release":
            results.checks[0].problems = [Problem("pcie-degraded", "x4", subjects=["GPU-1-1"])]
        elif trouble == "waived":
            results.checks[0].waived = [WaivedProblem(problem=ON_THE_CARD, waivers=[WAIVER])]
        elif trouble == "an unused waiver":
            results.scope.waivers = [WAIVER]
    nights.gpus[0].speed = 101
    assert [reference_of(nights) for _ in range(4)] == [None, None, None, 101]


def test_a_time_that_grows_is_drift():
    nights = Nights()
    for seconds, results in zip([10, 10, 10, 10, 10, 10.8], nights.repeat(6), strict=True):
        for each in results.records(WorkloadRecord)[0].measurements:
            each.value, each.lower_is_better = seconds, True
    now = Measurement("H100", "matmul", nights.sizing, "fp16", "gpu-1", "GPU-1-1", 10.8, "TFLOPS", lower_is_better=True)
    judge([now], {}, nights.past())
    ((judgement,),) = [now.judged("near its bound")]
    assert (judgement.judge, judgement.reference, judgement.bound) == ("past", 10, pytest.approx(10 / 0.95))


def sampled_nodes(nights, sample, used):
    workload = Workload()
    workload.name, workload.sample = "matmul", sample
    kind, nodes = DeviceKind("nvidia.com/gpu", "H100"), sorted({gpu.node for gpu in nights.gpus})
    cards = len(nights.gpus) // len(nodes)
    pools = [Pool(node, kind, cards, cards, used_by_others=used.get(node, 0)) for node in nodes]
    coverage = coverage_of(Fleet({}, pools), workload, None, Journal(), nights.past())
    chosen = {placement.node for placement in coverage.placements}
    nights.run(busy=set(nodes) - chosen)
    return chosen


def test_three_nights_of_samples_cover_a_fleet_that_is_half_busy(tmp_path):
    nights = Nights(whole(nodes=6, cards=1), length=3)
    for busy in ((4, 5, 6), (2, 5, 6), (2, 3, 4)):  # gpu-1 is always free, and must give way
        sampled_nodes(nights, 2, {f"gpu-{number}": 1 for number in busy})
    assert sorted(nights.overview(tmp_path).ages) == [0, 0, 1, 1, 2, 2]


def test_a_failing_node_does_not_keep_the_sample_to_itself():
    nights = Nights(whole(nodes=4, cards=1))
    nights.gpus[0].speed = 50
    chosen = [sampled_nodes(nights, 2, {}) for _ in range(4)]
    assert nights.results[0].verdict == "failed"
    assert all(len(one | next_one) == 4 for one, next_one in itertools.pairwise(chosen))


def test_a_node_with_a_long_job_gets_its_turn():
    nights = Nights(whole(nodes=3, cards=2))
    assert [sampled_nodes(nights, 1, {"gpu-1": 1}) for _ in range(3)] == [{"gpu-2"}, {"gpu-3"}, {"gpu-1"}]
