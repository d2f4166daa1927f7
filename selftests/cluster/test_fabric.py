"""The faults of the network and of storage, and Xid errors, each met by its check."""

from itertools import chain

import pytest

NETWORK, STORAGE, XID = (f"tests/perf/test_{name}.py" for name in ("network", "storage", "xid"))
# Fault: the arguments, the cause, the nodes that it names, and what the run must say.
FAILURES = {
    "slow-link": ([NETWORK], "slow-link", ["h100-3"], r"h100-3 and each of its partners is 1\.\d+ GB/s"),
    "rdma-falls-back": ([NETWORK], "rdma-falls-back", ["h100-2"], r"TCP sockets on h100-2.*Using network Socket"),
    "pods-isolated": ([NETWORK], "network-broken", ["h100-1", "h100-2"], r"client socket has timed out"),
    "xid-error": (
        [XID, "--set=perf.health.sample=1"],
        "xid-error",
        ["h100-1"],
        r"Xid 13 .* on a100-1.*Xid 79 .*fallen off the bus",
    ),
    "slow-storage": (
        [STORAGE, "--set=scale.notebooks=4"],
        "slow-storage",
        [],
        r"campus-block: write 0\.0\d+ MB/s in a class of 4, and \d{3} MB/s alone",
    ),
}
# Faults that different checks meet share a run.
RUNS = [("slow-link",), ("rdma-falls-back", "xid-error"), ("pods-isolated", "slow-storage")]
TESTED = {*chain(*RUNS), "shared-data-set"}


@pytest.mark.caught
@pytest.mark.parametrize("faults", RUNS, ids="+".join)
def test_fabric_faults_fail_with_their_causes(faults, sandbox_with, tmp_path):
    arguments, causes, nodes, sayings = zip(*map(FAILURES.get, faults), strict=True)
    outcome = sandbox_with(*faults).run(tmp_path, *chain(*arguments)).expect("failed")

    found = [(each["cause"], each["nodes"]) for each in outcome.collected("problems")]
    assert found == list(zip(causes, nodes, strict=True)), outcome.output
    assert all(outcome.says(says) for says in sayings), outcome.output
    assert outcome.results["leftovers"] == []


@pytest.mark.survived("shared-data-set")
def test_the_class_reads_a_data_set_without_taking_a_gpu(sandbox_with, tmp_path):
    cap = "--set=perf.storage.most_bytes=2Mi"
    outcome = sandbox_with("shared-data-set").run(tmp_path, STORAGE, "-k", "data_set", cap).expect("passed")

    (record,), (launch,) = outcome.records("storage"), outcome.records("launch")
    assert (record["volume"], record["storage_class"], record["students"]) == ("data set", "campus-block", 10)
    assert 1 << 20 < record["bytes_moved"] <= 2 << 20
    assert {member["node"] for member in launch["members"]} == {"a100-1", "a100-2"}
    assert not any(each["devices"] for each in outcome.records("gpu-time"))
