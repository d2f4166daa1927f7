"""What a run says about its own scope, and what it must never write."""

import os
import shlex
from xml.etree import ElementTree

import yaml

from selftests.harness import ROOT, Outcome, allure_cases, gpuproof, settings

INVENTORY = "tests/functional/test_inventory.py"
LEAKING_CHECK = """
import os
def test_leaks(site):
    leaked = site.kubeconfig.read_text().rpartition("token:")[2] + os.environ["DEPLOY_TOKEN"]
    print(leaked)
    assert not leaked, leaked
"""


def test_smoke_samples_and_is_partial(healthy, tmp_path):
    outcome = healthy.run(tmp_path, "--preset=smoke", "-k", "matmul or burn or whole_class").expect("passed")

    assert [(each["name"], each["sample"]) for each in outcome.records("workload")] == [("matmul", 3)]
    assert len(outcome.results["checks"]) == 1
    assert "partial run" in outcome.output
    assert "Preset: smoke" in outcome.output
    assert "Class size" not in outcome.output


def test_a_part_of_a_semester_is_incomplete_and_its_check_can_be_rerun(healthy, tmp_path):
    outcome = healthy.run(tmp_path / "a", "--preset=semester", INVENTORY, *settings(name="it's ours"))
    (check,) = outcome.expect("incomplete").results["checks"]

    assert check["status"] == "passed"
    assert "Not a whole semester run: not every check was selected" in outcome.output
    assert ElementTree.parse(tmp_path / "a/junit.xml").find("testsuite").get("errors") == "1"
    assert sorted(case["status"] for case in allure_cases(tmp_path / "a")) == ["broken", "passed"]

    done = gpuproof(*shlex.split(check["rerun"])[1:], "--out", tmp_path / "b")
    again = Outcome(done.returncode, done.stdout, tmp_path / "b").expect("passed").results
    assert ([each["id"] for each in again["checks"]], again["cluster"]["name"]) == ([check["id"]], "it's ours")


def test_no_token_reaches_any_output(healthy, tmp_path):
    in_credential = yaml.safe_load((healthy.folder / "kubeconfig").read_text())["users"][0]["user"]["token"]
    in_environment, in_log = "planted-in-the-environment", "hf_plantedInALog42"
    (tmp_path / "test_own.py").write_text(LEAKING_CHECK)
    command = f"echo HF_TOKEN={in_log[:5]}''{in_log[5:]} {in_credential}; false"
    workload = {"name": "leaky", "command": command, "pattern": "(.)", "unit": "x", "gpu": False, "sample": 1}
    site = yaml.safe_load(healthy.site.read_text()) | {"kubeconfig": str(healthy.folder / "kubeconfig")}
    site["perf"]["workloads"] = [workload]
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))
    checks = ["tests/perf/test_workloads.py::test_own_workloads_are_fast", tmp_path / "test_own.py"]
    done = gpuproof(
        *("run", "--site", tmp_path / "site.yaml", "--out", tmp_path / "out", *checks),
        env=os.environ | {"DEPLOY_TOKEN": in_environment},
    )

    outcome = Outcome(done.returncode, done.stdout + done.stderr, tmp_path / "out").expect("failed")
    assert {problem["cause"] for problem in outcome.collected("problems")} == {"command-failed", "assertion"}
    assert "HF_TOKEN=[redacted] [redacted]" in outcome.output
    written = {file: file.read_text() for file in outcome.folder.rglob("*") if file.is_file()} | {"": outcome.output}
    secrets = (in_credential, in_environment, in_log)
    assert [file for file, text in written.items() if any(secret in text for secret in secrets)] == []


def test_the_api_server_admits_the_nightly_example(healthy):
    *_, volume, cronjob = yaml.safe_load_all((ROOT / "examples/nightly-cronjob.yaml").read_text())
    template = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": cronjob["metadata"], "spec": template}
    paths = ("/api/v1/{}/persistentvolumeclaims", "/apis/batch/v1/{}/cronjobs", "/api/v1/{}/pods")

    for path, item in zip(paths, (volume, cronjob, pod), strict=True):  # the namespace is at the restricted level
        strictly = {"fieldValidation": "Strict", "dryRun": "All"}
        admitted = healthy.client.call("POST", path.format("namespaces/gpuproof"), item, query=strictly)
        assert admitted["kind"] == item["kind"]
