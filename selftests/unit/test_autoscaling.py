"""Autoscaled pools, on the API server in memory. gpu-1 and gpu-2 are fixed nodes of four GPUs."""

from datetime import UTC, datetime

import pytest

from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.fleet.devices import DeviceKind, Placement
from gpuproof.fleet.offers import offer_for
from gpuproof.pods.autoscaler_events import is_an_autoscalers, with_autoscaling
from gpuproof.pods.diagnosis import diagnose
from gpuproof.pods.members import Member, Outlook
from gpuproof.preflight.autoscaling import autoscaler_warnings, describe_pools, room_with_growth
from gpuproof.safety.waiting_tenants import WaitingTenants
from selftests.unit.fake_api import GPU, gpu_node, gpu_pod

POOL = {"karpenter.sh/nodepool": "l4"}
AUTOSCALED = f"autoscaled=[{{selector: {{karpenter.sh/nodepool: l4}}, resources: {{{GPU}: 2}}, max_nodes: 3}}]"
LEAVING = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}


def pool_node(name, gpus=2, **spec):
    return gpu_node(name, gpus, {"nvidia.com/gpu.product": "H100", **POOL}) | {"spec": spec}


def waiting_member():
    placement = Placement((DeviceKind(GPU, "H100"),), autoscaled=tuple(POOL.items()))
    member = Member("ours", "gpuproof", "main", "image", placement, 1)
    member.pod = gpu_pod("ours", 1)
    return member


@pytest.mark.parametrize(
    ("reason", "message", "cause", "outlook"),
    [
        ("TriggeredScaleUp", "pod triggered scale-up: [{l4 0->1 (max: 3)}]", "slow-scale-up", Outlook.STARTING),
        ("Nominated", "Pod should schedule on: nodeclaim/l4-x", "slow-scale-up", Outlook.STARTING),
        (
            "NotTriggerScaleUp",
            "pod didn't trigger scale-up: 1 max node group size reached",
            "no-scale-up",
            Outlook.STUCK,
        ),
        ("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 not ready for scale-up", "no-scale-up", Outlook.STARTING),
        (
            "FailedScheduling",
            "Failed to schedule pod, no instance type has enough resources",
            "no-scale-up",
            Outlook.STUCK,
        ),
        ("FailedScaleUp", "Node scale up in zones a failed: GCE out of resources.", "cloud-has-no-gpus", Outlook.STUCK),
    ],
)
def test_the_autoscalers_event_explains_a_waiting_pod(reason, message, cause, outlook, cluster_with):
    member = waiting_member()
    member.autoscaler_event = reason, message

    finding = with_autoscaling(diagnose(member, 1, None), member, {}, cluster_with(AUTOSCALED).site)

    assert is_an_autoscalers({"reason": reason, "message": message})
    assert (finding.cause, finding.outlook, finding.words) == (cause, outlook, message)


def test_the_schedulers_event_is_not_karpenters():
    assert not is_an_autoscalers({"reason": "FailedScheduling", "message": "0/2 nodes are available"})


def test_a_pod_for_a_node_that_is_scaled_down_blames_nobody(cluster_with):
    member = waiting_member()
    member.placement = Placement(member.placement.kinds, node="l4-1")
    nodes = {"l4-1": pool_node("l4-1", taints=[LEAVING])}

    assert (
        with_autoscaling(diagnose(member, 1, None), member, nodes, cluster_with(AUTOSCALED).site).cause == "scaled-down"
    )


def test_only_a_new_node_may_lack_its_gpus(cluster_with, api):
    cluster, new, old = cluster_with(AUTOSCALED), pool_node("l4-new"), pool_node("l4-old")
    for node in (new, old):
        del node["status"]["capacity"][GPU]
    api.put("nodes", new, old, pool_node("l4-leaving", taints=[LEAVING]))
    new["metadata"]["creationTimestamp"] = datetime.now(UTC).isoformat()

    fleet = cluster.gate.read_fleet()

    (pool,) = fleet.autoscaled
    assert (pool.nodes, pool.starting, pool.leaving) == (["l4-old"], ["l4-new"], ["l4-leaving"])
    assert fleet.missing == {"l4-old": 2}


