"""GPU nodes are understood with or without NVIDIA's labels, and `doctor` and `init` say what a run would meet."""

from types import SimpleNamespace

import pytest

from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.fleet.devices import DeviceKind
from gpuproof.fleet.discovery import discover
from gpuproof.fleet.inventory import missing_devices
from gpuproof.fleet.offers import offer_for
from gpuproof.nodes.inventory import assert_inventory_matches
from gpuproof.nodes.labels import (
    assert_drivers_agree,
    assert_labels_are_sound,
    assert_mig_layouts_hold,
    remarks_on_nodes,
)
from gpuproof.preflight.gpu_nodes import drafted_keys, gpu_node_lines, inventory_lines
from gpuproof.site import Claim, Site
from selftests.unit.fake_api import GPU
from selftests.unit.fake_cluster import only_problem
from selftests.unit.gpu_nodes import gke, karpenter, labelled, node

A100 = "NVIDIA-A100-SXM4-40GB"
SOUND = node(labelled(count=2), name="sound", gpu=2)
LISTED = [{"product": A100, "nodes": ["sound"], "resources": {GPU: 2}}]
OLD_IMAGE = "docker.io/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime"
INSTINCT = node({"amd.com/gpu.product-name": "Instinct_MI210"}, resources={"amd.com/gpu": "4"})


def look_at(*nodes, **keys):
    site = Site(context="any", **keys)
    return discover(SimpleNamespace(items=lambda kind, **_: list(nodes) if kind.name == "Node" else []), site), site


def forecast(*nodes, state, **keys):
    return [line.text for line in gpu_node_lines(*look_at(*nodes, **keys)) if line.state == state]


@pytest.mark.parametrize(
    ("labels", "offered", "hardware", "replicas"),
    [
        (gke("nvidia-l4"), 2, "nvidia-l4", 1),
        (gke("nvidia-l4", clients=4), 4, "nvidia-l4 time-slicing", 4),
        (gke("nvidia-l4", "something-new", 2), 4, "nvidia-l4 unknown-sharing", 2),
        (gke("nvidia-tesla-a100", partition="1g.5gb", clients=2), 14, "nvidia-tesla-a100 MIG 1g.5gb time-slicing", 2),
        (gke("nvidia-l4", clients=3) | labelled("NVIDIA-L4", count=1), 3, "NVIDIA-L4 time-slicing", 3),
        (karpenter("a10g", 4), 4, "a10g", 1),
        (karpenter("t4", 1, "eks.amazonaws.com/instance-gpu-"), 5, "t4 unknown-sharing", 5),
        (karpenter("h100", 2, "karpenter.azure.com/sku-gpu-"), 2, "h100", 1),
        (
            {"kubernetes.azure.com/accelerator": "nvidia", "node.kubernetes.io/instance-type": "NC6s"},
            1,
            "unlabelled-NC6s",
            1,
        ),
        (labelled(count=2), 20, f"{A100} unknown-sharing", 10),
        (labelled(count=2, strategy="mixed"), 4, f"{A100} unknown-sharing", 2),
        (labelled("NVIDIA-GB10", count=1, memory=None), 1, "NVIDIA-GB10", 1),
    ],
)
def test_a_healthy_node_is_understood(labels, offered, hardware, replicas):
    fleet, site = look_at(node(labels, gpu=offered), SOUND, gpus={"operator": True})
    assert_labels_are_sound(fleet, site)

    assert (fleet.pools[0].kind.hardware, fleet.pools[0].replicas) == (hardware, replicas)


def test_no_exclusive_claim_goes_to_a_shared_card():
    shared = node(gke("nvidia-l4", clients=4), name="shared", gpu=4)
    fleet, _ = look_at(shared, node(labelled(count=1), name="tripled", gpu=3), SOUND)
    exclusive, time_sliced = (offer_for(fleet, Claim(sharing=each)) for each in ("none", "time-slicing"))

    assert (exclusive.room(exclusive.usable), fleet.nodes_for(exclusive.placement)) == (2, {"sound"})
    assert exclusive.placement.avoid == ("tripled",)  # it has the same product label
    assert (time_sliced.room(time_sliced.usable), time_sliced.placement.avoid) == (4, ("sound", "tripled"))


