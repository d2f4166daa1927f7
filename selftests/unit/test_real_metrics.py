"""The queries of telemetry, the idle alert and the audit, each against the real Prometheus and VictoriaMetrics."""

import time
from contextlib import ExitStack
from unittest.mock import Mock

import pytest
import yaml

from gpuproof.audit.review import Reviewer
from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.monitoring.alert_pods import BUSY, HOLDS, AlertPod
from gpuproof.monitoring.idle_alert import IdleAlert
from gpuproof.monitoring.period import Period
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.spelling import learn_spelling
from gpuproof.monitoring.suggested_rules import rules_text
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.preflight import idle_rule, monitoring
from gpuproof.site import load_site
from selftests.cluster.test_audit import EXPECTED
from selftests.harness import eventually
from selftests.unit import made_up_series as made_up
from selftests.unit.fake_api import FakeClock, gpu_node, gpu_pod
from selftests.unit.fake_cluster import only_problem
from selftests.unit.made_up_series import DAY, ENGINE, MEMORY, UTIL
from selftests.unit.metric_servers import Front, needs, prometheus, serving, victoria_metrics

SERVERS = {"prometheus": prometheus, "victoria-metrics": victoria_metrics}
on_victoria_metrics = pytest.mark.parametrize(
    "front", [pytest.param("victoria-metrics", marks=needs("victoria-metrics"))], indirect=True
)


@pytest.fixture(scope="module")
def now():
    return round(time.time())


@pytest.fixture(scope="module")
def url_of(now, tmp_path_factory):
    lines, urls = made_up.everything(now), {}
    with ExitStack() as running:

        def url_of(name):
            if name not in urls:
                urls[name] = running.enter_context(SERVERS[name](tmp_path_factory.mktemp(name), lines, now))
            return urls[name]

        yield url_of


@pytest.fixture(params=[pytest.param(name, marks=needs(name)) for name in SERVERS])
def front(request, url_of, monkeypatch):
    return Front(monkeypatch, url_of(request.param))


@pytest.fixture
def connect(api, front):
    def connect(*overrides):
        keys = [f"monitoring.prometheus.url={front.url}", "monitoring.idle_alert=Idle", "limits.requests_per_second=0"]
        cluster = Cluster.connect(load_site(api.site_file, [*keys, *overrides]))
        cluster.journal.clock = FakeClock()
        return cluster

    sliced = {"nvidia.com/gpu.product": "A100-MIG-1g.5gb", "nvidia.com/mig.strategy": "single"}
    api.put("nodes", gpu_node("whole-1", 4), gpu_node("sliced-1", 7, sliced))
    return connect


def pod(name, node=None):
    node = node or made_up.RUNNING[name][0]
    cohort = Mock(kind_of=lambda _: Mock(is_slice=node != "whole-1", hardware=node))
    return AlertPod(BUSY if "busy" in name else HOLDS, cohort, Mock(pod_name=name, node=node, namespace="gpuproof"))


def idle_alert(cluster):
    return IdleAlert(cluster, AlertRule.of(cluster.site, cluster.client))


@on_victoria_metrics
def test_the_clock_is_right_though_answers_are_for_half_a_minute_ago(connect):
    server, before = Telemetry.of(connect()).prometheus, time.time()
    clock, newest = server.now(), server.newest()

    assert before - 1 <= clock <= time.time()
    assert before - 1 <= newest + 30 <= time.time()


@pytest.mark.parametrize("ignores_case", [False, True])
def test_telemetry_is_read(connect, front, api, ignores_case):
    front.ignores_case = ignores_case
    api.put("nodes", gpu_node("silent-1", 1), gpu_node("old-1", 0), gpu_node("old-2", 0))
    cluster = connect()
    telemetry = Telemetry.of(cluster)
    problem = only_problem(telemetry.assert_exported, cluster.read_fleet())
    samples = telemetry.percents("exported_pod", "busy-whole", 100)

    assert (problem.cause, problem.nodes) == ("exporter-down", ["silent-1"])
    assert telemetry.attribution(["idle-slice", "idle", "absent"]) == {"idle-slice": "exported_pod"}
    assert telemetry.attribution([f"idle-{n}" for n in (*range(500), "whole")]) == {"idle-whole": "exported_pod"}
    assert max(map(len, front.asked)) < 2000
    assert {metric: {percent for _, percent in each} for metric, each in samples.items()} == {UTIL: {90}, ENGINE: {90}}
    assert len(samples[UTIL]) in (3, 4)
    assert time.time() - samples[UTIL][-1][0] < 100
    assert telemetry.scrape_interval() == made_up.SCRAPE


