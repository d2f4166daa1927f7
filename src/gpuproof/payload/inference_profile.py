"""Measures a model alone on its device, at each batch size: throughput, p99 time of a batch, and peak memory."""

from __future__ import annotations

import resource
import time
from collections.abc import Sequence

import torch

from .compute import describe, open_device
from .inference_clock import Clock, p99
from .inference_models import Server
from .protocol import Json

BATCH_SIZES = (2, 4, 8, 16, 32, 64, 128)
LEAST_BATCHES = 20


def run(
    model: str, device: str = "cuda", width: int = 1024, seconds: float = 1.0, batches: Sequence[int] = BATCH_SIZES
) -> Json:
    """`seconds` is spent on each batch size. Sizes that do not fit the device's memory are left out."""
    server = Server(model, width, open_device(device))
    points: list[Json] = []
    for batch in sorted(batches):
        try:
            points.append(_measure(server, batch, seconds))
        except RuntimeError as error:
            # The second text is how torch reports it on a MIG slice.
            if not points or not any(text in str(error) for text in ("out of memory", "NVML_SUCCESS == r")):
                raise
            break
    return {"computed_on": describe(server.answers), "points": points}


def _measure(server: Server, batch: int, seconds: float) -> Json:
    if server.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(server.device)
    server.warm_up(batch)
    clock, deadline = Clock(server.device), time.monotonic() + seconds
    ends = [clock.now()]
    while len(ends) <= LEAST_BATCHES or time.monotonic() < deadline:
        server.answer_batch()
        ends.append(clock.now())
    times = [end - start for start, end in zip(ends, ends[1:])]
    return {
        "batch": batch,
        "throughput": batch * len(times) / sum(times),
        "p99": p99(times),
        "memory": _peak_bytes(server.device),
    }


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    # torch's own count leaves out the CUDA context, which is most of what a small model takes.
    free, total = torch.cuda.mem_get_info(device)
    return int(max(total - free, torch.cuda.max_memory_reserved(device)))
