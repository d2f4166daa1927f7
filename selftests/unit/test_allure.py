import json
import os
import shutil
import subprocess

import pytest

from gpuproof.core.outcome import Problem
from gpuproof.report.folder import write_results
from gpuproof.report.results import Check
from selftests.harness import allure_cases
from selftests.unit.test_reports import LEFTOVER, results


def history_ids(folder, **fields):
    folder.mkdir()
    write_results(folder, results("passed", **fields))
    return [case["historyId"] for case in allure_cases(folder)]


def test_history_follows_a_check_on_a_cluster(tmp_path):
    first = history_ids(tmp_path / "a", cluster={"name": "test"})

    assert first == history_ids(tmp_path / "b", cluster={"name": "test"}, run_id="b", scope={"class_size": 5})
    assert first != history_ids(tmp_path / "c", cluster={"name": "production"})


def test_a_run_is_broken_until_it_has_finished(tmp_path):
    write_results(tmp_path, results(unfinished="the run has not finished"))
    assert [case["status"] for case in allure_cases(tmp_path)] == ["broken"]

    write_results(tmp_path, results("passed"))
    assert [case["status"] for case in allure_cases(tmp_path)] == ["passed"]


@pytest.mark.skipif(not shutil.which("allure"), reason="needs the Allure command")
def test_the_allure_command_reads_features_categories_and_environment(tmp_path):
    checks = [
        Check(id="tests/scale/test_pods.py::a", status="failed", problems=[Problem("image-pull", "no", "look")]),
        Check(id="tests/perf/test_health.py::b", status="not verified", reasons=["busy"]),
        Check(id="tests/perf/test_health.py::c", status="passed"),
    ]
    write_results(tmp_path, results(checks=checks, leftovers=[LEFTOVER], cluster={"name": "zürich\\a\nb=c"}))
    command = ["allure", "generate", tmp_path / "allure-results", "-o", tmp_path / "allure"]
    subprocess.run(command, check=True, env=os.environ | {"ALLURE_NO_ANALYTICS": "true"})

    def read(name):
        return json.loads((tmp_path / "allure" / name).read_text())

    counts = read("widgets/summary.json")["statistic"]
    assert (counts["passed"], counts["failed"], counts["broken"]) == (1, 2, 1)
    assert {each["name"] for each in read("data/categories.json")["children"]} == {
        "image-pull",
        "leftover",
        "not verified",
    }
    assert {each["name"] for each in read("data/behaviors.json")["children"]} == {"scale", "perf", "other"}
    environment = {each["name"]: each["values"] for each in read("widgets/environment.json")}
    assert (environment["verdict"], environment["name"]) == (["failed"], ["zürich\\a\nb=c"])
