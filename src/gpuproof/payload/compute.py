"""Choosing the torch device and timing work on it."""

from __future__ import annotations

import statistics
import time
from typing import Callable

import torch

from .protocol import Json, PayloadError


def open_device(kind: str) -> torch.device:
    """Exactly the kind asked for. Falling back to the CPU would let a node without a GPU pass."""
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise PayloadError("no-cuda", f"torch {torch.__version__} finds no CUDA device and would use the CPU")
    return torch.device("cuda", 0)


def describe(result: torch.Tensor) -> Json:
    """Where a result was really computed."""
    device = result.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return {"type": device.type, "name": name, "torch": str(torch.__version__)}


def seconds_for(work: Callable[[], object], device: torch.device) -> float:
    """Kernels run behind the host's back, so a GPU is timed by its own events."""
    if device.type == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize(device)
    start.record()
    work()
    end.record()
    torch.cuda.synchronize(device)
    return float(start.elapsed_time(end)) / 1000


def figure(samples: list[float], unit: str) -> Json:
    """The median, with the samples' range as a share of it. Higher is better for every figure."""
    median = statistics.median(samples)
    return {"value": median, "unit": unit, "spread": (max(samples) - min(samples)) / median}
