"""The gate, against the real scheduler and garbage collector."""

import re

import pytest

from gpuproof.sandbox.api import path_of
from gpuproof.sandbox.preinstalled import waiting_pod
from selftests.cluster.test_monitoring_faults import needs_alertmanager
from selftests.harness import ONE_NOTEBOOK, eventually, gpuproof, settings

MATMUL = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
ONLY_H100 = settings(limits__exclude_nodes=["a100-1", "a100-2", "mixed-1", "dra-1", "dra-2", "timesliced-1", "mps-1"])
SLEEPS_ON_A_GPU = """
import pathlib, time
from gpuproof.site import Claim
def test_sleeps(pods):
    pods.launch(1, Claim(product="NVIDIA-H100-80GB-HBM3"))
    while not pathlib.Path(__file__).with_name("wake").exists():
        time.sleep(0.1)
"""
LAUNCHES_TWICE = """
import pytest
def test_one_cohort_goes_while_another_stays(pods):
    first, second = pods.launch(2), pods.launch(2)
    first.assert_devices_come_back()
    pods.launch(2).assert_all_ready()

@pytest.mark.whole_fleet
def test_the_sum_is_over_the_cap(pods):
    pods.launch(3)
    pods.launch(3)
"""
LOSES_THE_LEASE = """
import time
from gpuproof.kube.kinds import LEASE, POD
from gpuproof.workloads import Workload
def test_a_survey_without_the_marker(survey, pods):
    class Waits(Workload):
        name = "waits"
        def before(self, shell):
            for lease in pods.run.client.items(LEASE, "gpuproof"):
                pods.run.client.delete(LEASE, lease)
            while pods.run.client.items(POD, "gpuproof"):
                time.sleep(0.1)
    survey(Waits())
def test_later(pods):
    pods.launch(1)
"""


def own_checks(folder, text):
    (folder / "test_own.py").write_text(text)
    return folder / "test_own.py"


def reasons(outcome):
    return [" ".join(check["reasons"]) for check in outcome.results["checks"]]


def test_launches_add_up_against_the_cap_and_are_not_blamed_for_each_other(healthy, tmp_path):
    keys = settings(limits__max_gpus=4, limits__exclude_nodes=["a100-2"])
    outcome = healthy.run(tmp_path / "out", own_checks(tmp_path, LAUNCHES_TWICE), *keys).expect("incomplete")

    assert [check["status"] for check in outcome.results["checks"]] == ["passed", "not verified"]
    assert "3 devices are needed beside the 3 that the run holds, and limits.max_gpus allows 4" in outcome.output


def test_any_survey_takes_the_lease_and_gives_all_back_when_that_is_deleted(healthy, tmp_path):
    keys = [*ONLY_H100, *settings(timeouts__pod_lifetime="1m")]
    outcome = healthy.run(tmp_path / "out", own_checks(tmp_path, LOSES_THE_LEASE), *keys).expect("incomplete")

    assert reasons(outcome) == ["the run stopped early: its Lease gpuproof-fleet was deleted or taken"] * 2
    assert len(outcome.records("launch")) == 1


@pytest.mark.undecided("tenant-waited")
def test_a_tenant_who_waited_before_the_run_gets_the_gpus_however_busy_the_check_is(sandbox_with, tmp_path):
    sandbox = sandbox_with("tenant-waited")

    def has_started():
        return sandbox.client.call("GET", "/api/v1/namespaces/research/pods/deadline")["status"]["phase"] == "Running"

    with sandbox.running(tmp_path / "out", own_checks(tmp_path, SLEEPS_ON_A_GPU)) as run:
        try:
            eventually(has_started)
        finally:
            (tmp_path / "wake").touch()

    assert "research/deadline waits for devices that we held" in run.expect("incomplete").output


@pytest.mark.undecided("job-suspended")
def test_nothing_is_launched_while_a_dead_run_would_not_expire(sandbox_with, tmp_path):
    sandbox = sandbox_with("job-suspended")
    refused = sandbox.run(tmp_path / "a", ONE_NOTEBOOK, *settings(timeouts__settle="2s")).expect("incomplete")
    sandbox.run(tmp_path / "b", ONE_NOTEBOOK, *settings(limits__allow_no_expiry=True)).expect("passed")

    assert re.search(r"its Job gp-\w+ stays suspended in gpuproof", refused.output)
    assert all("requested" not in each["marks"] for launch in refused.records("launch") for each in launch["members"])