def test_old_names_are_read_as_the_new_ones_and_the_true_fault_shows(connect, api):
    api.put("nodes", gpu_node("old-1", 2), gpu_node("old-2", 2))
    cluster = connect()
    Telemetry.of(cluster).assert_exported(cluster.read_fleet())
    idle_alert(cluster).assert_measured([], [pod("busy-old", "old-2")])
    problem = only_problem(idle_alert(cluster).assert_measured, [pod("ours", "old-1")], [])

    assert cluster.journal.notes == ["GPU series name a pod in the label pod_name."]
    assert (problem.cause, problem.nodes) == ("no-pod-labels", ["old-1"])


def test_doctor_foresees_series_that_name_no_pod(connect, api):
    def hold_a_gpu(name):
        holder = gpu_pod(name, 1, "whole-1")
        holder["status"] |= {"phase": "Running", "startTime": "2020-01-01T00:00:00Z"}
        api.put("pods", holder)
        return list(monitoring.metrics(connect("monitoring.notify_receivers=true")))

    exported, unnamed = hold_a_gpu("unnamed")
    assert exported == ("ok", "every GPU node has series, scraped every 30s")
    assert (unnamed.state, "[no-pod-labels]" in unnamed.text) == ("would fail", True)
    assert hold_a_gpu("student-0") == [exported]


def of_the_pod(selector):
    return f'on (exported_pod) label_replace({selector}, "exported_pod", "$1", "pod", "(.+)")'


HELD = '{exported_pod!=""}'
QUIET = f"max_over_time({ENGINE}{HELD}[1h]) < 0.01"
NOTEBOOKS = 'kube_pod_labels{label_notebook_name!=""}'
COURSES = 'label_replace(kube_namespace_labels{label_kind="course"}, "exported_namespace", "$1", "namespace", "(.*)")'
FIRES, BLIND, NOTHING = "it fires", "[rule-blind-to-mig]", "[rule-matches-nothing]"
# A rule, and what both the check and doctor must say of it for an idle whole GPU and an idle slice.
RULES = {
    "ours": (yaml.safe_load(rules_text("file", "exported_pod", "", {}))["groups"][0]["rules"][0]["expr"], FIRES),
    "either metric": (f"{UTIL}{HELD} < 1 or {QUIET}", FIRES),
    "and memory": (f"{QUIET} and {MEMORY} > 0", FIRES),
    "running pods": (f"{QUIET} and " + of_the_pod('kube_pod_status_phase{phase="Running"}'), FIRES),
    "all but notebooks": (f"{QUIET} unless {of_the_pod(NOTEBOOKS)}", FIRES),
    "the exporter's namespace": (f'{ENGINE}{{namespace="gpu-operator"}} < 0.01', FIRES),
    "utilization and memory": (f"max_over_time({UTIL}{HELD}[1h]) < 1 and {MEMORY} > 0", BLIND, f"no slice has {UTIL}"),
    "memory and utilization": (f"{MEMORY} > 0 and on (UUID) {UTIL} < 1", BLIND, f"no slice has {UTIL}"),
    "a product": (f"{UTIL} * on (exported_pod) group_left {MEMORY} < 1", BLIND, f"no slice has {UTIL}"),
    "another job": (f'{ENGINE}{{job="gpus"}} < 0.01', NOTHING, 'job="gpus"'),
    "a metric that is off": (f"{QUIET} and DCGM_FI_PROF_DRAM_ACTIVE < 0.01", NOTHING, "DCGM_FI_PROF_DRAM_ACTIVE"),
    "notebooks": (f"{QUIET} and {of_the_pod(NOTEBOOKS)}", f"needs {NOTEBOOKS}", "monitoring.pod_labels"),
    "a namespace": (f'{ENGINE}{{exported_namespace=~"course.*"}} < 0.01', "course.*", "the site key namespace"),
    "labelled namespaces": (f"{QUIET} and on (exported_namespace) {COURSES}", "label_kind", "the site key namespace"),
    "pods by name": (f'{ENGINE}{{exported_pod=~"jupyter-.*"}} < 0.01', "jupyter-.*", "name a wider rule"),
}


