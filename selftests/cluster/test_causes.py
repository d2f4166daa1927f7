"""Causes whose way from a node to the verdict the unit tests cannot follow."""

import pytest
import yaml

from gpuproof.sandbox.api import manifest
from selftests.harness import gpuproof, run, settings

TESTED = {"driver-mismatch", "pull-rate-limit"}
ONE_POD = "tests/functional/test_claims.py"


@pytest.mark.caught("driver-mismatch")
def test_cuda_that_cannot_start_fails_with_torchs_warning(sandbox_with, tmp_path):
    outcome = sandbox_with("driver-mismatch").run(tmp_path, ONE_POD).expect("failed")

    (problem,) = outcome.collected("problems")
    assert (problem["cause"], problem["nodes"]) == ("driver-mismatch", ["h100-1"])
    assert "pytorch/pytorch" in problem["summary"]
    assert problem["words"].count("Error 803") == 1


@pytest.mark.undecided("pull-rate-limit")
def test_docker_hubs_rate_limit_leaves_the_run_incomplete_until_it_is_avoided(sandbox_with, tmp_path):
    sandbox = sandbox_with("pull-rate-limit")
    outcome = sandbox.run(tmp_path / "anonymous", ONE_POD, *settings(timeouts__settle="1s")).expect("incomplete")
    assert all("toomanyrequests" in each and "[pull-rate-limit]" in each for each in outcome.collected("reasons"))

    gpuproof("init", "--kubeconfig", sandbox.folder / "kubeconfig", cwd=tmp_path)
    assert yaml.safe_load((tmp_path / "site.yaml").read_text())["pods"]["image"].endswith("/workbenches/pytorch:3.4")
    run(tmp_path / "drafted", "--site", tmp_path / "site.yaml", ONE_POD).expect("passed")

    login = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}}
    sandbox.create(manifest("v1", "Secret", "docker-hub", "gpuproof", **login))
    sandbox.run(tmp_path / "with-a-login", ONE_POD, *settings(pull_secrets=["docker-hub"])).expect("passed")
