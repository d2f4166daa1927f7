"""Causes and timelines for states that the sandbox does not produce."""

import threading
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuproof.core.journal import Journal
from gpuproof.core.records.launching import Percentiles
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement
from gpuproof.kube.run import Run
from gpuproof.kube.traffic import Traffic
from gpuproof.monitoring.rules import seconds_to_fire
from gpuproof.notebooks import hold as classwork
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods import commands, tracker
from gpuproof.pods.diagnosis import diagnose, explain_refusal, failure_of
from gpuproof.pods.evidence import read_log
from gpuproof.pods.judgements import wrong_devices
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.pods.strain import Strain
from gpuproof.pods.timeline import phases_of
from gpuproof.site import Site
from gpuproof.workloads.bundle import Payload

SLICE = DeviceKind("nvidia.com/gpu", "NVIDIA-A100-SXM4-40GB", "1g.5gb", product="any")


def member(status=None, node=None, **fields):
    pod = {"metadata": {"name": "a-0"}, "spec": {"nodeName": node}, "status": status or {}}
    return Member("a", "course", "a", "image", Placement((SLICE,)), 1, pod=pod, **fields)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            "exceeded quota: q, requested: requests.nvidia.com/gpu=1, used: requests.nvidia.com/gpu=8, "
            "limited: requests.nvidia.com/gpu=8",
            "gpu-quota",
        ),
        ("exceeded quota: q, requested: limits.cpu=1100m, used: limits.cpu=99, limited: limits.cpu=100", "quota"),
        (
            "exceeded quota: q, requested: limits.cpu=1100m, used: limits.cpu=999, limited: limits.cpu=1k",
            "quota-in-use",
        ),
        ("failed quota: q: must specify cpu,memory", "quota-incomplete"),
        ('admission webhook "validation.gatekeeper.sh" denied the request: [images] not allowed', "policy-denied"),
        ("unable to validate against any security context constraint: [...]", "security-refused"),
        ("something new", "create-refused"),
    ],
)
def test_refusals(message, cause):
    assert explain_refusal(message, 200, Outlook.FINAL).cause == cause


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("0/9 nodes are available: 9 Insufficient nvidia.com/gpu.", "too-few-slices"),
        ("0/9 nodes are available: 1 Insufficient nvidia.com/gpu, 8 Insufficient memory.", "node-full"),
        ("0/9 nodes are available: 9 node(s) had untolerated taint {a: b}.", "untolerated-taint"),
    ],
)
def test_a_volume_that_waits_for_its_pod_is_not_blamed(message, cause):
    unscheduled = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}

    assert diagnose(member(unscheduled, volume={"spec": {}, "status": {"phase": "Pending"}}), 200, None).cause == cause


