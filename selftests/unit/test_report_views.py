"""The device map, the comparison of two runs, and the outputs for CI."""

from prometheus_client.parser import text_string_to_metric_families

from gpuproof.core.outcome import Problem
from gpuproof.report.comparison import changes
from gpuproof.report.fleet_map import fleet_map
from gpuproof.report.folder import write_results
from gpuproof.report.for_ci import markdown, metrics
from gpuproof.report.results import Check
from selftests.harness import gpuproof
from selftests.unit.test_reports import results

HOSTILE = '<img src=x>\n# [a](b) @all "\\'


def measured_run(speed=100, driver="580.1", slices=7, status="passed", problems=()):
    alike = {"workload": "matmul", "hardware": "A100", "figure": "fp32", "unit": "TFLOPS", "sizing": "size=1"}
    near = {"judge": "siblings", "reference": 2, "bound": 1, "state": "near its bound"}
    measurements = [
        alike | {"node": "gpu-1", "device": name, "value": speed, "lower_is_better": False, "judgements": judgements}
        for name, judgements in {"well": [], "near": [near]}.items()
    ]
    devices = [
        {"node": "gpu-1", "device": name, "card": card, "failed": name == "crashed"}
        for name, card in {"well": "a", "near": "a", "crashed": "a", "on-a-bad-card": "b"}.items()
    ]
    counts = {"sample": None, "noun": "devices", "offered": 7, "covered": 3, "busy": 3, "failed": 1, "sizing": "size=1"}
    workload = {"kind": "workload", "name": "matmul", "measurements": measurements, "devices": devices, **counts}
    fleet = {"kind": "fleet", "nodes": {"gpu-1": {"offers": f"{slices} slices", "driver": driver}}}
    records = [workload | {"exclusive_by_node": {"gpu-1": 5, "gpu-2": 1}}, fleet]
    return results(checks=[Check(id="tests/a.py::test", status=status, records=records, problems=list(problems))])


def test_every_device_gets_the_worst_that_was_found():
    mapped = fleet_map(measured_run(status="failed", problems=[Problem("power-brake", "", subjects=["b"])]))

    assert {node: [cell.state for cell in cells] for node, cells in mapped.items()} == {
        "gpu-1": ["passed", "close to the limit", "failed", "failed", "not measured"],
        "gpu-2": ["not measured"],
    }


def test_devices_that_no_workload_reached_are_on_the_map():
    fleet = {"kind": "fleet", "nodes": {}, "exclusive_by_node": {"gpu-1": 2}}
    mapped = fleet_map(results(checks=[Check(id="tests/a.py::test", records=[fleet])]))

    assert [cell.state for cell in mapped["gpu-1"]] == ["not measured"] * 2


def test_an_upgrade_of_the_platform_is_a_change():
    before, after = (results(releases={"OpenShift": version}) for version in ("4.20.14", "4.21.3"))

    assert changes(before, after) == [("Versions", "OpenShift", "4.20.14", "4.21.3")]


def test_only_what_changed_is_listed(tmp_path):
    assert changes(measured_run(), measured_run(speed=102)) == []

    for name, run in {"before": measured_run(), "after": measured_run(80, "590.2", 6, "not verified")}.items():
        (tmp_path / name).mkdir()
        write_results(tmp_path / name, run)
    printed = gpuproof("report", tmp_path / "after", "--compare", tmp_path / "before").stdout

    for line in ("passed -> incomplete", "driver: 580.1 -> 590.2", "gpu-1: 7 slices -> 6 slices", "100 -> 80 (-20%)"):
        assert line in printed
    assert "80 (-20%)" in (tmp_path / "after/report.html").read_text()


def test_outside_text_stays_text_in_markdown_and_metrics():
    run = measured_run(status="failed", problems=[Problem("cause", HOSTILE, nodes=[HOSTILE])])
    run.cluster["name"] = HOSTILE
    samples = [sample for family in text_string_to_metric_families(metrics(run)) for sample in family.samples]

    assert {sample.labels["cluster"] for sample in samples} == {HOSTILE}
    assert [each.labels["verdict"] for each in samples if each.name == "gpuproof_verdict" and each.value] == ["failed"]
    assert [each.value for each in samples if each.name == "gpuproof_figure"] == [100]
    assert not any(markup in markdown(run) for markup in (" <img", "\n# ", " [a](", "@all"))
