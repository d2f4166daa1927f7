"""Kueue, on the API server in memory."""

import pytest

from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import PRODUCT_LABEL, Placement
from gpuproof.kube.kueue import ADMISSION_GATE
from gpuproof.kube.selectors import may_run_on
from gpuproof.pods.members import Outlook
from gpuproof.preflight.demands import demand_of_pods, demands_of_workloads
from gpuproof.preflight.gpu_nodes import gpu_node_lines
from gpuproof.preflight.queue import draft_queue, examine_queue
from selftests.harness import eventually
from selftests.unit.fake_api import GPU, gpu_node
from selftests.unit.fake_cluster import only_problem, start

NO_FLAVOR = "couldn't assign flavors to pod set main: "
FULL = f"insufficient unused quota for {GPU} in flavor h100, 1 more needed"
MISMATCH = "flavor a100 doesn't match node affinity"
INACTIVE = {"conditions": [{"type": "Active", "status": "False", "message": "is stopped"}]}


def named(name, **fields):
    return {"metadata": {"name": name, "namespace": "gpuproof"}, **fields}


def install(api, flavors=None, quota=None, version="v1beta2", status=None, **spec):
    amounts = {"cpu": "100", "memory": "1Ti", GPU: "8"} | (quota or {})
    resources = [{"name": name, "nominalQuota": amount} for name, amount in amounts.items() if amount]
    flavors = flavors or {"h100": {}}
    spec["resourceGroups"] = [{"flavors": [{"name": name, "resources": resources} for name in flavors]}]
    api.groups.append(f"kueue.x-k8s.io/{version}")
    api.put("resourceflavors", *(named(name, spec=each) for name, each in flavors.items()))
    api.put("clusterqueues", named("gpus", spec={"namespaceSelector": {}} | spec, status=status or {}))
    api.put("localqueues", named("course", spec={"clusterQueue": "gpus"}))
    api.put("namespaces", {"metadata": {"name": "gpuproof", "labels": {"kueue.openshift.io/managed": "true"}}})


def admit(pod):
    pod["metadata"]["labels"]["kueue.x-k8s.io/managed"] = "true"
    start(pod)


def hold(pod):
    pod["spec"]["schedulingGates"] = [{"name": ADMISSION_GATE}]
    pod["status"] = {"phase": "Pending"}


@pytest.fixture
def queued(cluster_with, api):
    """A cluster with `queue` set, whose Kueue does this to each pod."""

    def open_with(change, *overrides):
        cluster = cluster_with("queue=course", "timeouts.ready=1s", "scale.pods=4", *overrides)
        api.admit = lambda plural, item: plural == "pods" and change(item)
        return cluster

    return open_with


def held_with(message, cluster, api, count=1, **where):
    """A launch of gated pods, whose Workloads all say this."""
    cohort = cluster.pods.launch(count, **where)
    eventually(lambda: all(member.pod for member in cohort.members), 10)
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": message}]}
    for pod in api.all("pods"):
        api.put("workloads", workload := named(f"pod-{pod['metadata']['name']}", status=status))
        workload["metadata"]["ownerReferences"] = [{"uid": pod["metadata"]["uid"]}]
    cluster.journal.clock.sleep(60)
    return cohort


def finding_of(cohort):
    (finding,) = set(cohort.unready().values())
    return finding


def doctor(cluster):
    site, fleet = cluster.site, cluster.read_fleet()
    demands = [demand_of_pods(site, Placement((fleet.pools[0].kind,))), *demands_of_workloads(site, fleet)]
    return [f"{state}: {text}" for state, text in examine_queue(cluster.client, site, fleet, demands)]


def test_a_queue_that_kueue_ignores_is_refused(queued, api):
    install(api)
    cluster = queued(start)

    with pytest.raises(NotVerified, match=r"does not manage pods in gpuproof.*limits\.allow_unqueued"):
        cluster.pods.launch(1)
    assert api.all("pods") == []
    assert doctor(cluster)[0].startswith("missing: Kueue does not manage pods")


def test_with_consent_an_ignored_queue_is_only_a_note(queued):
    cluster = queued(start, "limits.allow_unqueued=true", "timeouts.ready=15m")
    cluster.pods.launch(1).assert_all_ready()

    assert cluster.journal.gaps == []
    assert "its quota do not apply" in cluster.journal.notes[0]
    assert doctor(cluster)[0].startswith("ok: Kueue does not manage pods")


def test_pods_that_escape_the_queue_after_the_dry_run_do_not_pass(queued, api):
    install(api)
    cluster = queued(lambda pod: (admit if "dry-run" in pod["metadata"]["name"] else start)(pod), "timeouts.ready=1h")
    cluster.pods.launch(1)

    assert "its quota do not apply" in cluster.journal.gaps[0]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize(
    ("plural", "item", "says"),
    [
        ("localqueues", named("course", spec={"clusterQueue": "old"}), "ClusterQueue old, which does not exist"),
        ("localqueues", named("course", spec={"clusterQueue": "gpus"}, status=INACTIVE), "LocalQueue course is inact"),
        ("clusterqueues", named("gpus", spec={}, status=INACTIVE), "ClusterQueue gpus is inactive"),
    ],
)
def test_a_closed_queue_is_refused(plural, item, says, version, queued, api):
    install(api, version=version)
    api.put(plural, item)
    cluster = queued(hold)

    with pytest.raises(NotVerified, match=says):
        cluster.pods.launch(1)
    assert api.all("pods") == []
    assert doctor(cluster)[0].startswith("missing")
    assert says in doctor(cluster)[0]


