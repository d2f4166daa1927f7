"""Causes whose way from a node to the verdict the unit tests cannot follow."""

import pytest

from selftests.harness import settings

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
def test_a_registrys_rate_limit_leaves_the_run_incomplete(sandbox_with, tmp_path):
    sandbox = sandbox_with("pull-rate-limit")
    outcome = sandbox.run(tmp_path, ONE_POD, *settings(timeouts__settle="1s")).expect("incomplete")

    (reason,) = outcome.collected("reasons")
    assert "toomanyrequests" in reason
    assert reason.endswith("in pull_secrets, use a mirror, or run again later [pull-rate-limit]")
