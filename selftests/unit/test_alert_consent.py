"""Which rules idle pods could fire, whom those could notify, and what happens where either cannot be seen."""

import itertools

import pytest
import yaml

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotVerified, RulesUnknown
from gpuproof.monitoring.consent import require_consent
from gpuproof.monitoring.idle_rules import fired_by_idle_pods, soonest_firing
from gpuproof.monitoring.promql import seconds_in
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.suggested_rules import rules_text
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.preflight import monitoring
from gpuproof.site.audit import Audit
from selftests.unit.monitoring_stack import IDLE, Stack, alerting, answer

RECORDED = [
    {"type": "recording", "name": "cluster:work", "query": "avg(DCGM_FI_PROF_SM_ACTIVE)"},
    {"type": "recording", "name": "gpu:heat", "query": "max(DCGM_FI_DEV_GPU_TEMP)"},
]
REPLICAS = ("10.0.0.1", "10.0.0.2")


@pytest.fixture
def stack(monkeypatch):
    return Stack(monkeypatch)


def objection(stack, seconds=600, also=(), **keys):
    try:
        require_consent(stack.site(**keys), stack, seconds, also)
    except NotVerified as reason:
        return reason
    return None


@pytest.mark.parametrize(
    "query",
    [
        "DCGM_FI_PROF_SM_ACTIVE < 0.01",
        "max_over_time(DCGM_FI_PROF_PIPE_TENSOR_ACTIVE[5m]) == 0",
        "DCGM_FI_DEV_POWER_USAGE < 70",
        "DCGM_FI_DEV_FB_USED < 100",
        "DCGM_FI_DEV_SM_CLOCK < 300",
        "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS > 0",
        "dcgm_fi_prof_gr_engine_active < 0.01",
        '{__name__=~"DCGM_FI_(DEV_GPU_UTIL|PROF_.*)"} < 1',
        'up == 0 or {__name__="DCGM_FI_DEV_GPU_UTIL"} < 1',
        f"{IDLE} and on (pod) recorded:elsewhere",
        "cluster:work < 0.01",
        "gpu:hourly:raw == 0",
        "nvidia_smi_utilization_gpu_ratio < 0.01",
        'count(ALERTS{alertname="GPUIdle"}) > 2',
        'quiet_pods and on (pod) kube_pod_container_resource_requests{resource="nvidia_com_gpu"}',
    ],
)
def test_a_rule_that_idleness_could_fire_needs_consent(stack, query):
    stack.load(alerting(query, "Quiet"), *RECORDED)

    assert str(objection(stack)) == (
        "firing Quiet would notify mail (email); set monitoring.notify_receivers to true to allow that"
    )


@pytest.mark.parametrize(
    "query",
    [
        "max by (gpu, GPU_I_ID, DCGM_FI_DRIVER_VERSION) (DCGM_FI_DEV_GPU_TEMP) > 85",
        "DCGM_FI_DEV_MEMORY_TEMP > 95",
        "DCGM_FI_DEV_XID_ERRORS > 0",
        "increase(DCGM_FI_DEV_ECC_DBE_VOL_TOTAL[5m]) > 0 or DCGM_FI_DEV_ROW_REMAP_FAILURE > 0",
        "rate(DCGM_FI_DEV_POWER_VIOLATION[5m]) > 0",
        "gpu:heat > 85",
        'up{job="nvidia-dcgm-exporter"} == 0',
        "gpu_operator_reconciliation_status != 1",
        'kube_node_status_allocatable{resource="nvidia_com_gpu"} == 0',
        'ALERTS{severity="info"} == 1',
        "instance:node_cpu_utilisation:rate5m > 0.9",
    ],
)
def test_a_rule_that_guards_against_faults_needs_none(stack, query):
    stack.load(alerting(query), *RECORDED)

    assert objection(stack) is None


@pytest.mark.parametrize(
    ("query", "seconds"),
    [
        ("avg_over_time(DCGM_A[1h]) < 5", 0),
        ('DCGM_A < 5 and DCGM_A{pod!="x or y"} offset 1h', 3600),
        ("DCGM_A < 5 and on (UUID, pod) (DCGM_A offset 1h or DCGM_B offset 30m)", 1800),
        ("DCGM_A < 5 and on (UUID) DCGM_A offset 1h", 0),
        ("DCGM_A < 5 and DCGM_A offset 1h or DCGM_B < 5", 0),
        ("DCGM_A < 5 and (DCGM_A offset 1h or DCGM_B)", 0),
        ("DCGM_A < 5 unless DCGM_A offset 1h", 0),
        ("avg(DCGM_A) < 5 and avg(DCGM_A offset 1h)", 0),
    ],
)
def test_only_for_and_a_demand_for_the_pods_past_delay_a_rule(query, seconds):
    assert soonest_firing(alerting(query, wait=60)) == seconds + 60


