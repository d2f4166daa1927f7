"""The all-reduce across nodes with the real gloo, between pods of the real node, and storage on its real volumes."""

import pytest

from selftests.harness import settings
from selftests.node.machinery import images, openshift
from selftests.node.machinery.worker import NODE

ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # torch's threads spin while they wait for each other
# There is one real node, so each of its pods stands for a node of its own.
PODS = f"""
from gpuproof.fabric.network_nodes import NodeSet
from gpuproof.fleet.devices import Placement

def test_pods(network):
    placements = dict.fromkeys(["a", "b", "c"][:COUNT], Placement.without_claim("{NODE.name}"))
    network.assert_all_reduce_is_right_and_fast([NodeSet("CPU", placements, COUNT)])
"""


@pytest.fixture
def all_reduce(check, tmp_path):
    def all_reduce(count, **keys):
        (file := tmp_path / "test_pods.py").write_text(PODS.replace("COUNT", str(count)))
        # The pods share this machine's cores with everything else, so one pair's speed says nothing of another's.
        keys = {"mebibytes": 1, "tolerance": 0.999, "at_least": 1e-5, "env": ONE_THREAD} | keys
        return check(file, *settings(device="cpu", pods__image=images.TORCH_FOR_CPU, perf__network=keys))

    return all_reduce


def test_pods_sum_in_pairs_and_together(all_reduce):
    (record,) = all_reduce(3).expect("passed").records("network")

    assert sorted(pair["nodes"] for pair in record["pairs"]) == [["a", "b"], ["a", "c"], ["b", "c"]]
    assert (record["backend"], record["together"]["nodes"]) == ("gloo", ["a", "b", "c"])
    assert all(0 < trial["bus_bandwidth"] < 100 for trial in (*record["pairs"], record["together"]))


def test_pods_that_cannot_connect_fail_in_torchs_words(all_reduce):
    """Each rank then tells the other to call it at 127.0.0.1, which is not the same in two real pods."""
    outcome = all_reduce(2, env=ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo"}, timeout="5s").expect("failed")

    (problem,) = outcome.collected("problems")
    assert (problem["cause"], problem["nodes"]) == ("network-broken", ["a", "b"])
    assert "127.0.0.1" in problem["words"] or "did not finish within 5s" in problem["words"], outcome.output


def test_notebooks_write_and_read_their_real_homes(check):
    sizes = {"file_size": "2Mi", "saves": 3, "small_files": 20}
    keys = settings(scale__notebooks=2, notebooks__images=[images.MINIMAL_WORKBENCH], perf__storage=sizes)
    (record,) = check("tests/perf/test_storage.py", *keys).expect("passed").records("storage")

    assert (record["storage_class"], record["students"]) == (openshift.STORAGE_CLASS, 2)
    assert record["file_systems"] != ["unknown"]
    assert [figure["name"] for figure in record["figures"]] == ["write", "read", "save", "small files"]
