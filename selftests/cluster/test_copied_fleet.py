"""A rehearsal on the copy of a fleet: `init`, `doctor` and runs, on nodes of many kinds."""

import json

import yaml

from selftests.harness import ROOT, gpuproof, run, settings

NODES = ROOT / "selftests/data/nodes.yaml"


def test_init_doctor_and_runs_understand_each_node(sandbox_with, tmp_path):
    sandbox, site = sandbox_with(fleet=str(NODES)), tmp_path / "site.yaml"
    served = {node["metadata"]["name"]: node for node in sandbox.items("/api/v1/nodes")}
    assert "192.0.2." not in json.dumps(served)
    for node in yaml.safe_load(NODES.read_text())["items"]:
        copy = served.pop(node["metadata"]["name"])
        assert copy["metadata"]["labels"] == node["metadata"]["labels"]
        assert copy["spec"].get("taints") == node["spec"].get("taints")
        assert copy["status"]["capacity"].items() >= node["status"]["capacity"].items()
    assert not served

    drafted = gpuproof("init", "--kubeconfig", sandbox.folder / "kubeconfig", cwd=tmp_path).stdout
    assert "CHECK: not tested: instinct, with 8 amd.com/gpu (AMD Instinct MI300X OAM)" in drafted
    assert "CHECK: eks-tripled: 3 nvidia.com/gpu are offered on 1 whole card" in drafted

    forecast = gpuproof("doctor", "--site", site).stdout
    checks = ("-k", "inventory or labels or mig_layouts or claims")
    whole = run(tmp_path / "whole", "--site", site, *checks).expect("failed")
    problems = whole.collected("problems")
    found = {(each["cause"], *each["nodes"]) for each in problems}
    assert found == {("mig-layout", "miscut"), ("mig-layout", "phantom"), ("no-cuda", "phantom")}
    assert all(each["summary"] in forecast for each in problems if each["cause"] == "mig-layout")
    assert "the GPUs of gke-mps are shared by GKE's MPS, which needs hostIPC" in forecast
    assert "the GPUs of gke-mps are shared by GKE's MPS, which needs hostIPC" in whole.output

    sound = settings(limits__exclude_nodes=["miscut", "phantom", "gke-mps", "instinct"])
    checks = ("-k", "inventory or test_gpu_nodes or claims or matmul or test_pods")
    rest = run(tmp_path / "rest", "--site", site, *checks, *sound).expect("passed")
    assert "Not tested: instinct, with 8 amd.com/gpu" in rest.output
    assert "Note on spark: the size of the GPU's memory is unknown" in rest.output
    measured = {each["hardware"] for each in rest.records("workload")[0]["measurements"]}
    assert measured == {"NVIDIA-L4 time-slicing", "NVIDIA-A10G unknown-sharing", "NVIDIA-GB10"}
