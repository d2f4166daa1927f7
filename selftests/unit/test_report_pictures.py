"""Where the report's pictures put things."""

import pytest

from gpuproof.core.outcome import Problem
from gpuproof.core.records.measuring import BurnPoint, BurnRecord, BurnSeries, Judgement, Measurement
from gpuproof.core.records.monitoring import AlertReach
from gpuproof.perf.judges import ANY_CPU
from gpuproof.report.device_plots import burn_charts, margin_axis, strips
from gpuproof.report.fleet_map import WIDTH, fleet_map, margin_of, place_cards
from gpuproof.report.launch_plots import phases_by_node, ready_chart
from gpuproof.report.monitoring_plots import alert_chain
from gpuproof.report.plots import Axis
from gpuproof.report.results import Check
from selftests.unit.test_report_words import a_class, alert, matmul, uuid, waived
from selftests.unit.test_reports import results

FIRED = {"firing": 60, "resolved": 90}


@pytest.mark.parametrize("values", [[], [0], [5, 5], [0, 0.3], [-0.74, 0.4], [0, 2000], [1e-7, 3e-7], [0, 3e9]])
def test_an_axis_holds_its_values_with_a_few_ticks(values):
    axis = Axis.around(values)

    assert 2 <= len(axis.ticks) <= 7
    assert all(axis.low - 1e-12 <= value <= axis.high + 1e-12 for value in values)
    assert (axis.place(axis.low), axis.place(axis.high)) == (0, 100)


def test_the_curve_ends_below_the_class_when_some_never_start():
    (launch,) = a_class("failed", ready=150).records
    del launch.nodes["gpu-3"]["ready"]

    curve, whole_class = ready_chart(launch).lines

    assert (curve.points[-1][1], whole_class.points[-1][1]) == (150, 200)
    assert phases_by_node(launch).nodes[0][0] == "gpu-3"


def test_a_device_is_placed_against_the_strictest_bound_that_can_fail_it():
    bounds = [Judgement("baseline", 10, 12, "within"), Judgement("siblings", 10, 11, "within")]
    bounds += [Judgement("past", 8, 9, "near its bound"), Judgement("limit", 1, 1, "within")]
    seconds = Measurement("A100", "own", "", "time", "gpu-1", "a", 10, "s", lower_is_better=True, judgements=bounds)

    assert margin_of(seconds) == pytest.approx(0.1)


def test_every_device_is_a_dot_and_only_the_slow_one_is_beyond_the_bound():
    (record,) = matmul(slow=[3]).records
    axis, strip = margin_axis(record), strips(record)["A100"][0]

    (slow,), within = strip.dots(axis, "slow"), strip.dots(axis, "within")

    assert (slow.measured.device, len(within)) == (uuid("MIG", 3), 27)
    assert slow.x < axis.place(0) < min(dot.x for dot in within)


def test_the_map_has_slices_inside_their_cards():
    cards = place_cards(fleet_map(results(checks=[matmul(slow=[8]), waived()]))["gpu-7"])

    assert [[cell.shade for cell in card.cells] for card in cards] == [
        ["waived"] * 7,
        ["far", "failed", *["far"] * 5],
        *[["far"] * 7] * 2,
    ]
    assert len({(card.x, card.y) for card in cards}) == 4
    assert max(card.x + card.width for card in cards) <= WIDTH


def test_the_burn_names_the_card_at_fault_and_leaves_out_what_nvml_hides():
    points = [BurnPoint(at, 100 - at, celsius=60 + at) for at in range(100)]
    series = [BurnSeries("gpu-1", f"slice-{n}", f"card-{n // 2}", "A100", points) for n in range(4)]
    burn = BurnRecord(series=[*series, BurnSeries("gpu-1", "crashed", "card-9", "A100", [])])

    speed, temperature = burn_charts(burn, {"card-0"})["A100"]

    assert (len(speed.lines), len(temperature.lines)) == (4, 2)
    assert speed.legend == {"card-0 on gpu-1": "alarm"}
    assert {line.points[-1] for line in speed.lines} == {(99, 1)}


@pytest.mark.parametrize(
    ("record", "cause", "marks"),
    [
        (alert(AlertReach(["a"], True), delivered=80, **FIRED, **{"in Alertmanager": 70}), None, "++++++++"),
        (alert(AlertReach(["a"], False), **FIRED, **{"in Alertmanager": 70}), None, "++++++?+"),
        (alert(**FIRED), None, "++++???+"),
        (alert(firing=60, **{"in Alertmanager": 70}), "alert-unrouted", "+++++x??"),
        (alert(), "alert-never-fires", "++x+????"),
    ],
)
def test_the_chain_shows_only_the_links_that_were_seen(record, cause, marks):
    chain = alert_chain(record, Check(id="a", problems=[Problem(cause, "")] if cause else []))

    assert "".join({"seen": "+", "broken": "x", "not seen": "?"}[link.state] for link in chain) == marks


def test_the_map_does_not_make_light_of_a_slow_device_or_judge_a_gpu_by_the_cpu():
    beside_others, on_the_cpu = matmul(slow=[0]), matmul()
    beside_others.status, beside_others.problems = "not verified", []
    for each in on_the_cpu.records[0].measurements:
        each.hardware = ANY_CPU

    shades = [fleet_map(results(checks=[check]))["gpu-7"][0].shade for check in (beside_others, on_the_cpu)]

    assert shades == ["maybe-too-slow", "unjudged"]
