"""The idle alert on a healthy sandbox: delivery, consent, quick mode, and rules that are loaded but wrong."""

import json
from contextlib import contextmanager

import yaml

from gpuproof.core.web import Web
from gpuproof.kube.kinds import name_of
from gpuproof.sandbox.api import manifest, path_of
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.site import load_site
from selftests.cluster.test_monitoring_faults import needs_alertmanager
from selftests.harness import eventually, gpuproof, settings

ALERT = "tests/functional/test_idle_alert.py"
FEW = settings(limits__exclude_nodes=["mixed-1", "dra-1", "dra-2", "timesliced-1", "mps-1"])


@contextmanager
def installed(sandbox, rule, alert):
    def is_loaded():
        examined = gpuproof("doctor", "--site", sandbox.site, *settings(monitoring__idle_alert=alert))
        return f"{alert} would be made to fire" in examined.stdout

    sandbox.create(rule)
    try:
        eventually(is_loaded)
        yield settings(monitoring__idle_alert=alert)
    finally:
        sandbox.client.call("DELETE", path_of(rule))


def rule_object(name, rule):
    spec, labels = {"groups": [{"name": name, "rules": [rule]}]}, {"labels": {"release": "monitoring"}}
    return manifest("monitoring.coreos.com/v1", "PrometheusRule", name, "monitoring", metadata=labels, spec=spec)


def notifications(sandbox):
    log = Web(None, 5).get(load_site(sandbox.site).monitoring.delivery_log.url).body
    return [alert for line in log.splitlines() for alert in json.loads(line)["alerts"]]


@needs_alertmanager
def test_the_notification_arrives_for_a_whole_gpu_and_for_a_slice(healthy, tmp_path):
    outcome = healthy.run(tmp_path, ALERT, *FEW).expect("passed")

    (record,) = outcome.records("alert")
    idle = {pod["pod"]: pod for pod in record["pods"] if pod["form"] != "busy"}
    heard = {alert["labels"]["exported_pod"]: alert["labels"] for alert in notifications(healthy)}
    assert {heard[pod].get("GPU_I_PROFILE") for pod in idle} == {"1g.5gb", None}
    assert len({pod["form"] for pod in idle.values()}) == 3
    assert all({"firing", "delivered", "resolved"} <= pod["seconds_until"].keys() for pod in idle.values())
    assert "delivery was seen" in (tmp_path / "report.html").read_text()


@needs_alertmanager
def test_nobody_is_notified_without_consent(healthy, tmp_path):
    unasked = settings(monitoring__notify_receivers=False)
    outcome = healthy.run(tmp_path / "known", ALERT, *unasked).expect("incomplete")
    blind = healthy.run(tmp_path / "unknown", ALERT, *unasked, *settings(monitoring__alertmanager=None))
    examined = gpuproof("doctor", "--site", healthy.site, *unasked)

    assert "would notify gpu-admins (webhook)" in outcome.output
    assert "might notify someone" in blind.expect("incomplete").output
    assert outcome.records("launch") == blind.records("launch") == []
    assert (examined.returncode, "it could notify gpu-admins (webhook)" in examined.stdout) == (10, True)


@needs_alertmanager
def test_consent_covers_a_rule_on_another_metric(healthy, tmp_path):
    expression = 'DCGM_FI_PROF_SM_ACTIVE{exported_pod!=""} < 0.01'
    quiet = {"alert": "Quiet", "expr": expression, "labels": {"severity": "warning"}}
    with installed(healthy, rule_object("quiet", quiet), "Quiet"):
        outcome = healthy.run(tmp_path, "-k", "audit", *settings(monitoring__notify_receivers=False))

    assert "firing GPUIdle, Quiet would notify gpu-admins (webhook)" in outcome.expect("incomplete").output
    assert outcome.records("launch") == []


@needs_alertmanager
def test_quick_mode_shortens_our_own_rules_and_spares_other_pods(healthy, tmp_path):
    rule = yaml.safe_load(gpuproof("rules", "--site", healthy.site, "--pod-label", "exported_pod").stdout)
    for each in rule["spec"]["groups"][0]["rules"]:
        each["alert"] = f"Hourly{each['alert']}"
    tenant = waiting_pod("thesis", "research", gpus=1, nodeName="a100-1")
    quick = settings(monitoring__quick={"enabled": True, "window": "1m"}, monitoring__delivery_log=None)
    healthy.create(tenant)
    try:
        with installed(healthy, rule, "HourlyGPUIdle") as chosen:
            outcome = healthy.run(tmp_path, ALERT, *FEW, *chosen, *quick).expect("passed")
    finally:
        healthy.client.call("DELETE", path_of(tenant))

    assert "only routing was seen, not delivery; this proves only the pipeline" in outcome.output
    copied = [alert["labels"] for alert in notifications(healthy) if "gpuproof_run" in alert["labels"]]
    assert {labels["exported_namespace"] for labels in copied} == {"gpuproof"}
    assert [name_of(rule) for rule in healthy.items("/apis/monitoring.coreos.com/v1/prometheusrules")] == ["gpu-rules"]


def test_a_rule_that_can_never_hold_fails_at_its_deadline(healthy, tmp_path):
    rule = rule_object("wrong", {"alert": "Wrong", "expr": "DCGM_FI_PROF_GR_ENGINE_ACTIVE == 0"})
    with installed(healthy, rule, "Wrong") as chosen:
        outcome = healthy.run(tmp_path, ALERT, *FEW, *chosen, *settings(timeouts__alert_margin="2s")).expect("failed")

    (problem,) = outcome.collected("problems")
    assert (problem["cause"], problem["words"]) == ("alert-never-fires", "DCGM_FI_PROF_GR_ENGINE_ACTIVE == 0")
    assert "did not fire for 4s" in problem["summary"]
