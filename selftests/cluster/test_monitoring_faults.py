"""Every fault of the sandbox's monitoring, met by the check that should name the broken link."""

import re

import pytest

from gpuproof.sandbox.alertmanager import find_program
from selftests.harness import gpuproof, run, sandbox_up, settings

ALERT = "idle_gpu"
A100S, ALL = {"a100-1", "a100-2"}, {"a100-1", "a100-2", "h100-1"}
SOON = settings(timeouts__alert_margin="6s", timeouts__delivery="3s", timeouts__telemetry="6s")
needs_alertmanager = pytest.mark.skipif(not find_program(), reason="needs prometheus-alertmanager")

# Fault: the check, what its failure must say, and the nodes that it may name.
FAILURES = {
    "exporter-down": ("exported", r"no GPU series from 1 of 3 nodes", {"a100-2"}),
    "no-pod-labels": (ALERT, r"the attribution link is broken", ALL),
    "rule-not-loaded": (ALERT, r"monitoring/gpu-rules.*ruleSelector release=monitoring", set()),
    "rule-matches-nothing": (ALERT, r'reads DCGM\w+\{[^}]*namespace="research"[^}]*\}, which matches nothing', ALL),
    "rule-blind-to-mig": (ALERT, r"GPUIdle is blind to MIG: NVIDIA-A100-SXM4-40GB MIG 1g.5gb", A100S),
    "rule-fires-on-busy": (ALERT, r"GPUIdle gives a false alarm", ALL),
    "profiling-stuck": (ALERT, r"DCGM_FI_PROF_GR_ENGINE_ACTIVE reads idle for GPU-\S+, which is busy", {"h100-1"}),
    "load-misreported": ("staged_load", r"GR_ENGINE_ACTIVE misreads the load on \S+, .* 4\d% at [89]\d%", ALL),
    "alert-silenced": (ALERT, r"under the silence [-0-9a-f]{36} by on-call until \S+ noisy", ALL),
    "alert-unrouted": (ALERT, r"routed to Default, which has no integration", ALL),
    "alert-undelivered": (ALERT, r"is routed, but no notification arrived", ALL),
    "alert-never-resolves": (ALERT, r"still fires \d+s after the pod was deleted.*affects: gp-", ALL),
}
PAST_PROMETHEUS = ("alert-silenced", "alert-unrouted", "alert-undelivered")
TESTED = {*FAILURES, "label-dialects", "metrics-forbidden"}


def with_fault(folder, fault, check):
    return run(folder, "--sandbox", "--fleet=small", "--fault", fault, "-k", check, *SOON)


@pytest.mark.caught
@pytest.mark.parametrize(
    "fault", [pytest.param(fault, marks=[needs_alertmanager] * (fault in PAST_PROMETHEUS)) for fault in FAILURES]
)
def test_monitoring_fault_names_its_link(fault, tmp_path):
    check, says, may_name = FAILURES[fault]
    outcome = with_fault(tmp_path, fault, check).expect("failed")

    problems = outcome.collected("problems")
    assert {problem["cause"] for problem in problems} == {fault}, outcome.output
    assert re.search(says, outcome.output, re.DOTALL), outcome.output
    named = {node for problem in problems for node in problem["nodes"]}
    assert named == may_name if len(may_name) == 1 else named <= may_name
    assert outcome.results["leftovers"] == []


@pytest.mark.survived("label-dialects")
def test_other_label_dialects_pass_with_a_note_and_shape_the_rules(tmp_path):
    with sandbox_up(tmp_path / "sandbox", "label-dialects", platform="kubeflow") as sandbox:
        unlearned = gpuproof("rules", "--site", sandbox.site)
        outcome = sandbox.run(tmp_path / "out", "-k", f"{ALERT} or exported").expect("passed")
        printed = gpuproof("rules", "--site", sandbox.site).stdout

    assert "GPU series name a pod in the label pod." in outcome.collected("notes")
    assert (unlearned.returncode, "give --pod-label" in unlearned.stderr) == (10, True)
    assert "kind: PrometheusRule" in printed
    assert "release: monitoring" in printed
    assert "exported_pod" not in printed


@pytest.mark.undecided("metrics-forbidden")
def test_forbidden_metrics_are_not_verified(tmp_path):
    outcome = with_fault(tmp_path, "metrics-forbidden", f"{ALERT} or telemetry").expect("incomplete")

    assert [check["status"] for check in outcome.results["checks"]] == ["not verified"] * 3
    assert outcome.output.count("does not let us in: HTTP 403") == 3
    assert outcome.records("launch") == []
