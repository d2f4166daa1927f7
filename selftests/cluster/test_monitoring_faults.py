"""Every fault of the sandbox's monitoring, met by the check that should name the broken link."""

import re

import pytest

from gpuproof.sandbox.monitoring import victoria_metrics
from gpuproof.sandbox.monitoring.alertmanager import find_program
from selftests.harness import gpuproof, settings

ALERT = "idle_gpu"
PODS = "tests/scale/test_pods.py"
SOON = settings(timeouts__alert_margin="6s", timeouts__delivery="3s", timeouts__telemetry="6s")
needs_alertmanager = pytest.mark.skipif(not find_program(), reason="needs prometheus-alertmanager")


def pods_where(test):
    """The nodes and names of the alert's pods that pass the test. The scheduler chooses their nodes."""

    def expected(outcome):
        (record,) = outcome.records("alert")
        chosen = [pod for pod in record["pods"] if test(pod["form"] == "busy", pod["node"])]
        assert chosen, record
        return {pod["node"] for pod in chosen}, {pod["pod"] for pod in chosen}

    return expected


def loaded_devices(outcome):
    whole, a_slice = sorted(outcome.records("load"), key=lambda trace: trace["device"])
    assert (whole["node"], a_slice["node"][:4]) == ("h100-1", "a100")
    return {whole["node"], a_slice["node"]}, {whole["device"], a_slice["device"]}


EVERY_POD = pods_where(lambda is_busy, node: True)
IDLE_PODS = pods_where(lambda is_busy, node: not is_busy)
BUSY_PODS = pods_where(lambda is_busy, node: is_busy)
IDLE_SLICES = pods_where(lambda is_busy, node: not is_busy and node.startswith("a100-"))
BUSY_H100 = pods_where(lambda is_busy, node: is_busy and node == "h100-1")

# Fault: the check, what its failure must say, and exactly the nodes and the objects that it names.
FAILURES = {
    "exporter-down": ("exported", r"no GPU series from 1 of 3 nodes", lambda _: ({"a100-2"}, set())),
    "no-pod-labels": (ALERT, r"the attribution link is broken", EVERY_POD),
    "rule-not-loaded": (ALERT, r"ruleSelector release=monitoring", lambda _: (set(), {"monitoring/gpu-rules"})),
    "rule-matches-nothing": (
        ALERT,
        r'reads DCGM\w+\{[^}]*namespace="research"[^}]*\}, which matches nothing',
        IDLE_PODS,
    ),
    "rule-blind-to-mig": (ALERT, r"GPUIdle is blind to MIG.*pods: NVIDIA-A100-SXM4-40GB MIG 1g.5gb", IDLE_SLICES),
    "rule-fires-on-busy": (ALERT, r"GPUIdle gives a false alarm", BUSY_PODS),
    "profiling-stuck": (ALERT, r"DCGM_FI_PROF_GR_ENGINE_ACTIVE reads idle for GPU-\S+, which is busy", BUSY_H100),
    "load-misreported": (
        "staged_load",
        r"GR_ENGINE_ACTIVE misreads the load on \S+, .* 4\d% at [89]\d%",
        loaded_devices,
    ),
    "alert-silenced": (ALERT, r"under the silence [-0-9a-f]{36} by on-call until \S+ noisy", IDLE_PODS),
    "alert-muted": (ALERT, r"GPUIdle is muted by the time interval maintenance", IDLE_PODS),
    "alert-unrouted": (ALERT, r"routed to Default, which has no integration", IDLE_PODS),
    "alert-undelivered": (ALERT, r"is routed, but no notification arrived", IDLE_PODS),
    "alert-never-resolves": (ALERT, r"still fires \d+s after the pod was deleted.*affects: gp-", IDLE_PODS),
}
CAUSES = {"alert-muted": "alert-silenced"}  # any other is named after its fault
PAST_PROMETHEUS = ("alert-silenced", "alert-muted", "alert-unrouted", "alert-undelivered")
TESTED = {*FAILURES, "label-dialects", "metrics-forbidden", "prometheus-lost", "rules-hidden", "second-alertmanager"}
OTHER_STACK = ("victoria-metrics", "name-patterns-refused", "legacy-metric-names", "rule-for-notebooks-only")
ODD_READINGS = ("slow-scrape", "slices-read-low")
TESTED |= {*OTHER_STACK, *ODD_READINGS}


@pytest.mark.caught
@pytest.mark.parametrize(
    "fault", [pytest.param(fault, marks=[needs_alertmanager] * (fault in PAST_PROMETHEUS)) for fault in FAILURES]
)
def test_monitoring_fault_names_its_link(fault, sandbox_with, tmp_path):
    check, says, expected = FAILURES[fault]
    outcome = sandbox_with(fault).run(tmp_path, "-k", check, *SOON).expect("failed")

    problems = outcome.collected("problems")
    assert {problem["cause"] for problem in problems} == {CAUSES.get(fault, fault)}, outcome.output
    assert outcome.says(says), outcome.output
    named = tuple({name for problem in problems for name in problem[key]} for key in ("nodes", "subjects"))
    assert named == expected(outcome), outcome.output
    assert outcome.results["leftovers"] == []


