"""pytest's own options, and the log that -v shows."""

import json
import logging
import re
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from gpuproof.cli import app
from gpuproof.plugin import controller
from gpuproof.plugin.selection import MARKERS
from selftests.harness import ROOT, Outcome, allure_cases, gpuproof
from selftests.unit.site_folder import SiteFolder, statuses

MATMUL = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
OWN_WORKLOADS = "tests/perf/test_workloads.py::test_own_workloads_are_fast"
FOUR_ENDINGS = """
import os, pytest
def test_passes(): pass
def test_unverified(): os.path.exists("mended") or pytest.skip("busy")
def test_fails(): assert os.path.exists("mended")
def test_last(): pass
"""
LABELLED = '''
import allure
@allure.feature("Courses")
@allure.story("Vision")
@allure.suite("Autumn")
@allure.severity("critical")
@allure.tag("data")
@allure.link("https://wiki.example/vision", name="wiki")
@allure.title("The data is there")
@allure.description("Ask the lecturer.")
def test_labelled(): """Its docstring."""
def test_plain(): """Its docstring."""
'''
TOKEN = "a-token-of-this-test"
LOGS = f"""
import logging
def test_logs():
    log = logging.getLogger("gpuproof.pods.launcher")
    log.info("launching with %s", "{TOKEN}")
    log.debug("GET /pods")
    log.warning("retrying", exc_info=ValueError("{TOKEN}"))
"""


@pytest.fixture
def folder(pytester, api, monkeypatch):
    return SiteFolder(pytester, api, monkeypatch)


def names(outcome):
    return [name.partition("::test_")[2] for name in statuses(outcome)]


def test_last_failed_runs_what_failed_or_was_not_verified(folder):
    folder.write({"test_own.py": FOUR_ENDINGS})
    folder.run(".", MATMUL).expect("failed")
    again, first = folder.run(".", MATMUL, "--lf"), folder.run(".", "--ff")
    folder.write({"mended": ""})
    mended = folder.run(".", "--lf").expect("passed")

    assert names(again) == ["unverified", "fails", "matmul_is_right_and_fast"]
    assert names(first) == ["unverified", "fails", "passes", "last"]
    assert mended.results["scope"]["left_out"][-2:] == ["test_own.py::test_passes", "test_own.py::test_last"]
    assert folder.listed("--lf") == [MATMUL]


def test_the_shipped_checks_alone_keep_their_cache_in_the_current_folder(folder):
    folder.run(MATMUL, OWN_WORKLOADS).expect("incomplete")

    assert json.loads((folder.path / ".pytest_cache/v/cache/lastfailed").read_text()) == {MATMUL: True}


def test_stepwise_stops_at_what_was_not_verified_and_resumes_there(folder):
    folder.write({"test_own.py": FOUR_ENDINGS})
    stopped = folder.pytest("--sw").expect("incomplete")
    folder.write({"mended": ""})

    assert list(statuses(stopped).values()) == ["passed", *["not verified"] * 3]
    assert names(folder.pytest("--sw").expect("passed")) == ["unverified", "fails", "last"]


def test_exitfirst_stops_at_a_failure_and_last_failed_takes_what_never_began(folder):
    folder.write({"test_own.py": FOUR_ENDINGS})
    stopped = folder.pytest("-x").expect("failed")

    assert list(statuses(stopped).values()) == ["passed", "not verified", "failed", "not verified"]
    assert folder.listed(".", "--lf") == list(statuses(stopped))[1:]


def test_an_interruption_after_a_failure_is_still_an_interruption(folder):
    folder.write({"test_own.py": "def test_fails(): assert False\ndef test_stops(): raise KeyboardInterrupt"})

    assert folder.pytest("--maxfail=2", no_reraise_ctrlc=True).status == 2


