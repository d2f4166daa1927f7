"""An alert that Alertmanager calls active, on routes that time intervals may mute."""

from types import SimpleNamespace

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.core.records.monitoring import AlertReach
from gpuproof.monitoring.alert_pods import AlertPod
from gpuproof.monitoring.delivery import Delivery
from gpuproof.monitoring.rules import AlertRule
from selftests.unit.monitoring_stack import Stack

ALERT = {
    "labels": {"alertname": "Idle", "severity": "warning", "pod": "ours"},
    "fingerprint": "f1",
    "updatedAt": "2028-02-27T23:30:00.000Z",  # a Sunday in a leap year
    "receivers": [{"name": "mail"}],
    "status": {"state": "active", "silencedBy": [], "inhibitedBy": [], "mutedBy": []},
}
OPEN = {"receiver": "mail"}
MUTED = OPEN | {"mute_time_intervals": ["quiet"]}
UNKNOWN_ZONE = {"location": "Local"}


@pytest.fixture
def stack(monkeypatch):
    stack = Stack(monkeypatch)
    stack.pages |= {"alertmanager/api/v2/alerts": [ALERT], "alertmanager/api/v2/alerts/groups": []}
    return stack


def follow(stack, *routes, period=None, key="time_intervals", **keys):
    intervals = {key: [{"name": "quiet", "time_intervals": [period or {}]}]}
    stack.configure({"receiver": "null", "routes": list(routes)}, **intervals)
    site = stack.site(idle_alert="Idle", **keys)
    cohort = SimpleNamespace(kind_of=lambda _: SimpleNamespace(hardware="H100"))
    subject = AlertPod("idle", cohort, SimpleNamespace(pod_name="ours", node="gpu-1"))

    def look_once(link, subjects, passing, deadline):
        passed = list(passing(subjects))
        return [each for each in subjects if each not in passed]

    return Delivery(AlertRule.of(site, stack), Cluster(site, stack), look_once).follow([subject])


def is_muted(stack, *routes, **options):
    try:
        reach = follow(stack, *routes, **options)
    except CheckFailed as failure:
        (problem,) = failure.problems
    else:
        assert reach == AlertReach(["mail"], delivered=False)
        return False
    assert (problem.cause, problem.nodes, problem.subjects) == ("alert-silenced", ["gpu-1"], ["ours"])
    assert "the time interval quiet" in problem.summary
    return True


@pytest.mark.parametrize(
    ("period", "holds"),
    [
        ({}, True),
        ({"times": [{"start_time": "23:30", "end_time": "24:00"}]}, True),
        ({"times": [{"start_time": "09:00", "end_time": "23:30"}]}, False),
        ({"weekdays": ["saturday", "sunday"]}, True),
        ({"weekdays": ["monday:friday"]}, False),
        ({"weekdays": ["monday:friday"], "location": "Europe/Berlin"}, True),
        ({"days_of_month": ["-3"]}, True),
        ({"days_of_month": ["1:26", "-2:-1"]}, False),
        ({"months": ["january:march"], "years": ["2027:2028"]}, True),
        ({"months": ["2"], "years": ["2027"]}, False),
    ],
)
def test_an_interval_mutes_inside_it_or_outside_it(stack, period, holds):
    assert is_muted(stack, MUTED, period=period) == holds
    assert is_muted(stack, MUTED, period=period, key="mute_time_intervals") == holds
    assert is_muted(stack, OPEN | {"active_time_intervals": ["quiet"]}, period=period) != holds


@pytest.mark.parametrize(
    ("routes", "muted"),
    [
        ([MUTED, OPEN], True),
        ([MUTED | {"continue": True}, OPEN], False),
        ([MUTED | {"continue": True}, {"receiver": "null"}], True),
        ([MUTED | {"routes": [{"matchers": ['severity="warning"']}]}], False),
        ([OPEN | {"matchers": ['team="storage"']}, MUTED], True),
        ([MUTED | {"matchers": ['team="storage"']}, OPEN], False),
    ],
    ids=["first match", "continues", "continues to nobody", "not inherited", "absent label", "another's route"],
)
def test_an_alert_is_muted_when_every_route_that_notifies_is(stack, routes, muted):
    assert is_muted(stack, *routes) == muted


def test_what_cannot_be_evaluated_is_not_verified(stack):
    with pytest.raises(NotVerified, match="cannot evaluate Alertmanager's time interval quiet"):
        follow(stack, MUTED, period=UNKNOWN_ZONE)
    with pytest.raises(NotVerified, match="cannot tell whether the alert takes a route that is muted"):
        follow(stack, OPEN | {"matchers": [r'pod=~"\\pL+"']}, MUTED)
    with pytest.raises(NotVerified, match="cannot tell by which route the alert reaches mail"):
        follow(stack, MUTED | {"matchers": ['team="storage"']})


def test_the_groups_settle_it_where_they_tell(stack):
    muted = ALERT | {"status": {"state": "suppressed", "mutedBy": ["quiet"]}}
    stack.pages["alertmanager/api/v2/alerts/groups"] = [{"receiver": {"name": "mail"}, "alerts": [muted]}]

    assert is_muted(stack, MUTED, period=UNKNOWN_ZONE)


def test_a_notification_settles_it_too(stack):
    log = {"delivery_log": {"url": "http://log/all"}, "period": UNKNOWN_ZONE}
    stack.pages["log/all"] = []
    with pytest.raises(NotVerified, match="may be muted"):
        follow(stack, MUTED, **log)

    stack.pages["log/all"] = [ALERT]
    assert follow(stack, MUTED, **log).delivered


def test_a_dead_end_is_no_failure_beside_an_alertmanager_that_we_do_not_read(stack):
    stack.send_to("10.0.0.1", "hub.example")
    assert follow(stack, OPEN).receivers == ["mail"]
    with pytest.raises(NotVerified, match=r"is muted.*hub\.example"):
        follow(stack, MUTED)

    stack.pages["alertmanager/api/v2/alerts"] = []
    with pytest.raises(NotVerified, match=r"never reaches Alertmanager.*hub\.example"):
        follow(stack, OPEN)