@pytest.mark.survived("label-dialects")
def test_other_label_dialects_pass_with_a_note_and_shape_the_rules(sandbox_with, tmp_path):
    sandbox = sandbox_with("label-dialects", platform="kubeflow")
    unlearned = gpuproof("rules", "--site", sandbox.site)
    outcome = sandbox.run(tmp_path / "out", "-k", f"{ALERT} or exported").expect("passed")
    printed = gpuproof("rules", "--site", sandbox.site).stdout

    assert "GPU series name a pod in the label pod." in outcome.collected("notes")
    assert (unlearned.returncode, "give --pod-label" in unlearned.stderr) == (10, True)
    assert "kind: PrometheusRule" in printed
    assert "release: monitoring" in printed
    assert "exported_pod" not in printed


@pytest.mark.skipif(not victoria_metrics.is_installed(), reason="needs victoria-metrics")
@pytest.mark.survived(*OTHER_STACK)
def test_the_idle_alert_passes_on_another_stack_once_our_pods_have_the_rules_labels(sandbox_with, tmp_path):
    sandbox = sandbox_with(*OTHER_STACK, platform="kubeflow")
    examined = gpuproof("doctor", "--site", sandbox.site)
    labelled = settings(monitoring__pod_labels={"notebook-name": "gpuproof"})
    outcome = sandbox.run(tmp_path, "-k", f"{ALERT} or exported", *labelled).expect("passed")

    assert (examined.returncode, "such labels in monitoring.pod_labels" in examined.stdout) == (10, True)
    assert "GPU series name a pod in the label pod_name." in outcome.collected("notes")
    assert "dcgm_gpu_utilization{pod_name" in gpuproof("rules", "--site", sandbox.site).stdout


@pytest.mark.survived(*ODD_READINGS)
def test_the_staged_load_allows_for_a_slow_scrape_and_a_slice_that_reads_low(sandbox_with, tmp_path):
    # Such a stage has one sample. On a busy machine a pod cannot keep to a heavy load in every single second.
    keys = settings(monitoring__load__percents=[15, 45])
    outcome = sandbox_with(*ODD_READINGS).run(tmp_path, "-k", "staged_load", *keys).expect("passed")

    notes = " ".join(outcome.collected("notes"))
    assert "since GPUs are scraped every 3s" in notes
    assert "MIG 3g.20gb, DCGM_FI_PROF_GR_ENGINE_ACTIVE reads 1/3 of the load" in notes


@pytest.mark.undecided("metrics-forbidden")
def test_forbidden_metrics_are_not_verified(sandbox_with, tmp_path):
    sandbox = sandbox_with("metrics-forbidden")
    outcome = sandbox.run(tmp_path, "-k", f"{ALERT} or telemetry", *SOON).expect("incomplete")

    assert [check["status"] for check in outcome.results["checks"]] == ["not verified"] * 3
    assert ["does not let us in: HTTP 403" in reason for reason in outcome.collected("reasons")] == [True] * 3
    assert (outcome.output.count("NOT VERIFIED tests/"), outcome.output.count("HTTP 403")) == (3, 1)
    assert outcome.records("launch") == []


@pytest.mark.undecided("rules-hidden", "prometheus-lost")
def test_what_prometheus_does_not_show_is_not_verified(sandbox_with, tmp_path):
    unasked = settings(monitoring__notify_receivers=False)
    sandbox = sandbox_with("rules-hidden", "prometheus-lost")
    hidden = sandbox.run(tmp_path / "hidden", "-k", f"{ALERT} or audit", *unasked).expect("incomplete")
    lost = sandbox.run(tmp_path / "lost", PODS).expect("incomplete")

    assert [check["status"] for check in hidden.results["checks"]] == ["not verified"] * 2
    assert hidden.output.count("-vmalert.proxyURL") == 2
    assert "set monitoring.notify_receivers" in hidden.output
    assert hidden.records("launch") == []
    assert re.search(r"critical alerts could not be read after the launch: Prometheus at \S+ .* HTTP 503", lost.output)
    assert [record["new_critical_alerts"] for record in lost.records("cluster")] == [None]


@needs_alertmanager
@pytest.mark.undecided("second-alertmanager")
def test_a_second_alertmanager_needs_consent_and_leaves_routing_not_verified(sandbox_with, tmp_path):
    unasked = settings(monitoring__notify_receivers=False)
    sandbox = sandbox_with("second-alertmanager")
    refused = sandbox.run(tmp_path / "refused", "-k", ALERT, *unasked).expect("incomplete")
    examined = gpuproof("doctor", "--site", sandbox.site, *unasked)
    allowed = sandbox.run(tmp_path / "allowed", "-k", ALERT, *SOON).expect("incomplete")

    for output in (refused.output, examined.stdout, allowed.output):
        assert "monitoring/main also sends alerts to the Alertmanagers in the Secret prometheus-main-" in output
    assert refused.records("launch") == []
    assert (examined.returncode, "allow that with monitoring.notify_receivers" in examined.stdout) == (10, True)
    assert "routed to Default, which has no integration" in allowed.output
