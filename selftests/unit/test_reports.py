import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpuproof.core.outcome import InputError, Problem
from gpuproof.core.records.measuring import Measurement, WorkloadRecord
from gpuproof.core.redaction import keep_secret, redact
from gpuproof.perf.baselines import load_baselines
from gpuproof.report.folder import write_results
from gpuproof.report.results import Check, Leftover, Results, load_results
from gpuproof.report.terminal import summary
from selftests.harness import allure_cases, gpuproof

HOSTILE = "<script>alert(1)</script>\x1b[2J"
LEFTOVER = Leftover(kind="Pod", namespace="a", name=HOSTILE, finalizers=[HOSTILE], remove_with=HOSTILE)


def results(*statuses, **fields):
    checks = [Check(id=f"tests/a.py::test_{number}", status=status) for number, status in enumerate(statuses)]
    made = Results(
        **{
            "run_id": "a",
            "simulated": False,
            "gpuproof": "0",
            "started": "now",
            "unfinished": None,
            "checks": checks,
            **fields,
        }
    )
    made.verdict = made.judge()
    return made


@pytest.mark.parametrize(
    ("made", "verdict"),
    [
        (results("passed", "not applicable"), "passed"),
        (results("passed", "not verified"), "incomplete"),
        (results("not applicable"), "incomplete"),
        (results(), "incomplete"),
        (results("passed", unfinished="it was interrupted"), "incomplete"),
        (results("not verified", "failed"), "failed"),
        (results("passed", leftovers=[LEFTOVER]), "failed"),
    ],
)
def test_verdicts_and_junit_agree(made, verdict, tmp_path):
    write_results(tmp_path, made)

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert load_results(tmp_path).verdict == verdict
    assert (suite.get("failures") == suite.get("errors") == "0") == (verdict == "passed")


def test_text_from_the_cluster_stays_text(tmp_path):
    problem = Problem(HOSTILE, HOSTILE, HOSTILE, HOSTILE, [HOSTILE], [HOSTILE])
    check = Check(id=HOSTILE, title=HOSTILE, status="failed", problems=[problem], notes=[HOSTILE], evidence=[HOSTILE])
    made = results(checks=[check], leftovers=[LEFTOVER], cluster={"name": HOSTILE})
    write_results(tmp_path, made)

    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "<script>" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text
    assert "\x1b" not in summary(made)


@pytest.mark.parametrize(
    ("changes", "says"),
    [({"version": 2}, "has version 2"), ({"verdict": "passed"}, "does not follow"), ({"checks": 3}, "damaged: checks")],
)
def test_damaged_or_newer_results_are_refused(changes, says, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(results("failed").model_dump() | changes))

    with pytest.raises(InputError, match=says):
        load_results(tmp_path)


def test_an_earlier_run_is_not_overwritten(tmp_path):
    write_results(tmp_path, results("failed"))

    assert gpuproof("run", "--sandbox", "--out", tmp_path).returncode == 4
    assert load_results(tmp_path).verdict == "failed"


def test_credentials_are_redacted():
    text = f"{keep_secret('our-own-secret')} sha256~{'a' * 43} Bearer {'b' * 20} http://a/lab?token={'c' * 48}"

    assert redact(text) == "[redacted] [redacted] Bearer [redacted] http://a/lab?token=[redacted]"


def measured_run(folder, status, values, **fields):
    alike = {"hardware": "A100", "workload": "matmul", "sizing": "size=1", "figure": "fp32", "unit": "TFLOPS"}
    measurements = [Measurement(**alike, node="gpu-1", device=str(value), value=value) for value in values]
    counts = {"sample": None, "noun": "devices", "offered": len(values), "covered": len(values)}
    record = WorkloadRecord(name="matmul", sizing="size=1", measurements=measurements, **counts)
    folder.mkdir()
    (folder / "results.json").write_text(
        results(checks=[Check(id="a", status=status, records=[record])], **fields).model_dump_json()
    )
    return folder


def test_recording_takes_the_median_and_never_damages_the_file(tmp_path):
    file = tmp_path / "baselines.yaml"
    assert (
        gpuproof(
            "baseline", "record", measured_run(tmp_path / "first", "not verified", [1, 18, 19]), "--out", file
        ).returncode
        == 0
    )
    (baseline,) = load_baselines(file, simulated=False).values()
    assert (baseline.value, baseline.devices) == (18, 3)

    before = file.read_text()
    for run in (
        measured_run(tmp_path / "failed", "failed", [5]),
        measured_run(tmp_path / "other", "passed", [5], simulated=True),
    ):
        assert gpuproof("baseline", "record", run, "--out", file).returncode == 4
    assert file.read_text() == before

    file.write_text(before.replace("18.0", ".nan"))
    with pytest.raises(InputError, match=r"baselines\.yaml:\d+: baselines\.0\.value"):
        load_baselines(file, simulated=False)


@pytest.mark.parametrize("line", ['password: "{}"', "AWS_SECRET_ACCESS_KEY={}", '{{"api_key": "{}"}}', "token: {}\n"])
def test_a_secret_in_a_log_is_redacted_and_json_stays_json(line):
    log = line.format("s3cr3t/value+")

    assert redact(log) == json.loads(redact(json.dumps(log))) == line.format("[redacted]")


@pytest.mark.parametrize("full_at", ["results.json", "report.html", "-result.json", "environment.properties"])
def test_a_full_disk_leaves_nothing_that_says_passed(full_at, tmp_path, monkeypatch):
    write_results(tmp_path, results(unfinished="the run has not finished"))
    write_text = Path.write_text

    def write_until_full(path, *arguments, **options):
        return write_text(Path("/dev/full") if full_at in path.name else path, *arguments, **options)

    monkeypatch.setattr(Path, "write_text", write_until_full)
    with pytest.raises(OSError, match="No space"):
        write_results(tmp_path, results("passed"))

    assert load_results(tmp_path).verdict == "incomplete"
    assert "incomplete" in (tmp_path / "summary.md").read_text()
    assert "<h1>Incomplete" in (tmp_path / "report.html").read_text()
    assert "broken" in [case["status"] for case in allure_cases(tmp_path)]