@pytest.mark.parametrize(("cards", "slices", "offered"), [(2, 7, 4), (4, 21, 2)])
def test_a_multiple_of_the_whole_cards_beside_slices_is_sharing(cards, slices, offered):
    fleet, site = look_at(node(labelled(count=cards, strategy="mixed"), gpu=offered, **{"mig-1g.5gb": slices}))
    assert_mig_layouts_hold(fleet, site)

    (remark,) = remarks_on_nodes(fleet)
    assert remark.startswith(f"gpu-1: {offered} nvidia.com/gpu are offered on 1 whole card")
    assert remark.endswith(f"shared {offered} ways, by sharing of an unknown kind")


@pytest.mark.parametrize(
    ("labels", "offered", "says"),
    [
        (labelled(count=2), 5, "the labels count 2 devices, but 5 are offered"),
        (labelled(count=4), 2, "the labels count 4 devices, but 2 are offered"),
        (karpenter("a10g", 4), 3, "the cloud's labels count 4 cards, but 3 nvidia.com/gpu are offered"),
        (gke("nvidia-l4", clients=4), 6, "share each GPU 4 ways, but 6 nvidia.com/gpu are offered"),
        (gke("nvidia-l4") | {"nvidia.com/gpu.deploy.gpu-feature-discovery": "true"}, 1, "are missing"),
    ],
)
def test_counts_that_do_not_add_up_are_a_fault(labels, offered, says):
    problem = only_problem(assert_labels_are_sound, *look_at(node(labels, gpu=offered), SOUND))

    assert (problem.cause, problem.nodes) == ("gpu-labels", ["gpu-1"])
    assert says in problem.summary


INVALID = {"product": f"{A100}-MIG-INVALID", "count": 0, "replicas": 0, "memory": 0}


@pytest.mark.parametrize(
    ("labels", "cause", "says", "advice"),
    [
        (labelled(**INVALID, mig_config="all-balanced"), "mig-layout", "several sizes of slice", "'mixed'"),
        (labelled(**INVALID, mig_config="all-enabled"), "mig-layout", "makes no slices", "slices of one size"),
        (labelled(**INVALID, mig_config="course"), "mig-layout", "or leaves a card whole", "'mixed'"),
        (labelled(count=1, strategy="none", mig_config="all-1g.5gb"), "mig-layout", "strategy 'none'", "'single'"),
        (
            labelled(count=1, mig_config="all-1g.5gb", **{"gpu-driver-upgrade-state": "drain-required"}),
            "missing-gpu",
            "upgrade is in the state drain-required",
            "wait for the upgrade",
        ),
        (
            labelled(count=1, mig_config="all-1g.5gb", gpu_deploy_operands="false"),
            "missing-gpu",
            "gpu.deploy.operands=false keeps the device plugin off",
            "set that label to true",
        ),
    ],
)
@pytest.mark.parametrize("check", [assert_inventory_matches, assert_mig_layouts_hold])
def test_labels_that_say_why_nothing_is_offered_are_believed(check, labels, cause, says, advice):
    problem = only_problem(check, *look_at(node(labels, gpu=0), SOUND, inventory=LISTED))

    assert (problem.cause, problem.nodes) == (cause, ["gpu-1"])
    assert says in problem.summary
    assert advice in problem.advice


def test_a_clouds_gpu_node_without_a_device_plugin_is_missed():
    problem = only_problem(assert_inventory_matches, *look_at(node(gke("nvidia-l4")), SOUND, inventory=LISTED))

    assert (problem.cause, problem.nodes) == ("missing-gpu", ["gpu-1"])