@pytest.mark.undecided("token-ignored")
def test_a_notebook_that_other_pods_might_reach_is_removed_even_under_keep(sandbox_with, tmp_path):
    sandbox = sandbox_with("token-ignored")
    outcome = sandbox.run(tmp_path / "out", ONE_NOTEBOOK, "--keep").expect("incomplete")

    assert sandbox.items("/apis/kubeflow.org/v1/notebooks") == []
    assert "Jupyter ignores the token that it was given" in outcome.output


@needs_alertmanager
def test_the_staged_load_and_keep_ask_for_consent(healthy, tmp_path):
    unasked = settings(monitoring__notify_receivers=False)
    staged = healthy.run(tmp_path / "a", "-k", "staged_load", *unasked).expect("incomplete")
    kept = healthy.run(tmp_path / "b", ONE_NOTEBOOK, "--keep", *unasked).expect("incomplete")

    assert "firing GPUIdle would notify gpu-admins" in staged.output
    assert "--keep leaves GPUs idle for 4h: firing GPUIdle would notify gpu-admins" in kept.output
    assert staged.records("launch") == kept.records("launch") == []


def test_without_labels_a_card_is_not_taken_for_whole_and_ours_alone(sandbox_with, tmp_path):
    sandbox = sandbox_with(fleet="varied")
    for name in ("timesliced-1", "a100-1"):
        node = sandbox.client.call("GET", f"/api/v1/nodes/{name}")
        removed = {key: None for key in node["metadata"]["labels"] if key.startswith("nvidia.com/")}
        sandbox.client.call("PATCH", path_of(node), {"metadata": {"labels": removed}})

    def only(node):
        others = {"a100-1", "a100-2", "h100-1", "mixed-1", "dra-1", "dra-2", "timesliced-1", "mps-1"} - {node}
        return settings(limits__exclude_nodes=sorted(others))

    summed = sandbox.run(tmp_path / "summed", "-k", "node_sum_together or inventory", *only("a100-1"))
    replicas = sandbox.run(tmp_path / "replicas", MATMUL, *only("timesliced-1")).expect("incomplete")
    for node in ("timesliced-1", "a100-1"):
        sandbox.create(waiting_pod(f"thesis-{node}", "research", gpus=1, nodeName=node))
    burned = sandbox.run(tmp_path / "burned", "-k", "burn", *only("timesliced-1")).expect("incomplete")
    declared = settings(gpus__unlabelled_are_exclusive=True)
    sliced = sandbox.run(tmp_path / "sliced", "-k", "burn", *only("a100-1"), *declared).expect("incomplete")

    assert summed.results["checks"][1]["status"] == "not applicable"
    assert "our pods share devices on timesliced-1, and no label says whether they should" in replicas.output
    assert "no label says whether the GPUs of timesliced-1 are shared" in burned.output
    assert "may share a card with someone else's pod" in sliced.output
    assert burned.records("workload") == sliced.records("workload") == []


def test_a_burn_that_would_outlive_its_pods_is_foreseen_and_not_begun(healthy, tmp_path):
    long_burn = settings(perf__burn__duration="8h")
    examined = gpuproof("doctor", "--site", healthy.site, *long_burn)
    outcome = healthy.run(tmp_path, "-k", "burn", *long_burn).expect("incomplete")

    says = "perf.burn.duration needs pods that live up to 16h5m, and they end after 6h; raise timeouts.pod_lifetime"
    assert (examined.returncode, says in examined.stdout, says in outcome.output) == (10, True, True)
    assert outcome.records("launch") == []


def test_coverage_and_baselines_that_are_missing_are_not_verified(healthy, tmp_path):
    listed = [{"product": "NVIDIA-H100-80GB-HBM3", "nodes": ["h100-1", "h100-2"], "resources": {"nvidia.com/gpu": 2}}]
    keys = settings(inventory=listed, perf__baselines=str(tmp_path / "basleines.yaml"))
    outcome = healthy.run(tmp_path / "out", MATMUL, *ONLY_H100, *keys).expect("incomplete")

    vanished, unread = outcome.results["checks"][0]["reasons"]
    assert vanished.endswith("were not checked: 2 on h100-2")
    assert "matmul: 2 of 4 devices; 2 missing" in outcome.output
    assert f"gpuproof baseline record RUN_FOLDER --out {tmp_path}/basleines.yaml" in unread
