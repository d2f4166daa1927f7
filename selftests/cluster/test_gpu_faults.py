"""Every fault of the sandbox's GPUs, met by the check that should find it."""

import re

import pytest

from gpuproof.sandbox.world.fleets import small
from selftests.harness import gpuproof, run, settings

SLICES, GPUS = small()[1].devices, small()[2].devices
SLICE, CARD = SLICES[3].uuid, SLICES[3].card_uuid
TICKET = r"PCI address: 00000000:17:00.0\s+serial number: \d{13}\s+VBIOS: 92"
GPU_NODES = {"a100-1", "a100-2", "h100-1", "mixed-3"}  # the last comes with phantom-gpus

# Fault: the check, what its failure must say, and the nodes that it must name.
FAILURES = {
    "missing-gpu": ("inventory", r"expected 14 nvidia.com/gpu .* found 7 nvidia.com/gpu", {"a100-2"}),
    "mig-layout": ("mig_layouts", r"all-1g.5gb is said to have succeeded, but the node offers no slices", {"a100-2"}),
    "operator-not-ready": ("operator", r"nvidia-dcgm-exporter is ready on 0 of 4 nodes.*ImagePull", GPU_NODES),
    "driver-skew": ("drivers", r"driver is 550.54.15, where the site file expects 580.126.20", {"a100-2"}),
    "claimless-access": ("claimless", r"1 of 4 pods see GPUs without a claim", {"a100-2"}),
    "nvml-unknown-error": ("cards_are_healthy", r"7 of 16 pods.*NVML failed: Unknown Error", {"a100-2"}),
    "no-kernel-image": ("images_support", r"in \S*pytorch/pytorch\S+ on NVIDIA-B200.*needs sm_100", {"b200-1"}),
    "no-cuda": ("matmul", r"7 of 16 pods.*would use the CPU", {"a100-2"}),
    "wrong-results": ("matmul", rf"1 of 16 pods .* on {SLICE}.*off by.*matmul: 15 of 16 devices; 1 failed", {"a100-2"}),
    "slow-gpu": ("matmul", rf"{SLICE}.* fp32: [\d.]+ TFLOPS \(baseline [\d.]+, bound [\d.]+; siblings'", {"a100-2"}),
    "power-brake": ("cards_are_healthy", rf"{CARD} is slowed under load by power brake.*{TICKET}", {"a100-2"}),
    "pcie-degraded": ("cards_are_healthy", rf"{CARD} has a link of Gen4 x4 under load, where Gen4 x16", {"a100-2"}),
    "ecc-errors": ("cards_are_healthy", rf"{GPUS[1].uuid} has 2 uncorrectable ECC errors and a row remap", {"h100-1"}),
    "overheating": ("burn", rf"{GPUS[0].uuid} lost \d+% of its speed", {"h100-1"}),
    "small-shm": ("shared_memory", r"have 64 MiB in /dev/shm", None),  # wherever the notebook ran
    "phantom-gpus": (
        "mig_layouts",
        r"has 2 cards and its slices .* take 2, so it cannot have the 2 whole",
        {"mixed-3"},
    ),
    "operand-unscheduled": ("operator", r"nvidia-dcgm is ready on 2 of 3 nodes.*Insufficient ephemeral", {"h100-1"}),
    "ranks-missing": ("node_sum_together", r"claimed 2 GPUs, but CUDA sees 1.*all-reduce: 0 of 1 nodes", {"h100-1"}),
    "memory-held": ("keeps_what", rf"{GPUS[0].uuid} is not shared, but 70000 of its 81559 MiB were in", {"h100-1"}),
    "brake-at-full-load": ("burn", rf"{CARD} is slowed under load by power brake", {"a100-2"}),
    "mps-shm-hidden": ("images_support", r"cannot reach MPS, since a volume at /dev/shm hides", {"mps-2"}),
    "noisy-neighbour": ("slice_ignores", rf"{SLICE} is [34]\d% slower beside {SLICES[5].uuid}", {"a100-2"}),
}
# These do not disturb each other, and share a run to save time.
TOGETHER = [
    ("missing-gpu", "operator-not-ready", "driver-skew", "claimless-access", "small-shm", "phantom-gpus"),
    ("mig-layout", "no-kernel-image"),
    ("power-brake", "pcie-degraded", "ecc-errors", "overheating", "noisy-neighbour"),
    ("operand-unscheduled", "ranks-missing", "memory-held", "brake-at-full-load"),
]
ALONE = [fault for fault in FAILURES if not any(fault in group for group in TOGETHER)]
# Where the cause has another name than the fault. It must be given, and the causes after it may be.
CAUSES = {
    "nvml-unknown-error": ["nvml-error"],
    "overheating": ["overheating", "slow-gpu"],
    "phantom-gpus": ["mig-layout"],
    "operand-unscheduled": ["operator-not-ready"],
    "ranks-missing": ["wrong-devices"],
    "brake-at-full-load": ["power-brake", "slow-gpu"],
}
TESTED = {*FAILURES, "noisy-gpu", "slice-size", "slice-memory", "power-cap", "unknown-model", "unified-memory"}
TESTED |= {"narrow-slot", "tenant-draws-power"}


