"""Causes of a launch that no fault of the sandbox gives, from a real launcher on the API server in memory."""

from unittest.mock import Mock

import pytest

from gpuproof.audit import rehearsal
from gpuproof.audit.review import Review, Section
from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.payload.protocol import STARTED
from gpuproof.pods.diagnosis import diagnose
from gpuproof.pods.grouping import group
from gpuproof.pods.judgements import lateness
from gpuproof.pods.members import Member
from gpuproof.site.launching import Scale
from selftests.harness import eventually
from selftests.unit.fake_api import GPU, gpu_node, gpu_pod
from selftests.unit.fake_cluster import answer_for_pods, only_problem, start

NO_SECRET = 'secret "course-key" not found'
NO_AFFINITY = "0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector."
NO_PORTS = "0/2 nodes are available: 2 node(s) didn't have free ports for the requested pod ports."
NO_MEMORY = "0/2 nodes are available: 2 Insufficient memory."
NO_GPU = f"0/2 nodes are available: 2 Insufficient {GPU}."


def in_state(**state):
    def change(pod):
        start(pod)
        pod["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
        pod["status"]["containerStatuses"][0]["state"] = state

    return change


def unscheduled(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return lambda pod: pod.update(status={"conditions": [condition]})


def gated(pod):
    pod["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    pod["status"] = {"phase": "Pending"}


@pytest.fixture
def launch(cluster_with, api):
    """One pod, to which the cluster does this. The launch gives up at once, perhaps before it has seen the pod."""

    def launch_one(change):
        cluster = cluster_with("timeouts.ready=1s")
        api.admit = lambda plural, item: plural == "pods" and change(item)
        cohort = cluster.pods.launch(1)
        eventually(lambda: "pod_created" in cohort.members[0].marks, 10)
        return cohort

    return launch_one


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (unscheduled(NO_AFFINITY), "no-matching-node", NO_AFFINITY),
        (unscheduled(NO_PORTS), "unschedulable", NO_PORTS),
        (in_state(waiting={"reason": "ContainerCreating"}), "slow-start", ""),
        (
            in_state(waiting={"reason": "CreateContainerConfigError", "message": NO_SECRET}),
            "container-error",
            NO_SECRET,
        ),
        (in_state(terminated={"exitCode": 2, "reason": "Error"}), "exited", "no such file"),
    ],
)
def test_a_pod_that_does_not_get_ready_fails_with_the_clusters_words(change, cause, words, launch, api):
    answer_for_pods(api, "log", 200, "no such file")
    problem = only_problem(launch(change).assert_all_ready)

    assert problem.cause == cause
    assert words in problem.words


def test_a_notebook_whose_controller_makes_no_pod():
    member = Member(
        "a", "course", "a", "image", None, 1, is_notebook=True, notebook={"spec": {}}, marks={"unlocked": 1}
    )

    assert diagnose(member, 1, None).cause == "no-pod"


@pytest.fixture
def causes_given(monkeypatch):
    """A cause that blames no one is told only in words, so its name is read where findings are grouped."""
    causes = []

    def watched(findings, *more):
        causes.extend(finding.cause for finding in findings.values())
        return group(findings, *more)

    monkeypatch.setattr("gpuproof.pods.cohort.group", watched)
    return causes


def test_a_queued_pod_is_not_verified(launch, causes_given):
    with pytest.raises(NotVerified, match=r"are queued \(scheduling gate kueue"):
        launch(gated).assert_all_ready()

    assert causes_given == ["queued"]


def test_a_node_that_others_have_filled_is_not_too_small(launch, api, causes_given):
    api.put("pods", gpu_pod("thesis", 1, "gpu-1"), gpu_pod("other", 1, "gpu-2"))
    cohort = launch(unscheduled(NO_MEMORY))

    with pytest.raises(NotVerified, match="fit on no node beside other people's pods"):
        cohort.assert_all_ready()

    assert causes_given == ["nodes-busy"]


def test_gpus_that_others_took_after_our_count_are_busy(launch, api, causes_given):
    cohort = launch(unscheduled(NO_GPU))
    api.put("pods", gpu_pod("thesis", 4, "gpu-1"), gpu_pod("other", 4, "gpu-2"))

    with pytest.raises(NotVerified, match="other people's pods may hold them"):
        cohort.assert_all_ready()
    assert causes_given == ["gpus-busy"]


def test_a_cluster_without_gpus(cluster_with, api):
    cluster = cluster_with()
    api.put("nodes", gpu_node("gpu-1", 0, {}), gpu_node("gpu-2", 0, {}))

    assert only_problem(cluster.pods.launch_one_of_each_kind).cause == "no-gpus"


@pytest.mark.parametrize("platform", ["auto", "kubeflow"])
def test_a_cluster_without_notebooks(platform, cluster_with):
    assert only_problem(cluster_with(f"notebooks.platform={platform}").notebooks.launch).cause == "no-notebooks"


@pytest.mark.parametrize("profiles", [[], [{"metadata": {"name": "a100"}, "spec": {"enabled": False}}]])
def test_a_profile_that_is_missing_or_disabled(profiles, cluster_with, api):
    api.groups.append("kubeflow.org/v1")
    api.put("acceleratorprofiles", *profiles)
    cluster = cluster_with("notebooks={platform: openshift-ai-2, profile: a100, images: [registry.example/a]}")

    assert only_problem(cluster.notebooks.launch).cause == "unknown-profile"


def test_a_device_that_does_not_come_back(cluster_with, api):
    cohort = cluster_with().pods.launch(1)
    api.put("nodes", gpu_node("gpu-1", 3))
    problem = only_problem(cohort.assert_devices_come_back)

    assert (problem.cause, problem.nodes) == ("devices-not-freed", ["gpu-1"])


def test_a_launch_that_takes_too_long(cluster_with, api):
    cohort = cluster_with("scale.ready_p90=1ms").pods.launch(1, claim="none")

    assert only_problem(cohort.assert_in_time).cause == "slow-launch"


@pytest.mark.parametrize(
    ("unlocked", "ready", "causes"),
    [
        ([1, 2, 20, 30], [3, 4], ["slow-controller"]),
        ([1, 2, 20, 30], [3, 4, 22, 32], ["slow-controller"]),
        ([1, 2, 3, 4], [3, 4], []),
    ],
)
def test_notebooks_that_failed_later_do_not_hide_a_slow_controller(unlocked, ready, causes):
    launched = [Mock(marks={"due": 0, "requested": 0, "unlocked": at}, node=None) for at in unlocked]
    for member, at in zip(launched, ready, strict=False):
        member.marks["ready"] = at

    assert [each.cause for each in lateness(launched[: len(ready)], launched, Scale(ready_p90="10s"))] == causes


def test_a_command_that_the_node_refuses(cluster_with, api):
    answer_for_pods(api, "exec", 400, {"message": "container main is not valid for pod"})
    (pod,) = cluster_with().pods.launch(1)

    assert only_problem(pod.run, "ls").cause == "exec-failed"


def test_a_gateway_that_breaks_a_command_blames_no_one(cluster_with, api, causes_given):
    answer_for_pods(api, "exec", 502, "Bad Gateway")
    (pod,) = cluster_with().pods.launch(1)

    with pytest.raises(NotVerified, match="502"):
        pod.run("ls")
    assert causes_given == ["connection-lost"]


def test_an_audit_that_misses_the_wasteful_pods(cluster_with, api, monkeypatch):
    nothing = Review("c", False, 0, 1, pods=3, sections=[Section(name, "", False) for name in rehearsal.DETECTIONS])
    monkeypatch.setattr(rehearsal.Reviewer, "review", lambda *_: nothing)
    monkeypatch.setattr(rehearsal.Prometheus, "_clock", lambda _: (0, 0))
    answer_for_pods(api, "log", 200, STARTED)
    prometheus = f"monitoring.prometheus.url=http://127.0.0.1:{api.server_port}"
    cluster = cluster_with(
        "audit.rehearsal=1ms", "timeouts.telemetry=1ms", "gpus.unlabelled_are_exclusive=true", prometheus
    )

    with pytest.raises(CheckFailed) as failure:
        rehearsal.assert_audit_finds_the_wasteful(cluster)
    assert [problem.cause for problem in failure.value.problems] == ["audit-wrong"] * 2
    assert "nothing for the idle pod, and should find idle-gpu and low-efficiency" in str(failure.value)