@pytest.mark.parametrize(
    ("option", "prints"),
    [
        ("--collect-only", [MATMUL]),
        ("--fixtures", ["survey -- ", "notebooks -- "]),
        ("--fixtures-per-test", ["survey -- "]),
        ("--markers", [f"@pytest.mark.{name}: {text}" for name, text in MARKERS.items()]),
    ],
)
def test_a_listing_touches_no_cluster_and_starts_no_sandbox(option, prints, folder, monkeypatch):
    monkeypatch.delattr(controller, "EmbeddedSandbox")
    on_a_site = folder.run(option)
    on_the_sandbox = folder.pytester.runpytest_inprocess(ROOT / "tests", option, "-p", "no:cacheprovider")

    assert (on_a_site.status, on_the_sandbox.ret) == (0, 0)
    assert [text for text in prints if text not in on_a_site.output or text not in on_the_sandbox.stdout.str()] == []
    assert (folder.api.headers_seen, on_a_site.folder.exists()) == ([], False)


@pytest.mark.parametrize(("option", "says"), [("--preset=weekly", "no preset"), ("--set=nmae=a", "nmae")])
def test_a_listing_refuses_bad_input(option, says, folder):
    outcome = folder.run("--collect-only", option)

    assert (outcome.status, says in outcome.output, "Traceback" in outcome.output) == (4, True, False)


def test_durations_are_printed_and_pytests_own_tally_is_not(folder):
    folder.write({"test_own.py": "import time\ndef test_slow(): time.sleep(0.02)"})
    output = folder.pytest("--durations=3").expect("passed").output

    assert re.search(r"\ds call +test_own.py::test_slow", output)
    assert "no tests ran" not in output


@pytest.mark.parametrize(
    ("body", "options", "error"),
    [("pytest.skip('busy')", [], "test_x"), ("pass", ["--preset=semester"], "is_whole")],
)
def test_junitxml_shows_an_incomplete_run_as_an_error(body, options, error, folder):
    folder.write({"test_own.py": f"import pytest\ndef test_ok(): pass\ndef test_x(): {body}"})
    folder.pytest("--junitxml=ci/junit.xml", *options).expect("incomplete")
    suite = ElementTree.parse(folder.path / "ci/junit.xml").find("testsuite")

    assert [case.get("name") for case in suite.findall("testcase[error]")] == [error]
    assert suite.get("skipped") == "0"


def test_junitxml_and_alluredir_are_not_green_until_the_run_has_finished(folder):
    check = """
import glob, json
def test_x():
    assert 'errors="1"' in open("junit.xml").read()
    assert [json.load(open(file))["status"] for file in glob.glob("ci/allure-results/*-result.json")] == ["broken"]
"""
    folder.write({"test_own.py": check, "junit.xml": "", "ci/allure-results/old-result.json": '{"status": "passed"}'})
    outcome = folder.pytest("--junitxml=junit.xml", "--alluredir=ci/allure-results", "--clean-alluredir")

    assert allure_cases(folder.path / "ci") == allure_cases(outcome.expect("passed").folder)


def test_alluredir_is_completed_like_ours_and_keeps_other_runs(folder):
    folder.write({"test_own.py": FOUR_ENDINGS, "ci/allure-results/old-result.json": '{"status": "unknown"}'})
    folder.pytest("--alluredir=ci/allure-results").expect("failed")

    found = sorted(case["status"] for case in allure_cases(folder.path / "ci"))
    assert found == ["broken", "failed", "passed", "passed", "unknown"]
    assert "verdict=failed" in (folder.path / "ci/allure-results/environment.properties").read_text()


def test_a_junitxml_that_cannot_be_written_is_refused_or_makes_the_run_incomplete(folder):
    folder.write({"test_own.py": "import os\ndef test_x(): os.remove('junit.xml'); os.mkdir('junit.xml')"})
    lost, a_folder = folder.pytest("--junitxml=junit.xml"), folder.pytest("--junitxml=junit.xml")
    refused = folder.pytest("--junitxml=test_own.py/junit.xml")

    assert "cannot write the report into" in lost.expect("incomplete").output
    assert (a_folder.status, "--junitxml must be a filename" in a_folder.output) == (4, True)
    assert (refused.status, f"cannot write into {folder.path}/test_own.py" in refused.output) == (4, True)