def only_pod_of(outcome, check):
    (result,) = (each for each in outcome.results["checks"] if check in each["id"].partition("::")[2])
    (launch,) = (record for record in result["records"] if record["kind"] == "launch")
    (pod,) = launch["members"]
    return pod


@pytest.mark.caught
@pytest.mark.parametrize("faults", TOGETHER + [(fault,) for fault in ALONE], ids="+".join)
def test_gpu_faults_fail_with_their_causes(faults, sandbox_with, tmp_path):
    checks = " or ".join(FAILURES[fault][0] for fault in faults)
    outcome = sandbox_with(*faults).run(tmp_path, "-k", checks).expect("failed")

    unexplained = outcome.collected("problems")
    for fault in faults:
        check, says, nodes = FAILURES[fault]
        (result,) = (each for each in outcome.results["checks"] if check in each["id"].partition("::")[2])
        causes = CAUSES.get(fault, [fault])
        problems = [each for each in result["problems"] if each["cause"] in causes]
        named = {node for problem in problems for node in problem["nodes"]}
        assert causes[0] in {problem["cause"] for problem in problems}, outcome.output
        assert outcome.says(says), outcome.output
        assert f"[{causes[0]}]" in outcome.output
        assert named == (nodes or {only_pod_of(outcome, check)["node"]})
        unexplained = [each for each in unexplained if each not in problems]
    assert unexplained == outcome.results["leftovers"] == []
    assert not any(each["measurements"] for each in outcome.records("workload") if each["name"] == "all-reduce")


@pytest.mark.caught("noisy-gpu", "slice-size", "slice-memory")
def test_the_other_isolation_checks_can_fail(sandbox_with, tmp_path):
    faults = ["noisy-gpu", "slice-size", "slice-memory"]
    outcome = sandbox_with(*faults).run(tmp_path, "-k", "gpu_ignores or slice_size or keeps_to_its").expect("failed")

    disturbed, undersized, unbounded = outcome.collected("problems")
    assert (disturbed["cause"], disturbed["subjects"]) == ("noisy-neighbour", [GPUS[0].uuid, GPUS[1].uuid])
    assert disturbed["nodes"] == ["h100-1"]
    assert (undersized["cause"], undersized["nodes"]) == ("slice-size", ["mixed-2"])
    assert "3g.20gb" in undersized["summary"]
    assert (unbounded["cause"], unbounded["summary"][-20:]) == ("slice-memory", "was granted 6144 MiB")
    tried = outcome.records("launch")[-1]["members"]
    (pod,) = (each for each in tried if each["node"] != "mixed-2")  # one of each profile is tried
    assert (unbounded["nodes"], unbounded["subjects"]) == ([pod["node"]], pod["devices"])


