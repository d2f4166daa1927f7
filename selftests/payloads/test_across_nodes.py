"""A rank of the all-reduce across nodes, with a partner that misbehaves. selftests/node has the real gloo."""

import io
import os
import threading

import pytest
import torch.distributed

from gpuproof.payload import across_nodes
from gpuproof.payload.protocol import PayloadError


@pytest.fixture
def rank_with(monkeypatch):
    """Rank 0 of two, whose all-reduce is the given function."""
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n"))
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("atexit.register", lambda *_: None)
    for name in ("TCPStore", "init_process_group", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, lambda *_, **__: None)

    def rank_with(all_reduce, timeout=30):
        monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
        return across_nodes.run("cpu", "10.0.0.2", 29500, rank=0, ranks=2, mebibytes=1, timeout=timeout)

    return rank_with


def test_the_first_round_is_not_timed(rank_with):
    result = rank_with(lambda tensor: tensor.mul_(3))

    assert (len(result["seconds"]), result["failure"], result["is_wrong"]) == (across_nodes.REPEATS, None, False)


def test_a_sum_that_lacks_the_partners_part_is_wrong(rank_with):
    assert rank_with(lambda tensor: tensor.mul_(2))["is_wrong"]


def test_a_hung_all_reduce_is_a_result(rank_with):
    def hang(tensor):
        over.wait()
        raise RuntimeError("or its thread would go on, into the next test")

    over = threading.Event()
    result = rank_with(hang, timeout=0.05)
    over.set()

    assert (result["seconds"], result["failure"]) == ([], "an all-reduce did not finish within 0.05s")


def test_torchs_watchdog_may_not_abort_a_rank_before_it_has_reported(rank_with):
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"  # as some images have it
    seen = set()
    rank_with(lambda tensor: seen.add(os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"]))

    assert seen == {"0"}


def test_torch_without_the_backend_is_no_fault_of_the_network(rank_with, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_gloo_available", lambda: False)

    with pytest.raises(PayloadError) as failure:
        rank_with(None)
    assert failure.value.cause == "no-nccl"
