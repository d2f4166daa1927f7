"""--node, waivers and --rerun, with the real scheduler."""

from gpuproof.kube.kinds import NODE
from selftests.harness import ONE_NOTEBOOK, eventually, run, settings

HEALTH = "tests/perf/test_health.py::test_cards_are_healthy_under_load"


def test_a_cordoned_node_is_accepted_alone_and_stays_cordoned(sandbox_with, tmp_path):
    sandbox = sandbox_with("missing-gpu", fleet="small")
    sandbox.client.patch(NODE, None, "h100-1", {"spec": {"unschedulable": True}})

    def taints():
        return [each["key"] for each in sandbox.client.get(NODE, None, "h100-1")["spec"].get("taints", [])]

    eventually(lambda: "node.kubernetes.io/unschedulable" in taints())
    accepted = sandbox.run(tmp_path / "node", "--preset=node", "--node=h100-1").expect("passed")
    notebook = sandbox.run(tmp_path / "notebook", ONE_NOTEBOOK, "--node=h100-1").expect("passed")
    workloads = accepted.records("workload")

    assert {each["node"] for record in workloads for each in record["measurements"]} == {"h100-1"}
    assert all(record["covered"] == record["offered"] for record in workloads)
    assert {node for record in notebook.records("launch") for node in record["nodes"]} == {"h100-1"}
    assert "node.kubernetes.io/unschedulable" in taints()


def test_a_rerun_goes_to_the_faulty_node_and_passes_with_its_cards_waiver(sandbox_with, tmp_path):
    sandbox = sandbox_with("pcie-degraded", fleet="small")
    (problem,) = sandbox.run(tmp_path / "first", HEALTH).expect("failed").collected("problems")
    (card,) = (device for device in problem["devices"] if device.startswith("GPU-"))
    waiver = {"cause": "pcie-degraded", "device": card, "until": "31 Jan 2999", "reason": "riser on order"}
    repeated = run(tmp_path / "again", "--rerun", tmp_path / "first", *settings(waivers=[waiver])).expect("passed")

    assert repeated.results["scope"]["nodes"] == problem["nodes"]
    assert [each["problem"]["cause"] for each in repeated.collected("waived")] == ["pcie-degraded"]