def test_a_restart_counts_even_after_recovery():
    container = {
        "name": "a",
        "state": {"running": {}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    }

    assert failure_of(member({"containerStatuses": [container]}, "gpu-1")).cause == "out-of-memory"


def ended(status):
    return {"containerStatuses": [{"name": "a", "restartCount": 1, "state": {"terminated": {"exitCode": status}}}]}


@pytest.mark.parametrize("event_comes_first", [True, False])
@pytest.mark.parametrize(
    ("reason", "message", "exit_status", "cause"),
    [
        ("Killing", "Container a failed liveness probe, will be restarted", 0, "probe-failing"),
        ("Killing", "Container a failed startup probe, will be restarted", 137, "probe-failing"),
        ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline", 137, "deadline-exceeded"),
        ("Killing", "Stopping container a", 1, "crash-loop"),
    ],
)
def test_a_node_that_ends_a_container_is_not_a_crash(
    reason, message, exit_status, cause, event_comes_first, monkeypatch
):
    listeners = {}

    def watch(client, kind, namespace, tell, *narrowed_by):
        return SimpleNamespace(start=lambda: listeners.update({kind.name: tell}))

    monkeypatch.setattr(tracker, "Watch", watch)
    notebook = member(is_notebook=True)
    tracker.Tracker(None, [notebook], "").start()
    pod = member(ended(exit_status), "gpu-1").pod | {"metadata": {"name": "a", "uid": "1"}}
    notebook.pod = pod
    event = {"involvedObject": {"kind": "Pod", "name": "a-0"}, "type": "Normal", "reason": reason, "message": message}

    for kind, item in [("Event", event), ("Pod", pod)][:: 1 if event_comes_first else -1]:
        listeners[kind](item, False, 0)

    assert diagnose(notebook, 1, None).cause == cause


def test_a_pod_that_its_node_is_ending_has_no_failing_probe():
    unready = {"conditions": [{"type": "Ready", "status": "False", "reason": "PodFailed"}]}

    assert diagnose(member(unready, "gpu-1", marks={"running": 0}), 1, None).cause == "pod-failed"


def test_a_kubelets_apology_is_not_taken_for_the_log():
    def log(*_, previous):
        return "unable to retrieve container logs for containerd://f856" if previous else "last words"

    client = SimpleNamespace(variant=lambda **_: SimpleNamespace(log=log))

    assert read_log(client, member(ended(1), "gpu-1")) == "last words"


def test_a_killed_command_waits_for_its_pods_status(monkeypatch):
    killed = SimpleNamespace(write_line=len, wait=lambda _: None, exit_status=137, stdout="", stderr="")
    monkeypatch.setattr(commands, "Command", lambda *_: nullcontext(killed))
    pod, reason = member(), Finding("out-of-memory", "ran out of memory")
    threading.Timer(0.5, setattr, (pod, "failure", reason)).start()

    with pytest.raises(PayloadError, match="killed"):
        commands.Commands(SimpleNamespace(abandon=threading.Event()), Site(context="any")).run(pod, Payload("probe"))
    assert pod.failure is reason


@pytest.mark.parametrize(
    ("seen", "is_wrong"),
    [
        ([("MIG-1", "NVIDIA A100-SXM4-40GB MIG 1g.5gb")], False),
        ([("MIG-1", "A100-SXM4-40GB")], False),
        ([], True),
        ([("MIG-1", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"), ("MIG-2", "NVIDIA A100-SXM4-40GB MIG 1g.5gb")], True),
        ([("GPU-1", "NVIDIA A100-SXM4-40GB")], True),
        ([("MIG-1", "NVIDIA A100-SXM4-40GB MIG 3g.20gb")], True),
        ([("MIG-1", "NVIDIA H100 80GB HBM3 MIG 1g.10gb")], True),
    ],
)
def test_a_pod_must_see_exactly_its_device(seen, is_wrong):
    assert bool(wrong_devices(member(devices=[{"uuid": uuid, "name": name} for uuid, name in seen]), SLICE)) == is_wrong


def test_phases_run_from_the_create_request():
    marks = {
        "due": 8,
        "requested": 10,
        "unlocked": 13,
        "pod_created": 14,
        "scheduled": 16,
        "image_pulled": 20,
        "running": 25,
        "ready": 31,
    }

    expected = {
        "submission": 2,
        "unlock": 3,
        "pod_creation": 1,
        "scheduling": 2,
        "cold_pull": 4,
        "start": 5,
        "probe": 6,
        "ready": 23,
    }
    assert phases_of(member(marks=marks)) == expected


@given(st.lists(st.floats(0, 1e4), min_size=1, max_size=300))
def test_a_percentile_is_the_least_value_that_covers_its_share(values):
    p90 = Percentiles.of(values).p90

    assert sum(value < p90 for value in values) * 10 < 9 * len(values) <= sum(value <= p90 for value in values) * 10


def test_the_alert_deadline_follows_the_rule_and_what_it_is_built_on():
    recorded = {"type": "recording", "name": "gpu:peak", "query": "max_over_time(x[10m])", "interval": 60}
    alert = {
        "type": "alerting",
        "name": "Idle",
        "query": 'avg_over_time(gpu:peak{a="[9h]"}[1h30m]) < 1',
        "duration": 300,
        "interval": 30,
    }

    assert seconds_to_fire(alert, [recorded, alert]) == 5400 + 600 + 60 + 300 + 2 * 30


def test_only_what_begins_under_the_launch_is_strain():
    class Quiet:
        traffic = Traffic(0)

        def variant(self, **_):
            return self

        def get(self, *_):
            return {}

    def nodes(*pressured):
        return {
            name: {"metadata": {"name": name}, "status": {"conditions": [{"type": "DiskPressure", "status": "True"}]}}
            for name in pressured
        }

    alerts = {"OldNews"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuproof.pods.strain.Watch", lambda *_: SimpleNamespace(start=lambda: None))
        strain = Strain(Run(Quiet(), Site(context="any"), "id"), Fleet(nodes("a")), Journal(), lambda: set(alerts))
        strain.start()
    assert list(strain.problems(list(nodes("a").values()), last=True)) == []

    alerts.add("EtcdSlow")
    for _ in range(51):
        Quiet.traffic.answered(refused=True)
    refusals, pressure, alert = strain.problems(list(nodes("a", "b").values()), last=True)
    assert (refusals.cause, pressure.nodes, alert.summary.rpartition(": ")[2]) == ("api-strain", ["b"], "EtcdSlow")


@pytest.mark.parametrize(
    ("sharing", "together", "collapses"),
    [("none", 4.9, True), ("none", 5.1, False), ("time-slicing", 2.6, False), ("mps", 2.6, True)],
)
def test_the_hold_notices_a_collapse_in_speed(sharing, together, collapses, monkeypatch):
    def work(cohort, members, seconds):
        speed = 10 if len(members) == 1 else together
        return {each: {"figures": {"speed": {"value": speed}}, "slowest_save": 0} for each in members}

    found = {}
    kind = replace(SLICE, sharing=sharing)
    members = [member(devices=[{"uuid": "one card" if sharing != "none" else number}]) for number in range(2)]
    cohort = SimpleNamespace(
        site=Site(context="any"), kind_of=lambda _: kind, journal=Journal(), fail_with=found.update, members=members
    )
    monkeypatch.setattr(classwork, "_work_together", work)
    classwork.hold(cohort, members)

    assert [finding.cause for finding in found.values()] == ["speed-collapse"] * 2 * collapses
