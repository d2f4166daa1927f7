"""The plugin under pytest's own options and mishaps, against an API server in memory."""

import json
import os
import subprocess
import time

import pytest

from gpuproof.plugin import blame
from selftests.harness import COMMAND, gpuproof, run
from selftests.unit.fake_api import gpu_node
from selftests.unit.site_folder import SiteFolder

FAILS_AT_FIRST = """
import pathlib
def test_x():
    try:
        pathlib.Path(__file__).with_name("tried").touch(exist_ok=False)
    except FileExistsError:
        return
    assert False, "the first attempt"
"""
# As rerun plugins do it. The harshest of them pass on only the last attempt's reports.
RERUNS = """
from _pytest.runner import runtestprotocol
def pytest_runtest_protocol(item, nextitem):
    runtestprotocol(item, nextitem=nextitem, log=False)
    return bool(runtestprotocol(item, nextitem=nextitem))
"""
RAISES = """
from gpuproof.kube.errors import *
from gpuproof.core.outcome import *
from gpuproof.perf.neighbours import uuid_of
import os, pytest, sys, time, types
def test_x(site):
    {}
"""


@pytest.fixture
def checked(pytester, api, monkeypatch):
    return SiteFolder(pytester, api, monkeypatch).pytest


def own_check(folder, text, name="test_own.py"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("option", ["--setup-plan", "--setup-only"])
def test_setting_up_is_not_passing(option, checked, pytester):
    pytester.makepyfile("def test_x(site): pass")

    assert "its body did not run" in checked(option).expect("incomplete").output


def test_the_plan_of_a_whole_semester_passes_no_check(checked):
    outcome = checked("gpuproof:tests", "--preset=semester", "--setup-plan").expect("incomplete")

    assert {check["status"] for check in outcome.results["checks"]} == {"not verified"}
    assert outcome.results["scope"]["left_out"] == []


def test_namesakes_in_two_files_are_two_checks(checked, tmp_path):
    files = [own_check(tmp_path, f"def test_x(): assert {holds}", f"test_{holds}.py") for holds in (False, True)]
    alone = own_check(tmp_path, "def test_y(): pass")
    outcome = checked(*files, alone).expect("failed")

    assert {check["id"]: check["status"] for check in outcome.results["checks"]} == {
        f"{files[0]}::test_x": "failed",
        f"{files[1]}::test_x": "passed",
        f"{alone}::test_y": "passed",
    }


def test_a_rerun_does_not_erase_a_failure(checked, pytester):
    pytester.makepyfile(FAILS_AT_FIRST)
    pytester.makeconftest(RERUNS)

    assert "the first attempt" in checked().expect("failed").output


def test_one_workers_pass_does_not_erase_anothers_failure(api, tmp_path):
    file = own_check(tmp_path, FAILS_AT_FIRST.replace("        return", "        import time; return time.sleep(1)"))

    run(tmp_path / "out", "--site", api.site_file, file, "-n2", "--dist=each").expect("failed")


def test_a_sites_own_folder_is_no_whole_semester_even_with_our_names(checked, pytester):
    own_check(pytester.path / "tests/functional", "def test_gpus_match_the_inventory(): pass", "test_inventory.py")
    outcome = checked("--preset=semester").expect("incomplete")

    assert "not every check was selected" in outcome.output
    assert "tests/functional/test_inventory.py::test_gpus_match_the_inventory" in outcome.results["scope"]["left_out"]


def test_keeping_objects_is_no_whole_semester(checked, pytester):
    pytester.makepyfile("def test_x(): pass")

    assert (
        "--keep leaves the clean-up untested" in checked("--preset=semester", "--keep").results["scope"]["reductions"]
    )


@pytest.mark.parametrize(
    ("body", "verdict", "says"),
    [
        ("assert site.namespace == 'other'", "failed", "[assertion]"),
        ("pytest.fail('too slow')", "failed", "too slow [assertion]"),
        ("raise ApiError(500, 'InternalError', 'etcd timed out')", "failed", "[api-error]"),
        ("raise ExceptionGroup('', [KeyError(), CheckFailed(Problem('leftover', ''))])", "failed", "[leftover]"),
        ("{}['key']", "incomplete", "not in the cluster: KeyError('key')"),
        ("uuid_of(types.SimpleNamespace(devices=None))", "incomplete", "not in the cluster: AssertionError"),
        ("1 / 0", "incomplete", "see traceback.txt in the evidence [suite-error]"),
        ("sys.exit(0)", "incomplete", "SystemExit"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "incomplete", "trouble on the runner: [Errno 28]"),
        ("raise Unreachable('no route to host')", "incomplete", "the runner lost its connection"),
        ("raise NotFromKubernetes(502, '', 'Bad Gateway')", "incomplete", "the runner lost its connection"),
    ],
)
def test_only_the_clusters_evidence_fails_a_check(body, verdict, says, checked, pytester):
    pytester.makepyfile(RAISES.format(body))

    assert says in checked().expect(verdict).output


@pytest.mark.parametrize(
    ("cause", "verdict"), [(None, "incomplete"), ("slow-launch", "incomplete"), ("ecc-errors", "failed")]
)
def test_after_a_suspension_only_what_needs_no_clock_is_blamed(cause, verdict, checked, pytester, monkeypatch):
    monkeypatch.setattr(blame, "time", type("Clock", (), {"time": lambda: time.time() + float(os.environ["ASLEEP"])}))
    monkeypatch.setenv("ASLEEP", "0")
    ending = f"raise CheckFailed(Problem({cause!r}, 'bad'))" if cause else "pass"
    pytester.makepyfile(RAISES.format(f"os.environ['ASLEEP'] = '300'; {ending}"))

    assert "its process was suspended for 300s" in checked().expect(verdict).output


def test_a_timeout_is_not_blamed_while_the_api_server_is_out_of_reach(checked, pytester, api):
    class LosesTheNetwork:
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_call(self):
            api.is_down = True

    pytester.makepyfile(RAISES.format("raise CheckFailed(Problem('payload-hung', 'no answer'))"))
    outcome = checked(plugins=[LosesTheNetwork()]).expect("incomplete")

    assert "the runner lost its connection" in outcome.output
    assert "so this may not be the cluster's fault: no answer [payload-hung]" in outcome.output


def test_a_failure_outlasts_a_later_interruption(checked, pytester):
    pytester.makepyfile("""
        from gpuproof.core.outcome import Problem
        def test_x(cluster):
            cluster.journal.fail([Problem("ecc-errors", "a card is damaged")])
            cluster.gate.stop_the_run("a tenant waits")
            assert False, "its pods are gone"
        def test_y(): pass
    """)
    first, second = checked().expect("failed").results["checks"]

    assert [problem["cause"] for problem in first["problems"]] == ["ecc-errors"]
    assert (second["status"], second["reasons"]) == ("not verified", ["the run stopped early: a tenant waits"])


def test_a_killed_worker_stops_the_run_and_blames_no_one(api, tmp_path):
    file = own_check(tmp_path, "import os\ndef test_x(): os.kill(os.getpid(), 9)\ndef test_y(): pass")
    outcome = run(tmp_path / "out", "--site", api.site_file, file, "-n1").expect("incomplete")

    assert "one of pytest's workers died" in outcome.results["unfinished"]
    assert "the process that ran it died [unfinished]" in outcome.output
    assert outcome.collected("problems") == []


@pytest.mark.parametrize("full", ["evidence", "allure-results", "report.html"])
def test_a_full_disk_is_incomplete(full, checked, pytester):
    pytester.makepyfile(f"""
        import pathlib, shutil
        def test_x(cluster):
            cluster.journal.evidence["log"] = "text"
            place = pathlib.Path("out-1/{full}")
            shutil.rmtree(place) if place.is_dir() else place.unlink()
            place.mkdir() if place.suffix else place.symlink_to("/dev/full")
    """)
    outcome = checked()

    assert (outcome.status, "trouble on the runner" in outcome.output) == (10, True), outcome.output
    assert "Verdict: INCOMPLETE" in outcome.output


@pytest.mark.parametrize("command", ["run", "doctor"])
def test_output_that_no_one_reads_is_incomplete(command, api, tmp_path):
    more = [own_check(tmp_path, "def test_x(): pass"), "--out", tmp_path / "out"] * (command == "run")
    unread, written = os.pipe()
    os.close(unread)
    done = subprocess.run(
        [*COMMAND, command, "--site", api.site_file, *more],
        stdout=written,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
    )
    os.close(written)

    said = json.loads((tmp_path / "out/results.json").read_text())["unfinished"] if more else done.stderr
    assert (done.returncode, "Traceback" in done.stderr) == (10, False), done.stderr
    assert "its output was closed" in said


def test_a_crash_in_a_hook_prints_no_token_and_is_no_failure(api, tmp_path):
    own_check(tmp_path, "def pytest_collection_finish(): raise ValueError('a-token-of-this-test')", "broken.py")
    file = own_check(tmp_path, "def test_x(): pass")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    outcome = run(tmp_path / "out", "--site", api.site_file, file, "-p", "broken", env=environment)

    assert (outcome.status, outcome.results["verdict"]) == (3, "incomplete")
    assert "ValueError: [redacted]" in outcome.output


def test_an_exclusion_that_names_no_node_is_refused(checked, pytester, api):
    api.put("nodes", gpu_node("gpu-7", 4))
    pytester.makepyfile("def test_x(): pass")
    outcome = checked("--set=limits.exclude_nodes=[gpu7]")
    examined = gpuproof("doctor", "--site", api.site_file, "--set=limits.exclude_nodes=[gpu7]")

    assert (outcome.status, examined.returncode) == (4, 4)
    assert "gpu7 is neither in the inventory nor a visible node; the nearest is gpu-7" in outcome.output
