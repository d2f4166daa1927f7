"""Discovery and room, on labels as GPU Feature Discovery really writes them."""

import pytest

from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.fleet.devices import gpus_requested
from gpuproof.fleet.discovery import discover
from gpuproof.fleet.offers import offer_for
from gpuproof.kube.kinds import NODE
from gpuproof.kube.selectors import may_run_on
from gpuproof.site import Claim, Site


def node(labels, capacity, allocatable=None, name="gpu-1", **spec):
    def nvidia(mapping):
        return {f"nvidia.com/{key}": str(value) for key, value in mapping.items()}

    status = {
        "capacity": nvidia(capacity),
        "allocatable": nvidia(allocatable or capacity),
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"metadata": {"name": name, "labels": nvidia(labels)}, "spec": spec, "status": status}


def fleet_of(*nodes, **site):
    class OnlyNodes:
        def items(self, kind, **_):
            return list(nodes) if kind is NODE else []

    return discover(OnlyNodes(), Site(context="any", **site))


@pytest.mark.parametrize(
    ("labels", "capacity", "found"),
    [
        (
            {"gpu.product": "NVIDIA-H100-80GB-HBM3", "mig.strategy": "single"},
            {"gpu": 1},
            "NVIDIA-H100-80GB-HBM3 as nvidia.com/gpu",
        ),
        ({"gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}, {"gpu": 7}, "A100-SXM4-40GB MIG 1g.5gb as nvidia.com/gpu"),
        (
            {"gpu.product": "H100", "gpu.replicas": 0},
            {"gpu": 0, "mig-3g.40gb": 1},
            "H100 MIG 3g.40gb as nvidia.com/mig-3g.40gb",
        ),
        ({"gpu.product": "Tesla-T4-SHARED", "gpu.replicas": 4}, {"gpu": 16}, "Tesla-T4 time-slicing as nvidia.com/gpu"),
        (
            {"gpu.product": "Tesla-T4", "gpu.replicas": 4},
            {"gpu": 0, "gpu.shared": 16},
            "Tesla-T4 time-slicing as nvidia.com/gpu.shared",
        ),
        ({"gpu.product": "A100-MIG-1g.5gb-SHARED"}, {"gpu": 14}, "A100 MIG 1g.5gb time-slicing as nvidia.com/gpu"),
        ({"gpu.product": "L4-SHARED", "gpu.sharing-strategy": "mps"}, {"gpu": 2}, "L4 mps as nvidia.com/gpu"),
    ],
)
def test_each_way_to_offer_a_gpu_is_understood(labels, capacity, found):
    assert [str(pool.kind) for pool in fleet_of(node(labels, capacity)).pools] == [found]


def test_a_product_is_matched_whole():
    fleet = fleet_of(node({"gpu.product": "NVIDIA-L40S"}, {"gpu": 4}))

    assert offer_for(fleet, Claim(product="NVIDIA-L4")).pools == []
    assert offer_for(fleet, Claim(product="nvidia-l40s")).pools == fleet.pools


@pytest.mark.parametrize(
    ("second", "claim", "cause"),
    [
        (node({}, {"gpu": 3}, name="b"), Claim(count=2), "too-few-slices"),
        (node({}, {"gpu": 3}, {"gpu": 2}, name="b"), Claim(), "unhealthy-devices"),
        (node({}, {"gpu": 3}, name="b", unschedulable=True), Claim(), "node-cordoned"),
    ],
)
def test_a_shortage_fails_with_its_cause(second, claim, cause):
    with pytest.raises(CheckFailed) as failure:
        offer_for(fleet_of(node({}, {"gpu": 3}), second), claim).require_room(6 // claim.count, "pods")

    assert [problem.cause for problem in failure.value.problems] == [cause]


def test_a_cluster_without_gpus_fails():
    with pytest.raises(CheckFailed, match="room for 0 of 1"):
        offer_for(fleet_of(), Claim()).require_room(1, "pods")


def test_room_lost_to_an_exclusion_is_unverified():
    with pytest.raises(NotVerified, match="excluded nodes leave room for 0 of 2"):
        offer_for(fleet_of(node({}, {"gpu": 3}), limits={"exclude_nodes": ["gpu-1"]}), Claim()).require_room(2, "pods")


def test_devices_are_counted_as_the_scheduler_counts_them():
    def container(count, **more):
        return {"resources": {"limits": {"nvidia.com/gpu": str(count)}}, **more}

    running = [container(1), container(1)]
    assert gpus_requested({"containers": running, "initContainers": [container(1)]}) == {"nvidia.com/gpu": 2}
    assert gpus_requested({"containers": running, "initContainers": [container(4)]}) == {"nvidia.com/gpu": 4}
    assert gpus_requested({"containers": running, "initContainers": [container(1, restartPolicy="Always")]}) == {
        "nvidia.com/gpu": 3
    }


def test_a_pod_that_could_not_run_on_our_node_is_not_waiting_for_us():
    tainted = node(
        {"gpu.product": "A100"}, {"gpu": 1}, taints=[{"key": "gpu", "value": "a100", "effect": "NoSchedule"}]
    )
    tolerant = {"tolerations": [{"key": "gpu", "value": "a100"}]}

    assert may_run_on(tolerant, tainted)
    assert not may_run_on({"tolerations": [{"key": "gpu", "value": "h100"}]}, tainted)
    assert not may_run_on(tolerant | {"nodeSelector": {"nvidia.com/gpu.product": "H100"}}, tainted)


@pytest.mark.parametrize(
    ("labels", "declared", "hardware", "may_share"),
    [
        ({}, False, "unlabelled", True),
        ({}, True, "unlabelled", False),
        ({"accelerator": "nvidia-l4"}, False, "nvidia-l4", False),
        ({"accelerator": "nvidia-l4", "gpu-sharing-strategy": "time-sharing"}, True, "nvidia-l4 time-slicing", True),
        ({"accelerator": "nvidia-l4", "gpu-sharing-strategy": "mps"}, False, "nvidia-l4 mps", True),
        ({"accelerator": "nvidia-a100", "gpu-partition-size": "1g.5gb"}, False, "nvidia-a100 MIG 1g.5gb", False),
    ],
)
def test_unknown_sharing_is_not_exclusive_and_gkes_labels_are_read(labels, declared, hardware, may_share):
    bare = node({}, {"gpu": 4})
    bare["metadata"]["labels"] = {f"cloud.google.com/gke-{key}": value for key, value in labels.items()}
    (pool,) = fleet_of(bare, gpus={"unlabelled_are_exclusive": declared}).pools
    assert not pool.may_share_with_tenants

    pool.used_by_others = 1
    assert (pool.kind.hardware, pool.may_share_with_tenants) == (hardware, may_share)
