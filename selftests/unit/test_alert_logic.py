"""Reading a rule's PromQL, and an Alertmanager's routes."""

from types import SimpleNamespace

import pytest

from gpuproof.kube.kinds import PROMETHEUS, ROUTE
from gpuproof.monitoring.promql import gpu_selectors, look_back, scaled
from gpuproof.monitoring.routing import integrations, possible_receivers
from gpuproof.preflight.stacks import find_endpoints
from gpuproof.site.monitoring import Endpoint

RECORDED = [
    {"type": "recording", "name": "gpu:peak", "query": "max_over_time(DCGM_A[10m])", "interval": 60},
    {"type": "recording", "name": "gpu:loop", "query": "gpu:loop offset 1m", "interval": 60},
]


@pytest.mark.parametrize(
    ("query", "seconds"),
    [
        ("x < 1", 0),
        ("max_over_time(x[1h]) and x offset 1h", 3600),
        ("max_over_time(x[30m] offset 30m)", 3600),
        ("max_over_time(rate(x[5m])[1h:1m]) or y[10m]", 3900),
        ("x{a='[9h]', b=\"} offset 9h\"} # [9h]\n or y[1m]", 60),
        ("gpu:peak[1h:]", 3600 + 660),
        ("gpu:loop", 120),
    ],
)
def test_how_far_a_query_looks_back(query, seconds):
    assert look_back(query, RECORDED) == seconds


@pytest.mark.parametrize(
    ("query", "selectors"),
    [
        ('avg by (DCGM_FI_DRIVER_VERSION) (DCGM_B{pod=~"a}|DCGM_C"}[5m])', ['DCGM_B{pod=~"a}|DCGM_C"}']),
        ("gpu:peak or DCGM_B", ["DCGM_A", "DCGM_B"]),
        ('DCGM_B or {__name__=~"DCGM_.*"}', None),
        ("DCGM_B or recorded:elsewhere", None),
        ("nvidia_smi_utilization < 1", None),
    ],
)
def test_a_rule_is_called_blind_only_when_all_that_it_reads_is_known(query, selectors):
    assert gpu_selectors(query, RECORDED) == selectors


def test_shortening_leaves_strings_alone():
    assert scaled('f(x{a="[1h]"}[1h:1m] offset 30m) < 5', 1 / 120) == 'f(x{a="[1h]"}[30s:1s] offset 15s) < 5'


ROUTES = {
    "receiver": "default",
    "routes": [
        {"matchers": ['alertname="Watchdog"'], "receiver": "watchdog"},
        {"match": {"severity": "critical"}, "receiver": "pager", "continue": True},
        {"match_re": {"namespace": "course-.*"}, "receiver": "teachers"},
        {"matchers": ['severity=~"warning|critical"', "alertname!=Quiet"], "receiver": "mail"},
    ],
}


@pytest.mark.parametrize(
    ("labels", "receivers"),
    [
        ({"alertname": "Watchdog"}, {"watchdog"}),
        ({"alertname": "Idle", "severity": "warning"}, {"teachers", "mail"}),
        ({"alertname": "Idle", "severity": "critical", "namespace": "a"}, {"pager", "mail"}),
        ({"alertname": "Quiet", "severity": "warning", "namespace": "a"}, {"default"}),
        ({"alertname": "Idle"}, {"pager", "teachers", "mail", "default"}),
    ],
)
def test_every_receiver_that_an_alert_could_reach_is_listed(labels, receivers):
    assert possible_receivers(ROUTES, labels) == receivers


def test_a_receiver_without_an_integration_is_told_apart():
    receivers = [
        {"name": "null"},
        {"name": "empty", "slack_configs": []},
        {"name": "a", "email_configs": [{"to": "b"}]},
    ]

    assert integrations({"receivers": receivers}) == {"null": [], "empty": [], "a": ["email"]}


def test_init_finds_kube_prometheus_stack():
    target = {"namespace": "obs", "name": "stack-alertmanager", "port": "http-web", "pathPrefix": "/"}
    server = {"metadata": {"namespace": "obs"}, "spec": {"routePrefix": "/", "alerting": {"alertmanagers": [target]}}}
    found = find_endpoints(SimpleNamespace(items=lambda kind, *_: {PROMETHEUS: [server], ROUTE: []}[kind]), None)

    assert [Endpoint(**each).service for each in found.values()] == [
        "obs/prometheus-operated:9090",
        "obs/stack-alertmanager:http-web",
    ]