def test_a_site_file_that_says_unlabelled_still_fits():
    listed = [{"product": "unlabelled", "nodes": ["gpu-1"], "resources": {GPU: 2}}]
    fleet, site = look_at(node(gke("nvidia-l4"), gpu=2), inventory=listed)
    assert_inventory_matches(fleet, site)

    assert offer_for(fleet, Claim(product="unlabelled")).pools == fleet.pools


@pytest.mark.parametrize(
    ("product", "name", "uuid", "hardware"),
    [
        ("", "NVIDIA A100-SXM4-80GB", "GPU-1", "NVIDIA-A100-SXM4-80GB"),
        ("", "NVIDIA A30 MIG 1g.6gb", "MIG-1", "NVIDIA-A30 MIG 1g.6gb"),
        ("", "NVIDIA A30", "MIG-1", "NVIDIA-A30 MIG slice"),
        ("a100", "NVIDIA A30", "GPU-1", "a100"),
    ],
)
def test_without_a_product_label_the_device_names_its_model(product, name, uuid, hardware):
    assert DeviceKind(GPU, "a100", product=product).as_reported([{"name": name, "uuid": uuid}]).hardware == hardware


def test_a_driver_that_no_label_gives_is_asked_of_the_device():
    fleet, site = look_at(node(gke("nvidia-l4"), gpu=1), gpus={"drivers": ["580"]})

    assert_drivers_agree(fleet, site, lambda nodes: dict.fromkeys(nodes, "580.65.06"))
    with pytest.raises(CheckFailed, match=r"the driver is 535\.230\.02"):
        assert_drivers_agree(fleet, site, lambda nodes: dict.fromkeys(nodes, "535.230.02"))
    with pytest.raises(NotVerified, match="gpu-1"):
        assert_drivers_agree(fleet, site, lambda nodes: {})