def test_a_sites_allure_labels_are_kept_and_ours_fill_the_gaps(folder):
    folder.write({"courses/test_data.py": LABELLED})
    labelled, plain = sorted(allure_cases(folder.pytest().expect("passed").folder), key=lambda case: case["fullName"])

    def labels(case):
        return {(each["name"], each["value"]) for each in case["labels"] if each["value"] not in MARKERS}

    assert labels(labelled) == {
        *[("feature", "Courses"), ("story", "Vision"), ("suite", "Autumn"), ("severity", "critical")],
        *[("tag", "data"), ("parentSuite", "courses"), ("check", "courses/test_data.py::test_labelled")],
    }
    assert labels(plain) == {
        *[("feature", "courses"), ("story", "data"), ("suite", "data")],
        *[("parentSuite", "courses"), ("check", "courses/test_data.py::test_plain")],
    }
    assert [link["url"] for link in labelled["links"]] == ["https://wiki.example/vision"]
    assert [(case["name"], case["description"]) for case in (labelled, plain)] == [
        ("The data is there", "Ask the lecturer."),
        ("Its docstring.", None),
    ]


@pytest.mark.parametrize(
    ("flags", "levels"), [([], []), (["-v"], ["INFO", "WARNING"]), (["-vv"], ["INFO", "DEBUG", "WARNING"])]
)
def test_verbose_shows_the_log_on_standard_error(flags, levels, folder, capfd):
    folder.write({"test_own.py": LOGS, "pytest.ini": "[pytest]\naddopts = -q"})
    folder.pytest(*flags).expect("passed")
    shown = capfd.readouterr().err

    assert (
        re.findall(r"^[\d:]{8} (\w+) gpuproof.pods.launcher: (?:launching with|GET /pods|retrying)", shown, re.M)
        == levels
    )
    assert ("launching with [redacted]" in shown, TOKEN in shown) == (bool(flags), False)


def test_no_credential_reaches_what_pytest_keeps_of_the_log(folder):
    saves = "def pytest_runtest_logreport(report): open('sections', 'a').write(repr(report.sections))"
    folder.write({"test_own.py": f"{LOGS}    print('{TOKEN}')", "conftest.py": saves})
    outcome = folder.pytest("--log-level=DEBUG", "--log-file=log", "--junitxml=junit.xml", "--alluredir=allure")
    files = [*map(folder.path.joinpath, ("sections", "log", "junit.xml")), *folder.path.glob("allure/*")]

    assert [file for file in files + list(outcome.folder.rglob("*.*")) if TOKEN in file.read_text()] == []
    assert all("launching with [redacted]" in file.read_text() for file in files[:2])


def test_a_worker_logs_too_and_exitfirst_there_gives_the_verdicts_status(folder):
    folder.write({"test_own.py": f"{LOGS}    assert False\ndef test_later(): pass"})
    done = gpuproof("-v", "run", "--site", folder.api.site_file, "--out=out", "test_own.py", "-n1", "-x")

    Outcome(done.returncode, done.stdout, folder.path / "out").expect("failed")
    assert "INFO [gw0] gpuproof.pods.launcher: launching with [redacted]" in done.stderr
    assert "DEBUG" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_verbose_works_before_any_command(flags, monkeypatch, capfd):
    def logs(folder):
        logging.getLogger("gpuproof.report").info("reading with Bearer %s", "b" * 20)
        raise SystemExit

    monkeypatch.setattr("gpuproof.report.results.load_results", logs)
    CliRunner().invoke(app, [*flags, "report", "."])

    assert ("INFO gpuproof.report: reading with Bearer [redacted]" in capfd.readouterr().err) == bool(flags)