@pytest.mark.survived("power-cap")
def test_a_power_cap_passes_with_a_note(sandbox_with, tmp_path):
    outcome = sandbox_with("power-cap").run(tmp_path, "-k", "cards_are_healthy").expect("passed")

    assert "Each of 4 cards reports software power cap under load" in outcome.output
    remaps = {each["node"]: each["health"]["remapped_rows"] for each in outcome.records("workload")[0]["readings"]}
    assert remaps == {"a100-1": None, "a100-2": None, "h100-1": 0}


@pytest.mark.survived("narrow-slot")
def test_a_narrow_slot_passes_if_its_host_or_the_site_says_so(sandbox_with, tmp_path):
    sandbox, checks = sandbox_with("narrow-slot"), ("-k", "cards_are_healthy or host")
    declared = sandbox.run(tmp_path / "declared", *checks, "--set=limits.exclude_nodes=[h100-1]").expect("passed")
    keys = settings(perf__known_limits=[], limits__exclude_nodes=["h100-1", "a100-1"])
    undeclared = sandbox.run(tmp_path / "undeclared", *checks, *keys).expect("failed")

    assert "Known limit of a100-2: PCIe x4 (wired for four lanes)" in declared.output
    found = {(problem["cause"], *problem["nodes"]) for problem in undeclared.collected("problems")}
    assert found == {("pcie-degraded", "a100-2"), ("slow-gpu", "a100-2")}


@pytest.mark.undecided("tenant-draws-power")
def test_a_slow_slice_beside_a_tenant_is_not_verified(sandbox_with, tmp_path):
    outcome = sandbox_with("tenant-draws-power").run(tmp_path, "-k", "matmul").expect("incomplete")

    assert re.search(r"matmul is slow on MIG-\S+ on a100-2.*other people's slices may be using", outcome.output)
    assert outcome.collected("problems") == []


@pytest.mark.undecided("unknown-model", "unified-memory")
def test_an_unknown_model_and_unified_memory_are_not_verified(sandbox_with, tmp_path):
    sandbox = sandbox_with("unknown-model", "unified-memory")
    outcome = sandbox.run(tmp_path, "-k", "matmul or keeps_what").expect("incomplete")

    assert "no matmul baseline for NVIDIA-GB10, NVIDIA-H20, and no sibling" in outcome.output
    assert re.search(r"only 24 of 122880 MiB of \S+ on unified-1, and the rest was not verified", outcome.output)
    assert [check["status"] for check in outcome.results["checks"]] == ["not verified"] * 2
    filled = {each["node"]: each["verified_mebibytes"] for each in outcome.records("workload")[0]["readings"]}
    assert filled == {"a100-1": 36, "h100-1": 36, "novel-1": 36, "unified-1": 24}


def test_init_blesses_no_missing_gpu_stray_driver_or_phantom_gpu(sandbox_with, tmp_path):
    sandbox = sandbox_with("missing-gpu", "driver-skew", "phantom-gpus")
    drafted = gpuproof("init", "--kubeconfig", sandbox.folder / "kubeconfig", cwd=tmp_path)
    outcome = run(tmp_path / "out", "--site", tmp_path / "site.yaml", "-k", "inventory or drivers").expect("failed")

    assert "CHECK: a100-2 has 7 nvidia.com/gpu" in drafted.stdout
    assert "CHECK: a100-2 runs the driver 550.54.15" in drafted.stdout
    assert "CHECK: mixed-3: the node has 2 cards and its slices" in drafted.stdout
    assert sorted((problem["cause"], *problem["nodes"]) for problem in outcome.collected("problems")) == [
        ("driver-skew", "a100-2"),
        ("missing-gpu", "a100-2"),
    ]