def verdict_on(cluster, *names):
    alert, idle = idle_alert(cluster), list(map(pod, names))
    try:
        alert.assert_measured(idle, [pod("busy-whole")])
        alert.assert_fires_for(idle)
    except CheckFailed as failure:
        return "would fail", "\n".join(map(str, failure.problems))
    except NotVerified as reason:
        return "missing", str(reason)
    return "ok", FIRES


@pytest.mark.parametrize("name", RULES)
def test_a_rule_that_leaves_our_pods_out_is_explained_by_the_check_and_by_doctor(name, connect, front):
    front.rule, *words = RULES[name]
    cluster = connect()
    state, text = verdict_on(cluster, "idle-whole", "idle-slice")
    (foreseen,) = list(idle_rule.selection(cluster)) or [("ok", FIRES)]
    fires_for = {alert["labels"].get("exported_pod") for alert in front.firing()}

    assert state == foreseen[0] == {FIRES: "ok", BLIND: "would fail", NOTHING: "would fail"}.get(words[0], "missing")
    assert all(each in text and each in foreseen[1] for each in words), (text, foreseen)
    assert (fires_for >= {"idle-whole", "idle-slice"}) == (state == "ok")
    assert cluster.journal.clock.now <= cluster.site.timeouts.telemetry, "it waited for the rule"


def test_pods_with_the_labels_that_a_rule_selects_fire_it(connect, front):
    front.rule = RULES["notebooks"][0]
    cluster = connect("monitoring.pod_labels={notebook-name: gpuproof}")

    assert verdict_on(cluster, "idle-labelled") == ("ok", FIRES)
    assert list(idle_rule.selection(cluster)) == []


def test_a_rule_that_exempts_our_pods_is_not_called_broken(connect, front):
    front.rule = RULES["all but notebooks"][0]
    state, text = verdict_on(connect(), "idle-labelled")

    assert (state, f"it exempts {NOTEBOOKS}" in text) == ("missing", True)


def test_a_rule_that_selects_our_pods_and_stays_quiet_fails_at_its_deadline(connect, front):
    front.rule = f"{ENGINE}{HELD} < 0 and {MEMORY} > 0"

    assert "[alert-never-fires]" in verdict_on(connect("timeouts.alert_margin=1s"), "idle-whole")[1]


@on_victoria_metrics
def test_vmalert_fires_our_rules_for_exactly_the_idle_pods(connect, front, tmp_path):
    (tmp_path / "rules.yaml").write_text(rules_text("file", "exported_pod", "", {}))
    (tmp_path / "nobody.yaml").write_text("static_configs: []")
    flags = ["-rule=rules.yaml", f"-datasource.url={front.url}", "-notifier.config=nobody.yaml"]
    with pytest.raises(NotVerified, match=r"-vmalert\.proxyURL"):
        idle_alert(connect()).assert_loaded()

    with serving(tmp_path, "vmalert", "-httpListenAddr", "-evaluationInterval=1s", *flags) as url:
        cluster = connect(f"monitoring.rules.url={url}", "monitoring.idle_alert=GPUIdle")
        rule = AlertRule.of(cluster.site, cluster.client)
        eventually(rule.states)
        rule.assert_loaded()

        assert verdict_on(cluster, "idle-whole", "idle-slice") == ("ok", FIRES)
        assert rule.states().keys() & made_up.RUNNING.keys() == {"idle-whole", "idle-slice", "idle-labelled"}
        assert rule.deadline() == 3600 + 2 + cluster.site.timeouts.alert_margin