@pytest.mark.parametrize(
    ("spec", "is_refused"),
    [
        ({"preemption": {"withinClusterQueue": "LowerPriority"}}, True),
        ({"preemption": {"reclaimWithinCohort": "Any"}, "cohortName": "campus"}, True),
        ({"preemption": {"reclaimWithinCohort": "Any"}}, False),
        ({"preemption": {"reclaimWithinCohort": "Never", "withinClusterQueue": "Never"}, "cohort": "campus"}, False),
    ],
)
def test_a_queue_that_could_evict_others_needs_consent(spec, is_refused, queued, api):
    install(api, **spec)
    cluster = queued(admit)

    assert ("set limits.allow_preemption" in doctor(cluster)[0]) == is_refused
    if is_refused:
        with pytest.raises(NotVerified, match="could evict other people's work"):
            cluster.pods.launch(1)
        assert api.all("pods") == []
        assert doctor(queued(admit, "limits.allow_preemption=true"))[0].startswith("ok")


def test_a_misspelt_queue_is_refused_with_the_ones_that_exist(queued, api):
    install(api)

    with pytest.raises(NotVerified, match="has no LocalQueue coarse; create it, or set queue to course"):
        queued(hold, "queue=coarse").pods.launch(1)


@pytest.mark.parametrize(
    ("message", "cause", "outlook"),
    [
        ("LocalQueue course doesn't exist", "queue-inadmissible", Outlook.FINAL),
        ("ClusterQueue gpus is inactive", "queue-inadmissible", Outlook.STUCK),
        (
            NO_FLAVOR + f"insufficient quota for {GPU} in flavor h100, request > max",
            "queue-inadmissible",
            Outlook.FINAL,
        ),
        (NO_FLAVOR + f"resource {GPU} unavailable in ClusterQueue", "queue-inadmissible", Outlook.FINAL),
        (NO_FLAVOR + "untolerated taint {a b NoSchedule <nil>} in flavor h100", "queue-inadmissible", Outlook.FINAL),
        (NO_FLAVOR + MISMATCH, "queue-inadmissible", Outlook.FINAL),
        (NO_FLAVOR + FULL, "queued", Outlook.STARTING),
        (NO_FLAVOR + f"{MISMATCH}, {FULL}", "queued", Outlook.STARTING),
        ("words of a later release", "queued", Outlook.STARTING),
    ],
)
def test_the_workload_says_whether_waiting_helps(message, cause, outlook, queued, api):
    install(api)
    cohort = held_with(message, queued(hold), api)
    finding = finding_of(cohort)

    assert (finding.cause, finding.outlook, finding.words) == (cause, outlook, message)
    with pytest.raises(NotVerified):
        cohort.assert_all_ready()


def test_without_permission_the_launch_goes_on_and_says_what_it_could_not_read(queued, api):
    install(api)
    api.forbidden |= {("list", "workloads"), ("list", "clusterqueues")}
    cluster = queued(hold)

    assert "no permission to list workloads" in finding_of(held_with(FULL, cluster, api)).words
    assert "was not looked at: no permission" in doctor(cluster)[0]


@pytest.mark.parametrize(
    ("quota", "run_says", "doctor_says"),
    [
        ({GPU: "3"}, f"allows 3 {GPU}, but the launch needs 4", "room for 3 of 4 pods; raise its nominalQuota to 4"),
        (
            {"cpu": "1500m"},
            "allows 1.5 cpu, but the launch needs 2",
            "room for 3 of 4 pods; raise its nominalQuota to 2",
        ),
        (
            {"memory": "2Gi"},
            "allows 2Gi memory, but the launch needs 4Gi",
            "room for 2 of 4 pods; raise its nominalQuota to 4Gi",
        ),
    ],
)
def test_a_queue_that_could_never_hold_the_class_fails(quota, run_says, doctor_says, queued, api):
    install(api, quota=quota)
    cluster = queued(hold, "pods.cpu=500m", "pods.memory=1Gi")
    foreseen = doctor(cluster)[0]
    cluster.gate.take_fleet()
    problem = only_problem(held_with(FULL, cluster, api, 4).assert_all_ready)

    assert (problem.cause, run_says in problem.summary) == ("queue-too-small", True)
    assert foreseen.startswith("would fail")
    assert foreseen.endswith(doctor_says)


@pytest.mark.parametrize("key", ["cohort", "cohortName"])
def test_a_queue_that_may_borrow_is_not_too_small(key, queued, api):
    install(api, quota={GPU: "1"}, **{key: "campus"})

    assert finding_of(held_with(FULL, queued(hold), api, 4)).cause == "queued"


