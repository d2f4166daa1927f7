"""Sums a tensor across the pod's GPUs with NCCL, or across threads with gloo on the CPU."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed
from torch.cuda import nccl

from .compute import MEBIBYTE, describe, figure, open_device, seconds_for
from .nvml import visible_devices
from .protocol import Json, PayloadError

CPU_RANKS = 2


def run(device: str = "cuda", mebibytes: int = 256, sums: int = 10, repeats: int = 5) -> Json:
    first = open_device(device)
    on_cpu = first.type == "cpu"
    devices = [first] * CPU_RANKS if on_cpu else [torch.device("cuda", n) for n in range(torch.cuda.device_count())]
    # Small whole numbers add up exactly in any order, and each rank's differ, so that a missing rank shows.
    values = torch.randint(1, 1000, (mebibytes * MEBIBYTE // 4,), generator=torch.Generator().manual_seed(0)).float()
    inputs = [values.to(each) * (rank + 1) for rank, each in enumerate(devices)]
    outputs = [torch.zeros_like(tensor) for tensor in inputs]
    reduce = _gloo(inputs, outputs) if on_cpu else lambda: nccl.all_reduce(inputs, outputs)

    def work() -> None:
        for _ in range(sums):
            reduce()

    seconds = [seconds_for(work, first) for _ in range(1 + repeats)][1:]
    expected = values * sum(range(1, len(devices) + 1))
    for rank, output in enumerate(outputs):
        if not torch.equal(output.cpu(), expected):
            raise PayloadError("wrong-results", f"rank {rank} of {len(devices)} holds a wrong sum after an all-reduce")
    speeds = [mebibytes * MEBIBYTE * sums / each / 1e9 for each in seconds]
    return {
        "computed_on": describe(outputs[0]),
        "figures": {"sum": figure(speeds, "GB/s")},
        "ranks": len(devices),
        # The runner compares the counts, since outside a pod it is normal to hide GPUs from CUDA.
        "devices": [] if on_cpu else visible_devices(),
        "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def _gloo(inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> Callable[[], object]:
    distributed: Any = torch.distributed
    store, ranks, threads = distributed.HashStore(), range(len(inputs)), ThreadPoolExecutor(len(inputs))

    def join(rank: int) -> Any:
        options = distributed.ProcessGroupGloo._Options()
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timedelta(seconds=60)
        return distributed.ProcessGroupGloo(store, rank, len(inputs), options)

    groups = list(threads.map(join, ranks))
    return lambda: list(
        threads.map(lambda rank: groups[rank].allreduce([outputs[rank].copy_(inputs[rank])]).wait(), ranks)
    )