@pytest.fixture
def audit(connect, api, now):
    def audit(ended_ago, *names):
        api.put("nodes", *(node.objects(0)[0] for node in made_up.world().nodes))
        cluster = connect()
        reviewer = Reviewer(cluster.site, cluster.client, 7 * DAY)
        reviewer.now = now - ended_ago
        review = reviewer.review(list(names))
        assert review.missing == {}
        return {section.name: section for section in review.sections}

    return audit


def hours(sections):
    return {(name, each.user): each.hours for name, section in sections.items() for each in section.findings}


def test_the_audit_reads_a_week_through_a_router_that_ends_long_queries(audit, front):
    names = EXPECTED.keys() - {"longest-queued"}  # that one reads only the API server
    expected = {(name, user): each for name in names for user, each in EXPECTED[name].items()}
    by_day = hours(audit(made_up.WASTEFUL_WEEK, *names))
    front.longest_window = DAY / 2
    halved = hours(audit(made_up.WASTEFUL_WEEK, "low-efficiency", "idle-gpu"))

    assert by_day == pytest.approx(expected, rel=0.05)
    assert halved == pytest.approx({key: by_day[key] for key in halved})
    assert len(halved) == 4
    assert len(front.timed_out) == len(set(front.timed_out)) == 2


def test_steps_are_counted_once_however_a_period_is_cut(connect, front, now):
    server, front.longest_window = Telemetry.of(connect()).prometheus, 900
    end = now - now % 60 - 60  # on a step, where Prometheus 2 has both ends of a window

    assert Period(server, 3600, end, 60).over_steps("count", f"count({UTIL})") == [({}, 60)]


def test_a_server_that_ends_even_the_shortest_query_is_given_up(audit, front):
    front.longest_window = 1

    with pytest.raises(NotVerified, match=r"HTTP 504.* even for 600s of data.*the Service's address"):
        audit(made_up.WASTEFUL_WEEK, "idle-gpu")
    assert len(front.asked) < 10


def test_the_audit_reads_old_names_and_doubts_a_slice_of_unknown_scale(audit):
    sections = audit(made_up.LEGACY_WEEK, "idle-gpu", "low-efficiency", "fits-mig")

    assert hours(sections) == pytest.approx(
        {
            ("idle-gpu", "idle"): 12,
            ("fits-mig", "light"): 50 * 5 / 7,
            ("low-efficiency", "light"): 50 * 0.88,
            ("low-efficiency", "surely-light"): 140 * 3 / 7 * (1 - 3 * 0.05),
            ("low-efficiency", "known-scale"): 140 * 2 / 7 * 0.8,
        },
        rel=0.03,
    )
    assert sections["low-efficiency"].cannot_tell == {
        "Pod maybe-busy/train": "it reads 23%, but a 3g.20gb slice may read as little as 33% when it is always busy"
    }


@pytest.mark.parametrize("ignores_case", [False, True])
def test_the_audit_finds_the_pods_that_idle_now(connect, front, ignores_case):
    front.ignores_case = ignores_case
    cluster = connect("audit.excluded_namespaces=[]", "audit.least_run_time=1m", "audit.idle_gpu.least_hours=0")
    (section,) = Reviewer(cluster.site, cluster.client, 7200).review(["idle-gpu"]).sections

    assert {each.subject: each.evidence.split(" on ")[0] for each in section.findings} == {
        "Pod gpuproof/idle-whole": "1 of 1 GPU",
        "Pod gpuproof/idle-labelled": "1 of 1 GPU",
        "Pod gpuproof/idle-slice": "1 of 1 1g.5gb",
    }


def test_printed_rules_use_the_names_that_the_cluster_has(connect, now):
    cluster, then = connect(), now - made_up.LEGACY_WEEK
    server = Prometheus.of(cluster.site, cluster.client)
    spelling = learn_spelling(Period(server, DAY, then))
    idle = yaml.safe_load(rules_text("file", spelling.pod, "", {}, spelling.names))["groups"][0]["rules"][0]["expr"]
    # The made-up weeks have a sample only every four minutes, which VictoriaMetrics must find in steps of one.
    assert [each["metric"]["pod_namespace"] for each in server.query(idle, then - 600)] == ["idle"]
