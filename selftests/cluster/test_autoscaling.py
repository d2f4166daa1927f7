"""An autoscaled pool that starts empty, on the real scheduler."""

import pytest

from selftests.harness import CLASS, eventually, gpuproof, settings

GROWS = "tests/functional/test_autoscaling.py"
INVENTORY, MATMUL = "tests/functional/test_inventory.py", "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
TESTED = {"autoscaled", "quick-scale-down", "no-scale-up", "cloud-has-no-gpus"}


def pool_nodes(sandbox):
    nodes = sandbox.items("/api/v1/nodes?labelSelector=cloud.google.com/gke-nodepool")
    return [node["metadata"]["name"] for node in nodes]


@pytest.mark.survived("autoscaled")
def test_a_pool_is_tested_from_zero_nodes_and_never_past_its_ceiling(sandbox_with, tmp_path):
    sandbox = sandbox_with("autoscaled")
    examined = gpuproof("doctor", "--site", sandbox.site)
    assert examined.returncode == 0, examined.stdout
    assert "has 0 of at most 2 nodes" in examined.stdout
    assert pool_nodes(sandbox) == []

    outcome = sandbox.run(tmp_path / "class", INVENTORY, GROWS, MATMUL, CLASS).expect("passed")

    (launch,) = (each for each in outcome.records("launch") if each["noun"] == "notebooks")
    assert launch["phases"]["scale_up"]["count"] == 3
    assert launch["phases"]["scale_up"]["p50"] >= 1
    assert "class added a100-1 in " in outcome.output
    assert "matmul: 9 of 9 devices" in outcome.output
    assert "had 0 nodes before the run and has 2 now" in outcome.output

    larger = sandbox.run(tmp_path / "larger", GROWS, CLASS, *settings(scale__notebooks=15)).expect("incomplete")

    assert "only 14 of 15 fit now" in larger.output
    assert "past its 2 nodes" in larger.output
    assert larger.records("launch") == []
    assert pool_nodes(sandbox) == ["a100-1", "a100-2"]


@pytest.mark.survived("quick-scale-down")
def test_a_scale_down_is_no_lost_node(sandbox_with, tmp_path):
    sandbox = sandbox_with("quick-scale-down")
    own = tmp_path / "test_wait.py"
    own.write_text(
        "import time\n"
        "def test_until_the_pool_is_empty(cluster):\n"
        "    while cluster.read_fleet().autoscaled[0].all_nodes:\n"
        "        time.sleep(0.3)\n"
    )
    outcome = sandbox.run(tmp_path / "out", "tests/scale/test_pods.py", own, INVENTORY).expect("passed")

    assert [launch["size"] for launch in outcome.records("launch")] == [1, 10, 1]
    eventually(lambda: pool_nodes(sandbox) == [])


@pytest.mark.caught("no-scale-up")
def test_a_pool_that_cannot_grow_fails_once_and_hides_nothing(sandbox_with, tmp_path):
    outcome = sandbox_with("no-scale-up").run(tmp_path, MATMUL, GROWS, CLASS).expect("failed")

    (launch,) = (each for each in outcome.records("launch") if not each["ready"])
    assert [check["status"] for check in outcome.results["checks"]] == ["not verified", "failed", "not verified"]
    assert [(each["cause"], each["subjects"]) for each in outcome.collected("problems")] == [
        ("no-scale-up", [launch["members"][0]["name"]])
    ]
    assert "GCE quota exceeded" in outcome.output
    assert "matmul: 2 of 2 devices" in outcome.output


@pytest.mark.undecided("cloud-has-no-gpus")
def test_the_providers_shortage_is_not_the_clusters_fault(sandbox_with, tmp_path):
    outcome = sandbox_with("cloud-has-no-gpus").run(tmp_path, GROWS).expect("incomplete")

    assert "the provider has none to give" in outcome.output