def test_a_queue_that_holds_the_class_but_not_the_fleet_fails_nothing(queued, api):
    install(api, quota={GPU: "3"})
    cluster = queued(hold, "scale.pods=2")
    (foreseen,) = doctor(cluster)
    finding = finding_of(held_with(FULL, cluster, api, 4, node="gpu-1"))

    assert (finding.cause, finding.outlook) == ("queued", Outlook.STUCK)
    assert foreseen.startswith("missing")
    assert "room for 3 of 8 devices that tests/perf holds" in foreseen


@pytest.mark.parametrize(
    ("setup", "says"),
    [
        ({}, "ok: the queue course would admit the class"),
        ({"quota": {GPU: None}}, f"missing: the ClusterQueue gpus has no quota for {GPU}"),
        ({"namespaceSelector": None}, "missing: the namespaceSelector of the ClusterQueue gpus leaves out gpuproof"),
        (
            {"status": {"flavorsReservation": [{"name": "h100", "resources": [{"name": GPU, "total": "6"}]}]}},
            f"missing: the ClusterQueue gpus allows 8 {GPU} (6 in use): room for 2 of 4 pods",
        ),
    ],
)
def test_doctor_reads_the_cluster_queue(setup, says, queued, api):
    install(api, **setup)

    assert doctor(queued(hold))[0].startswith(says)


def test_a_pod_for_a_named_node_rules_out_the_flavors_of_other_nodes(queued, api):
    install(api, {model: {"nodeLabels": {PRODUCT_LABEL: model}} for model in ("A100", "H100")})
    queued(admit).pods.launch(1, node="gpu-2")
    (pod,) = api.all("pods")

    assert may_run_on(pod["spec"], gpu_node("gpu-2", 4))
    assert not may_run_on(pod["spec"], gpu_node("gpu-2", 4, {PRODUCT_LABEL: "A100"}))


def test_so_does_a_pod_without_a_claim_in_a_confined_run(queued, api):
    install(api, {model: {"nodeLabels": {PRODUCT_LABEL: model}} for model in ("A100", "H100")})
    cluster = queued(admit)
    api.put("nodes", gpu_node("gpu-1", 4, {PRODUCT_LABEL: "A100"}))
    cluster.site._only_nodes = ("gpu-2",)
    cluster.pods.launch(1, claim="none")
    (pod,) = api.all("pods")

    assert not may_run_on(pod["spec"], gpu_node("gpu-2", 4, {PRODUCT_LABEL: "A100"}))


@pytest.mark.parametrize(
    "flavor",
    [{"nodeLabels": {PRODUCT_LABEL: "H100"}}, {"tolerations": [{"key": PRODUCT_LABEL, "value": "H100"}]}],
    ids=["by label", "by taint"],
)
def test_a_node_in_no_flavor_is_not_verified_and_gets_no_pod(flavor, queued, api):
    install(api, {"h100": flavor})
    cluster = queued(admit, f"tolerations=[{{key: {PRODUCT_LABEL}, operator: Exists}}]")
    taints = [{"key": PRODUCT_LABEL, "value": "A100", "effect": "NoSchedule"}]
    api.put("nodes", gpu_node("gpu-2", 4, {PRODUCT_LABEL: "A100"}) | {"spec": {"taints": taints}})

    for count, node in ((1, "gpu-2"), (5, None)):
        with pytest.raises(NotVerified, match="gpu-2"):
            cluster.pods.launch(count, node=node)
    assert api.all("pods") == []
    (foreseen,) = (each for each in gpu_node_lines(cluster.read_fleet(), cluster.site) if each.state == "missing")
    assert foreseen.text.startswith("the GPUs of gpu-2 are in no flavor of the ClusterQueue gpus")


def test_a_wrong_flavor_is_no_fault_of_the_cluster_where_flavors_cannot_be_read(queued, api):
    def wrong_flavor(pod):
        pod["metadata"]["labels"]["kueue.x-k8s.io/managed"] = "true"
        pod["spec"]["nodeSelector"], pod["status"] = {PRODUCT_LABEL: "A100"}, {"phase": "Pending"}

    install(api)
    api.forbidden.add(("list", "resourceflavors"))

    assert finding_of(held_with("", queued(wrong_flavor), api, node="gpu-1")).cause == "outside-queue"


@pytest.mark.parametrize(
    ("change", "drafted"),
    [(hold, {"queue": "course"}), (start, {"queue": "course", "limits": {"allow_unqueued": True}})],
)
def test_init_drafts_a_queue_that_a_run_accepts(change, drafted, queued, api):
    install(api)
    cluster, settings = queued(change, "queue=null"), {}
    warnings = draft_queue(cluster.client, cluster.site, settings)

    assert (settings, bool(warnings)) == (drafted, "limits" in drafted)


def test_init_does_not_choose_between_queues(queued, api):
    install(api)
    api.put("localqueues", named("research", spec={}))
    cluster, settings = queued(hold, "queue=null"), {}

    assert "(course, research)" in draft_queue(cluster.client, cluster.site, settings)[0]
    assert settings == {}
