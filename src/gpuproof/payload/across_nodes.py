"""One rank of an all-reduce between pods: NCCL on a GPU, or gloo on the CPU.

A failure of the network, or a wrong sum, is part of the result, since the rank that sees it may be the healthy one.
"""

from __future__ import annotations

import atexit
import glob
import os
import queue
import resource
import tempfile
import threading
import time
from datetime import timedelta
from typing import Any, Callable

from .errors import cause_of
from .lockstep import wait_for_the_others
from .protocol import Json, PayloadError

REPEATS = 5
LOG_CHARACTERS = 60_000  # from each end


def run(device: str, address: str, port: int, rank: int, ranks: int, mebibytes: int, timeout: float) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        # NCCL reads these once, so they come before torch.
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=f"{folder}/nccl.%h.%p")
        # By default torch aborts both ranks when a link breaks during a sum, so neither could say what it saw.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        from .compute import describe, open_device

        sums = Sums(open_device(device), rank, ranks, mebibytes)
        wait_for_the_others()
        result: Json = {"computed_on": describe(sums.values), "seconds": [], "failure": None}
        try:
            store = sums.distributed.TCPStore(address, port, ranks, rank == 0, timedelta(seconds=timeout))
            result["seconds"] = _while_it_advances(lambda tick: sums.time(store, timeout, tick), timeout)
        except Exception as error:
            atexit.register(os._exit, int(_is_the_devices(error)))  # a broken communicator hangs in its destructor
            if _is_the_devices(error):
                raise
            result["failure"] = str(error).strip()[:2000] or repr(error)
        return {**result, "is_wrong": sums.is_wrong, "log": _read_log(folder), **_rdma_facts()}


class Sums:
    """Small whole numbers add up exactly in any order, and the ranks' differ, so that a missing one shows."""

    def __init__(self, device: Any, rank: int, ranks: int, mebibytes: int) -> None:
        import torch.distributed

        self.torch: Any = torch
        self.distributed: Any = torch.distributed
        self.backend = "gloo" if device.type == "cpu" else "nccl"
        if not (torch.distributed.is_available() and getattr(torch.distributed, f"is_{self.backend}_available")()):
            raise PayloadError("no-nccl", f"torch {torch.__version__} was built without {self.backend}")
        self.device, self.rank, self.ranks = device, rank, ranks
        self.is_wrong = False
        pattern = (torch.arange(mebibytes << 18, dtype=torch.int32, device=device) % 251 + 1).float()
        self.values = pattern * (rank % 16 + 1)
        self.expected = pattern * sum(each % 16 + 1 for each in range(ranks))
        self.work, self.signal = torch.zeros_like(pattern), torch.zeros(1, device=device)

    def time(self, store: Any, timeout: float, tick: Callable[[], None]) -> list[float]:
        # Our own deadline comes first, so that a hang reads the same with either backend.
        self.distributed.init_process_group(
            self.backend,
            store=store,
            rank=self.rank,
            world_size=self.ranks,
            timeout=timedelta(seconds=timeout + 60),
        )
        seconds = []
        for _ in range(1 + REPEATS):
            self.work.copy_(self.values)
            self._reduce(self.signal)  # so that no rank's time holds its wait for a late one
            tick()
            began = time.perf_counter_ns()
            self._reduce(self.work)
            seconds.append((time.perf_counter_ns() - began) / 1e9)
            tick()
            self.is_wrong |= not self.torch.equal(self.work, self.expected)
        self._reduce(self.signal)  # rank 0 must keep its store up until all are done
        self.distributed.destroy_process_group()
        return seconds[1:]  # the first one connects

    def _reduce(self, tensor: Any) -> None:
        self.distributed.all_reduce(tensor)
        if self.device.type == "cuda":
            self.torch.cuda.synchronize(self.device)


def _while_it_advances(work: Callable[[Callable[[], None]], list[float]], timeout: float) -> list[float]:
    """A collective that hangs cannot be interrupted, so it runs in a thread that we can leave behind."""
    news: queue.Queue[list[float] | Exception | None] = queue.Queue()

    def report() -> None:
        try:
            news.put(work(lambda: news.put(None)))
        except Exception as error:
            news.put(error)

    threading.Thread(target=report, daemon=True).start()
    while True:
        try:
            latest = news.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"an all-reduce did not finish within {timeout:g}s") from None
        if isinstance(latest, Exception):
            raise latest
        if latest is not None:
            return latest


def _is_the_devices(error: Exception) -> bool:
    return cause_of(error) != "payload-crashed"


def _read_log(folder: str) -> str:
    text = ""
    for name in sorted(glob.glob(f"{glob.escape(folder)}/nccl.*")):
        with open(name, errors="replace") as file:
            text += file.read()
    return text if len(text) <= 2 * LOG_CHARACTERS else f"{text[:LOG_CHARACTERS]}\n...\n{text[-LOG_CHARACTERS:]}"


def _rdma_facts() -> Json:
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return {
        "locked_memory": "unlimited" if locked == resource.RLIM_INFINITY else f"{locked >> 10} KiB",
        "rdma_devices": sorted(map(os.path.basename, glob.glob("/dev/infiniband/*"))),
    }