@pytest.mark.parametrize(
    ("labels", "resources", "listed_as"),
    [
        (INSTINCT["metadata"]["labels"], {"amd.com/gpu": "4"}, "4 amd.com/gpu (AMD Instinct MI210)"),
        ({}, {"amd.com/cpx_nps4": "64"}, "64 amd.com/cpx_nps4 (AMD GPUs of an unknown model)"),
        ({"beta.amd.com/gpu.device-id.740f": "2"}, {"amd.com/gpu": "2"}, "2 amd.com/gpu (AMD device 740f)"),
        ({"feature.node.kubernetes.io/amd-gpu": "true"}, {}, "AMD GPUs of an unknown model, none on offer"),
        (karpenter("v520", 2, maker="amd"), {}, "2 x AMD v520, none on offer"),
        (
            {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.workload.config": "vm-passthrough"},
            {"nvidia.com/GA102GL_A10": "2"},
            "2 nvidia.com/GA102GL_A10 for virtual machines",
        ),
    ],
)
def test_other_gpus_are_listed_as_not_tested(labels, resources, listed_as):
    nodes = node(labels, resources=resources), SOUND
    fleet, site = look_at(*nodes, inventory=LISTED)
    keys, warnings = drafted_keys(fleet, site)

    with pytest.raises(NotVerified) as reason:
        assert_inventory_matches(fleet, site)
    assert f"gpu-1, with {listed_as}. " in str(reason.value)
    assert list(inventory_lines(fleet, site)) == [("missing", str(reason.value))]
    assert (keys, warnings) == ({"limits": {"exclude_nodes": ["gpu-1"]}}, [f"not tested: gpu-1, with {listed_as}"])
    assert_inventory_matches(*look_at(*nodes, inventory=LISTED, **keys))


def test_amd_gpus_are_never_reported_as_missing():
    fleet, site = look_at(
        INSTINCT, inventory=[{"product": "MI210", "nodes": ["gpu-1"], "resources": {"amd.com/gpu": 4}}]
    )

    assert missing_devices(fleet, site, {}) == {}
    with pytest.raises(NotVerified, match="not tested"):
        assert_inventory_matches(fleet, site)
    with pytest.raises(NotVerified, match="cannot test the GPUs of gpu-1"):
        offer_for(fleet, Claim()).require_room(1, "pods")


def test_a_listed_amd_node_that_has_gone_is_missed():
    amd = {"product": "MI210", "nodes": ["instinct"], "resources": {"amd.com/gpu": 4}}
    fleet, site = look_at(SOUND, inventory=[*LISTED, amd])

    with pytest.raises(CheckFailed, match=r"expected AMD GPUs, found none \[missing-gpu\]\s+nodes: instinct"):
        assert_inventory_matches(fleet, site)


def test_an_amd_gpu_does_not_hide_a_dead_nvidia_card_beside_it():
    both = node(labelled(count=1) | {"feature.node.kubernetes.io/amd-gpu": "true"}, gpu=0)
    fleet, site = look_at(both, SOUND, inventory=LISTED)

    assert only_problem(assert_inventory_matches, fleet, site).cause == "missing-gpu"
    assert "limits" not in drafted_keys(fleet, site)[0]


def test_gkes_mps_is_avoided_and_not_verified():
    nodes = node(gke("nvidia-l4", "mps", 4), gpu=4), node(gke("nvidia-l4"), name="whole", gpu=1)
    offer = offer_for(look_at(*nodes)[0], Claim())

    assert offer.placement.avoid == ("gpu-1",)
    with pytest.raises(NotVerified, match=r"room for 1 of 5 pods: the GPUs of gpu-1 .* needs hostIPC"):
        offer.require_room(5, "pods")
    assert only_problem(offer.require_room, 6, "pods").cause == "too-few-slices"
    (line,) = forecast(*nodes, state="missing")
    assert line.endswith("add these to limits.exclude_nodes")


@pytest.mark.parametrize(
    ("labels", "image", "better"),
    [
        (labelled("NVIDIA-B200", count=1, gpu_compute_major=10, gpu_compute_minor=0), OLD_IMAGE, "cuda12.8"),
        (gke("nvidia-b200"), OLD_IMAGE, "cuda12.8"),
        (gke("nvidia-tesla-p100"), None, "cuda12.4"),
        (karpenter("v100", 1), "pytorch/pytorch:2.11.0-cuda12.8-cudnn9-runtime", "2.9.1"),
        (labelled("NVIDIA-GB10", count=1, gpu_compute_major=12, gpu_compute_minor=1), None, None),
        (karpenter("v100", 1), None, None),
        (gke("nvidia-b200"), "registry.example/own:1", None),
    ],
)
def test_doctor_compares_the_gpus_with_the_images_kernels(labels, image, better):
    lines = forecast(node(labels, gpu=1), state="would fail", pods={"image": image} if image else {})

    assert [better in line.partition("set pods.image to")[2] for line in lines] == [True] * bool(better)


def test_init_drafts_pods_that_run_and_fit():
    small = node(gke("nvidia-tesla-p4", clients=4), resources={"cpu": "3920m", "memory": "12Gi"}, gpu=4)
    keys, _ = drafted_keys(*look_at(small))

    assert len(forecast(small, state="would fail")) == 3
    assert keys == {"pods": {"image": OLD_IMAGE, "cpu": "784m", "memory": "2457Mi"}}
    assert forecast(small, state="would fail", **keys) == []


def test_doctor_says_when_a_known_limit_matches_nothing():
    limits = [{"model": model, "pcie_width": 8, "reason": "riser"} for model in ("a100-sxm4-40gb", "L4")]

    assert forecast(SOUND, state="ok", perf={"known_limits": limits}) == [
        "known limit of a100-sxm4-40gb: PCIe x8 (riser)",
        f"no GPU matches the known limit of L4: PCIe x8 (riser); the models are {A100}",
    ]
