"""Reading a rule's PromQL, and an Alertmanager's routes."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from gpuproof.core.outcome import NotVerified
from gpuproof.kube.kinds import PROMETHEUS
from gpuproof.monitoring.idle_rules import fired_by_idle_pods
from gpuproof.monitoring.joins import terms_against
from gpuproof.monitoring.promql import look_back, reads_recordings, scaled
from gpuproof.monitoring.routing import integrations, possible_receivers
from gpuproof.monitoring.suggested_rules import rules_text
from gpuproof.preflight.stacks import find_endpoints
from gpuproof.site.monitoring import Endpoint
from selftests.unit.monitoring_stack import alerting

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
        ("max_over_time(rate(x[5m])[1h:1m]) or rate(y[10m])", 3900),
        ("x{a='[9h]', b=\"} offset 9h\"} # [9h]\n or rate(y[1m])", 60),
        ("gpu:peak[1h:]", 3600 + 660),
        ("gpu:loop", 120),
        ('{"gpu:peak"} < 1', 660),
        ("max_over_time(x[300] offset -1m)", 300),
        ("x @ 1e18", 0),
        ("topk(scalar(x offset 2h), y)", 7200),
    ],
)
def test_how_far_a_query_looks_back(query, seconds):
    assert look_back(query, RECORDED) == seconds


def lacking(query, rules, absent="DCGM_[AB]"):
    """The selectors that keep the query from firing, for a pod that has none of the absent metrics."""
    terms = terms_against([query], rules, lambda term: bool(re.fullmatch(absent, term.selector.name)))
    return [term.selector.text for term in terms]


@pytest.mark.parametrize(
    ("query", "selectors"),
    [
        ('avg by (DCGM_FI_DRIVER_VERSION) (rate(DCGM_B{pod=~"a}|DCGM_C"}[5m]))', ['DCGM_B{pod=~"a}|DCGM_C"}']),
        (r'DCGM_B{a=~"\\d\"", "b.c"!=""} offset 1h', [r'DCGM_B{a=~"\\d\"","b.c"!=""}']),
        ('DCGM_B{a="1" or b!~"2"}', ['DCGM_B{a="1" or b!~"2"}']),
        ("gpu:peak or DCGM_B", ["DCGM_A", "DCGM_B"]),
        ("DCGM_C < 1 and quantile_over_time(0.9, DCGM_B[1h]) < 1", ["DCGM_B"]),
        ("DCGM_C / ignoring (source) gpu:peak", ["DCGM_A"]),
        ("(DCGM_C and DCGM_A) or (DCGM_B unless DCGM_C)", ["DCGM_A", "DCGM_B"]),
        ("DCGM_B or DCGM_C", []),
        ("DCGM_C unless DCGM_B > 0", []),
        ("DCGM_C and on () DCGM_B", []),
        ("DCGM_C and on (modelName) DCGM_B", []),
        ("DCGM_C < scalar(avg(DCGM_B))", []),
        ("DCGM_C and on (pod) absent(DCGM_B)", []),
        ('DCGM_C and on (pod) label_replace(DCGM_B, "pod", "$1", "pod", "(.*)-0")', []),
        ("DCGM_B < 1\nDCGM_C default 0", []),
        ('DCGM_B or {__name__=~"DCGM_.*"}', []),
        ("DCGM_B or recorded:elsewhere", []),
        ("nvidia_smi_utilization < 1", []),
    ],
)
def test_a_rule_is_called_blind_only_when_it_surely_needs_what_a_pod_lacks(query, selectors):
    assert lacking(query, RECORDED) == selectors


SHORTENED = {
    'max_over_time(x{a="[1h]"}[1h:1m] offset 30m) < 5': 'max_over_time(x{a="[1h]"}[30s:1s] offset 15s) < 5',
    r'max_over_time(x{a=~"\\d\""}[1h:]) # [1h]': r'max_over_time(x{a=~"\\d\""}[30s:]) # [1h]',
    "rate(x[1h30m] OFFSET -2m)": "rate(x[45s] OFFSET -1s)",
}


@pytest.mark.parametrize(("query", "copy"), SHORTENED.items())
def test_shortening_changes_only_durations(query, copy):
    assert scaled(query, 1 / 120) == copy


def test_a_duration_that_would_stay_long_is_refused():
    with pytest.raises(NotVerified, match="only durations that have a unit"):
        scaled("max_over_time(x[3600])", 1 / 120)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus")
def test_prometheus_accepts_shortened_copies(tmp_path):
    files = [yaml.safe_load(rules_text("file", label, "", {})) for label in ("pod", "exported_pod")]
    queries = [*SHORTENED, *(rule["expr"] for file in files for rule in file["groups"][0]["rules"])]
    rules = [{"alert": f"Copy{number}", "expr": scaled(query, 1 / 120)} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "copies", "rules": rules}]}))
    done = subprocess.run(["promtool", "check", "rules", "rules.yaml"], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "13 rules found" in done.stdout


@pytest.mark.parametrize(
    "form",
    [
        "(X default 0) < 1 and X offset 1h",
        "WITH (a = X) a < 1",
        "xrate(X[5m]) == 0",
        "rate(X[5m * 2]) == 0",
        "X offset 3000000y",
        "X{a='\ud800'}",
        "(" * 30_000 + "X" + ")" * 30_000,
        " or ".join(["X"] * 5000),
    ],
    ids=lambda form: ascii(form[:24]),
)
def test_a_rule_that_cannot_be_parsed_fails_closed_if_it_may_read_gpus(form):
    direct, recorded, unrelated = (form.replace("X", name) for name in ("DCGM_B", "cluster:work", "node_load1"))
    loaded = [
        alerting(direct, "Direct"),
        alerting(recorded, "Recorded"),
        alerting("odd:work < 1", "Indirect"),
        alerting(unrelated, "Unrelated"),
        alerting(direct, "Late", wait=601),
        {"type": "recording", "name": "cluster:work", "query": "avg(DCGM_A)", "interval": 60},
        {"type": "recording", "name": "odd:work", "query": direct, "interval": 60},
    ]

    assert [rule["name"] for rule in fired_by_idle_pods(loaded, 600, None)] == ["Direct", "Recorded", "Indirect"]
    assert lacking(direct, loaded) == lacking("odd:work or DCGM_B", loaded) == []
    assert (reads_recordings(direct, loaded), reads_recordings(recorded, loaded)) == (False, True)
    for query in (direct, "odd:work < 1"):
        with pytest.raises(NotVerified, match="cannot parse"):
            look_back(query, loaded)
    with pytest.raises(NotVerified, match="cannot parse"):
        scaled(direct, 0.1)


@pytest.mark.parametrize("query", [" or ".join(["DCGM_A"] * 151), "(" * 150 + "DCGM_A" + ")" * 150], ids=["or", "("])
def test_the_deepest_rules_that_are_parsed_are_read(query):
    assert look_back(query, []) == 0
    assert len(fired_by_idle_pods([alerting(query)], 0, None)) == 1
    assert lacking(query, []) == ["DCGM_A"]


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
    client = SimpleNamespace(items=lambda kind, *_: {PROMETHEUS: [server]}[kind], get=lambda *_: None)
    found = find_endpoints(client, None)

    assert [Endpoint(**each).service for each in found.values()] == [
        "obs/prometheus-operated:9090",
        "obs/stack-alertmanager:http-web",
    ]
