"""Checks that a site wrote for release c3e4cab still pass."""

import shutil

from selftests.harness import ROOT, settings

RELEASED = ROOT / "selftests/data/release-c3e4cab"
WITH_BASELINES = {"a100-1", "a100-2", "h100-1"}


def test_a_sites_own_checks_still_pass(healthy, tmp_path):
    checks = shutil.copy(RELEASED / "own_checks.py", tmp_path / "test_own.py")
    nodes = {node["metadata"]["name"] for node in healthy.items("/api/v1/nodes")}
    keys = settings(
        perf__baselines=str(RELEASED / "baselines.yaml"), limits__exclude_nodes=sorted(nodes - WITH_BASELINES)
    )
    outcome = healthy.run(tmp_path / "out", checks, *keys).expect("passed")

    assert [check["status"] for check in outcome.results["checks"]] == ["passed"] * 11
    own = [record for record in outcome.records("workload") if record["name"].startswith("solver-")]
    assert {record["name"]: {each["hardware"] for each in record["measurements"]} for record in own} == {
        "solver-device": {"NVIDIA-A100-SXM4-40GB MIG 1g.5gb", "NVIDIA-H100-80GB-HBM3"},
        "solver-card": {"NVIDIA-A100-SXM4-40GB", "NVIDIA-H100-80GB-HBM3"},
        "solver-gpus": {"2 x NVIDIA-H100-80GB-HBM3"},
        "solver-node": {"128 CPUs beside NVIDIA-A100-SXM4-40GB", "128 CPUs beside NVIDIA-H100-80GB-HBM3"},
    }
    assert {
        (each["figure"], each["value"], each["unit"], each["lower_is_better"], each["tolerance"])
        for record in own
        for each in record["measurements"]
    } == {("step", 12.5, "ms", True, 0.2), ("rate", 80, "steps/s", False, 0.2)}
    assert "solver-device wants the static CPU manager" in outcome.output