def test_a_new_node_that_breaks_or_has_not_started_is_never_passed_over(cluster_with, api):
    cluster, broken, starting = cluster_with(AUTOSCALED), pool_node("l4-broken"), pool_node("l4-starting")
    broken["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    del starting["status"]["capacity"][GPU]
    api.put("nodes", broken, starting)
    for node in (broken, starting):
        node["metadata"]["creationTimestamp"] = datetime.now(UTC).isoformat()

    fleet = cluster.gate.whole_fleet()

    assert [(pool.node, pool.obstacle.cause) for pool in fleet.pools if pool.obstacle] == [("l4-broken", "node-lost")]
    assert cluster.journal.gaps == ["l4-starting had only just been added, and offered no GPU yet"]


@pytest.mark.parametrize(
    ("waiting", "to_come"),
    [
        ([gpu_pod(name, 1) for name in "abc"], 1),
        ([gpu_pod("too-large", 4), gpu_pod("no-gpu", 0)], 3),
        ([gpu_pod("elsewhere", 1, nodeSelector={"karpenter.sh/nodepool": "t4"})], 3),
    ],
)
def test_the_nodes_that_other_peoples_pods_wait_for_are_not_ours(waiting, to_come, cluster_with, api):
    cluster = cluster_with(AUTOSCALED)
    api.put("pods", *waiting)

    assert cluster.read_fleet().autoscaled[0].nodes_to_come == to_come


def test_the_cpus_of_our_earlier_pods_count_towards_the_ceiling(cluster_with, api):
    cluster = cluster_with(AUTOSCALED.replace("max_nodes: 3", "max_nodes: 1"), "pods.cpu='9'")
    api.put("nodes", pool_node("l4-1"))
    api.put("pods", gpu_pod("earlier", 1, "l4-1", labels={"gpuproof.io/run": "ours"}, cpu="9"))
    cluster.gate.take_fleet()

    with pytest.raises(NotVerified, match="only 8 of 9 fit now"):
        cluster.pods.launch(9)


def test_a_tenant_who_waits_for_a_node_that_was_added_for_us_is_noticed(cluster_with, api):
    cluster = cluster_with(AUTOSCALED)
    api.put("pods", gpu_pod("theirs", 1, nodeSelector=POOL))
    tenants = WaitingTenants(cluster.gate.run, cluster.read_fleet()).start()
    api.put("nodes", pool_node("l4-1"))
    api.put("pods", gpu_pod("ours", 2, "l4-1", labels={"gpuproof.io/run": "ours"}))
    try:
        assert tenants.blocked_by({("l4-1", GPU)}) == "research/theirs"
    finally:
        tenants.watch.stop()


def test_doctor_says_that_an_excluded_node_keeps_its_pool_from_growing(cluster_with, api):
    cluster = cluster_with(AUTOSCALED, "limits.exclude_nodes=[l4-1]")
    api.put("nodes", pool_node("l4-1"))

    assert "cannot be kept off l4-1" in next(describe_pools(cluster.read_fleet(), cluster.site)).text


@pytest.mark.parametrize(("cpu", "most"), [("1", 8 + 6), ("9", 8 + 3)])
def test_a_launch_stays_within_the_ceiling_by_gpus_and_by_cpus(cpu, most, cluster_with, api):
    cluster = cluster_with(AUTOSCALED, f"pods.cpu='{cpu}'")
    api.put("nodes", pool_node("l4-1"))

    with pytest.raises(NotVerified, match=f"only {most} of {most + 1} fit now"):
        cluster.pods.launch(most + 1)

    assert api.all("pods") == []


def test_the_gate_holds_the_ceiling_for_any_placement(cluster_with, api):
    cluster = cluster_with(AUTOSCALED)
    cluster.gate.take_fleet()

    with pytest.raises(NotVerified, match="past its 3 nodes"):
        cluster.pods.launch_on([waiting_member().placement] * 2)

    assert api.all("pods") == []


def test_doctor_foresees_a_class_too_large_for_an_empty_pool(cluster_with):
    cluster = cluster_with(AUTOSCALED)
    fleet = cluster.read_fleet()

    def forecast(size):
        return room_with_growth(fleet, offer_for(fleet, cluster.site.scale.claim), size, cluster.pods.cpu_and_memory)

    assert forecast(8 + 6).state == "ok"
    with pytest.raises(NotVerified, match="the empty pools can hold 6 of 15"):
        forecast(15)


def test_doctor_names_a_full_pool_and_its_nodes_in_the_inventory(cluster_with, api):
    cluster = cluster_with(AUTOSCALED, f"inventory=[{{product: H100, nodes: [l4-1], resources: {{{GPU}: 2}}}}]")
    api.put("nodes", *map(pool_node, ("l4-1", "l4-2", "l4-3")))

    listed, full = describe_pools(cluster.read_fleet(), cluster.site)

    assert (listed.state, full.state) == ("would fail", "missing")
    assert "l4-1 would count as lost" in listed.text
    assert "raise autoscaled[].max_nodes above 3" in full.text


@pytest.mark.parametrize("autoscaler", ["Karpenter", "cluster-autoscaler", None])
def test_init_points_to_an_autoscaler(autoscaler, cluster_with, api):
    api.groups += ["karpenter.sh/v1"] * (autoscaler == "Karpenter")
    api.put("configmaps", *[{"metadata": {"name": "cluster-autoscaler-status"}}] * (autoscaler == "cluster-autoscaler"))
    api.put("nodes", pool_node("l4-1"))
    cluster = cluster_with()

    warnings = autoscaler_warnings(cluster.client, cluster.read_fleet())

    expected = [f"{autoscaler} runs here. GPU nodes are in karpenter.sh/nodepool=l4"] if autoscaler else []
    assert [warning.partition(". Name")[0] for warning in warnings] == expected


def test_pools_that_overlap_are_refused(cluster_with):
    pool = f"resources: {{{GPU}: 1}}, max_nodes: 1"

    with pytest.raises(InputError, match="the selector a=b also selects the nodes of a=b,c=d"):
        cluster_with(f"autoscaled=[{{selector: {{a: b}}, {pool}}}, {{selector: {{a: b, c: d}}, {pool}}}]")