@pytest.mark.parametrize("label", ["pod", "exported_pod"])
def test_our_own_rules_count_from_the_minute_at_which_they_fire(label):
    (group,) = yaml.safe_load(rules_text("file", label, "", {}))["groups"]
    rules = [alerting(each["expr"], each["alert"], seconds_in(each.get("for", ""))) for each in group["rules"]]

    def within(minutes):
        return [rule["name"] for rule in fired_by_idle_pods(rules, 60 * minutes, "GPUIdle")]

    assert within(14) == []
    assert within(59) == ["GPUActivityUnknown"]
    assert within(105) == ["GPUIdle", "GPUIdleSecondWarning", "GPUActivityUnknown"]


def test_doctor_names_the_other_rules_that_need_consent_and_whom_they_reach(stack):
    stack.load(alerting('DCGM_FI_PROF_SM_ACTIVE{exported_pod!=""} < 0.2', "GPUUnderused"))
    lines = list(
        itertools.islice(
            monitoring.metrics(Cluster(stack.site().model_copy(update={"audit": Audit(rehearsal=300)}), stack)), 2
        )
    )

    assert [line.state for line in lines] == ["missing", "missing"]
    assert all("firing GPUUnderused would notify mail (email)" in line.text for line in lines)


def test_the_idle_alert_counts_whatever_it_reads_and_when_it_is_not_listed(stack):
    stack.load(alerting("home_made < 1", "Lazy", wait=300))

    assert objection(stack) is objection(stack, 299, idle_alert="Lazy") is None
    assert "firing Lazy would notify" in str(objection(stack, idle_alert="Lazy"))
    assert "firing Unlisted would notify" in str(objection(stack, idle_alert="Unlisted"))
    assert "firing Copy would notify" in str(objection(stack, also=[alerting("x", "Copy", wait=9999)]))


def test_nothing_is_asked_of_a_site_that_consents_or_has_no_monitoring(stack):
    stack.pages.clear()

    assert objection(stack, notify_receivers=True) is objection(stack, expected=False, prometheus=None) is None
    assert isinstance(objection(stack, expected=False), RulesUnknown)
    assert isinstance(objection(stack, prometheus=None), RulesUnknown)


@pytest.mark.parametrize(
    ("page", "says"),
    [
        (answer(groups=[]), "-vmalert.proxyURL"),
        (answer(groups=[{"interval": 30, "rules": [{"type": "alerting", "name": "Idle"}]}]), "cannot read"),
        (answer(groups=[]) | {"warnings": ["a store is gone"]}, "partial answer"),
        (503, "HTTP 503"),
        (403, "does not let us in"),
    ],
)
def test_rules_that_cannot_be_seen_are_not_taken_for_no_rules(stack, page, says):
    stack.pages["prometheus/api/v1/rules"] = page
    reason = objection(stack)

    assert isinstance(reason, RulesUnknown)
    assert says in str(reason)
    assert "monitoring.notify_receivers" in str(reason)
    with pytest.raises(NotVerified, match=says):
        AlertRule.of(stack.site(idle_alert="Idle"), stack).assert_loaded()


def test_rules_are_read_from_an_endpoint_of_their_own(stack):
    stack.load()
    stack.load(alerting(keep_firing_for=600), host="vmalert")
    keys = {"rules": {"url": "http://vmalert"}, "idle_alert": "Idle"}
    site = stack.site(**keys)

    assert "firing Idle would notify mail" in str(objection(stack, **keys))
    assert AlertRule.of(site, stack).resolve_deadline() == 600 + 2 * 30 + site.timeouts.alert_margin


def server(name, *services, **spec):
    targets = [{"name": service, "port": "web"} for service in services]
    return {"metadata": {"namespace": "obs", "name": name}, "spec": {"alerting": {"alertmanagers": targets}, **spec}}


