"""Broken links of the idle alert that no fault of the sandbox gives."""

from unittest.mock import Mock

import pytest

from gpuproof.cluster import Cluster
from gpuproof.monitoring.alert_pods import BUSY, HOLDS, AlertPod
from gpuproof.monitoring.idle_alert import IdleAlert
from gpuproof.monitoring.rules import AlertRule
from selftests.unit.fake_api import FakeClock
from selftests.unit.fake_cluster import only_problem
from selftests.unit.monitoring_stack import Stack, alerting


@pytest.fixture
def stack(monkeypatch):
    return Stack(monkeypatch)


@pytest.fixture
def alert(stack):
    cluster = Cluster(stack.site(idle_alert="Idle"), stack)
    cluster.journal.clock = FakeClock()
    return IdleAlert(cluster, AlertRule.of(cluster.site, stack))


def pod(form):
    return AlertPod(form, Mock(), Mock(pod_name="ours", node="gpu-1"))


def test_a_rule_that_prometheus_cannot_evaluate(stack, alert):
    error = "found duplicate series for the match group on the right hand-side of the operation"
    stack.load(alerting(health="err", lastError=error))
    problem = only_problem(alert.assert_loaded)

    assert (problem.cause, problem.words) == ("rule-unhealthy", error)


def test_a_busy_pod_whose_activity_is_only_a_sentinel(stack, alert):
    stack.series = {
        "count by (pod)": [{"metric": {"pod": "ours"}}],
        'pod="ours"': [{"metric": {"__name__": "DCGM_FI_DEV_GPU_UTIL"}, "values": [[1, "2147483632"]]}],
    }
    problem = only_problem(alert.assert_measured, [], [pod(BUSY)])

    assert (problem.cause, problem.nodes) == ("no-activity-metric", ["gpu-1"])


def test_an_alert_that_never_reaches_alertmanager(stack, alert):
    stack.pages["alertmanager/api/v2/alerts"] = []
    problem = only_problem(alert.assert_reaches_a_receiver, [pod(HOLDS)])

    assert (problem.cause, problem.subjects) == ("alert-not-received", ["ours"])