def behind_thanos(stack, **hosts_by_pod):
    """The first two hosts of each pod are live. Any further one is a replaced replica."""
    del stack.pages["prometheus/api/v1/alertmanagers"]
    pods = {f"prometheus-{name}-0": hosts for name, hosts in hosts_by_pod.items()}
    stack.series = {
        "alertmanagers_discovered": [{"metric": {"pod": pod}, "value": [0, "2"]} for pod in pods],
        "sent_total": [
            {"metric": {"pod": pod, "alertmanager": f"https://{host}:9095/api/v2/alerts"}}
            for pod, hosts in pods.items()
            for host in hosts
        ],
    }


@pytest.mark.parametrize("is_thanos", [False, True])
@pytest.mark.parametrize(
    "servers",
    [
        None,
        [],
        [server("k8s", "main"), server("user-workload", "main")],
        [server("k8s", "main"), server("tenant", "theirs", additionalAlertManagerConfigs={"name": "more"})],
    ],
    ids=["forbidden", "no operator", "stock", "beside a tenant's"],
)
def test_replicas_of_one_alertmanager_are_not_a_second_one(stack, servers, is_thanos):
    stack.configure({"receiver": "null"}, REPLICAS)
    stack.send_to(*REPLICAS)
    stack.servers = servers
    if is_thanos:
        behind_thanos(stack, k8s=[*REPLICAS, "10.0.0.9"])

    assert objection(stack) is None


@pytest.mark.parametrize(
    ("servers", "hosts", "says"),
    [
        ([server("k8s", "main", additionalAlertManagerConfigs={"name": "hub"})], REPLICAS, "in the Secret hub"),
        ([server("k8s", "main", "other")], REPLICAS, "obs/main, obs/other"),
        ([server("k8s", "other")], ["10.0.7.1", "10.0.7.2"], "obs/other"),
        (None, [*REPLICAS, "hub.example"], "http://hub.example:9093"),
    ],
)
def test_an_alertmanager_that_we_do_not_read_needs_consent(stack, servers, hosts, says):
    stack.configure({"receiver": "null"}, REPLICAS)
    stack.send_to(*hosts)
    stack.servers = servers
    reason = objection(stack)

    assert not isinstance(reason, RulesUnknown)
    assert "firing Idle might notify someone; set monitoring.notify_receivers" in str(reason)
    assert says in str(reason)


def test_thanos_shows_the_alertmanagers_of_the_server_that_evaluates_the_rule(stack):
    stack.configure({"receiver": "null"}, REPLICAS)
    stack.servers = [server("k8s", "main"), server("user-workload", "own")]
    behind_thanos(stack, **{"k8s": REPLICAS, "user-workload": ["10.0.7.1", "10.0.7.2"]})
    assert objection(stack) is None

    stack.load(alerting(), folder="thanos-ruler-user-workload-rulefiles-0")
    assert "sends alerts to obs/own" in str(objection(stack))


def test_destinations_that_cannot_be_seen_need_consent(stack):
    stack.configure({"receiver": "null"})
    behind_thanos(stack)
    assert "does not show which Alertmanagers" in str(objection(stack))

    stack.pages["prometheus/api/v1/alertmanagers"] = 503
    assert "HTTP 503" in str(objection(stack))


def test_a_site_that_expects_no_alertmanager_is_held_to_what_prometheus_does(stack):
    none = {"alertmanager": None, "routing_expected": False}
    assert "monitoring.alertmanager is not set" in str(objection(stack, **none))

    stack.send_to()
    assert objection(stack, **none) is None


def test_sm_activity_shows_a_busy_pod_where_nothing_else_does(stack):
    def readings(metric, value):
        return [{"metric": {"__name__": metric}, "values": [[5, value]]}]

    telemetry = Telemetry.of(Cluster(stack.site(), stack))
    stack.series = {"SM_ACTIVE": readings("DCGM_FI_PROF_SM_ACTIVE", "0.5")}
    assert telemetry.activity("pod", "ours", 10) == {"DCGM_FI_PROF_SM_ACTIVE": [(5, 50)]}
    assert telemetry.percents("pod", "ours", 10) == {}

    stack.series["GPU_UTIL"] = readings("DCGM_FI_DEV_GPU_UTIL", "90")
    assert telemetry.activity("pod", "ours", 10) == {"DCGM_FI_DEV_GPU_UTIL": [(5, 90)]}
