"""Choosing the torch device and timing work on it."""

from __future__ import annotations

import re
import statistics
import time
import warnings
from typing import Callable

import torch

from .errors import cause_at_start
from .protocol import Json, PayloadError

MEBIBYTE = 1 << 20


def open_device(kind: str) -> torch.device:
    """Exactly the kind asked for. Falling back to the CPU would let a node without a GPU pass."""
    if kind == "cpu":
        return torch.device("cpu")
    require_cuda()
    capability, built_for = torch.cuda.get_device_capability(0), torch.cuda.get_arch_list()
    if built_for and not any(runs_on(architecture, capability) for architecture in built_for):
        raise PayloadError(
            "no-kernel-image",
            f"torch {torch.__version__} was built for {' '.join(built_for)}, "
            f"and {torch.cuda.get_device_name(0)} needs sm_{capability[0]}{capability[1]}",
        )
    return torch.device("cuda", 0)


def require_cuda() -> None:
    """When CUDA cannot start, torch says why only in a warning, or in the error from starting it outright."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return
        reasons = [str(each.message) for each in caught]
        try:
            torch.cuda.init()
        except Exception as error:
            reasons += [] if any(str(error) in each for each in reasons) else [str(error)]
    words = "\n".join(reasons)
    cause = cause_at_start(words)
    finding = "finds no CUDA device" if cause == "no-cuda" else "cannot start CUDA"
    raise PayloadError(cause, f"torch {torch.__version__} {finding} and would use the CPU\n{words}".strip())


def runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX on all later ones. `sm_90a` runs on 9.0 alone."""
    parts = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)
    if not parts:
        return True  # the first kernel will tell
    built = int(parts[2]), int(parts[3])
    if parts[4] == "a":
        return built == capability
    return built <= capability and (built[0] == capability[0] or (parts[1] == "compute" and not parts[4]))


def fitted_bytes(device: torch.device, mebibytes: int, share: float) -> int:
    """What was asked for, or a share of a device too small for that."""
    if device.type == "cpu":
        return mebibytes * MEBIBYTE
    return min(mebibytes, int(torch.cuda.mem_get_info(device)[1] * share) // MEBIBYTE) * MEBIBYTE


def describe(result: torch.Tensor) -> Json:
    """Where a result was really computed."""
    return describe_device(result.device)


def describe_device(device: torch.device) -> Json:
    described = {"type": device.type, "name": "CPU", "torch": str(torch.__version__)}
    if device.type == "cpu":
        return described
    properties = torch.cuda.get_device_properties(device)
    return {**described, "name": properties.name, "multiprocessors": properties.multi_processor_count}


def seconds_for(work: Callable[[], object], device: torch.device, meanwhile: Callable[[], None] | None = None) -> float:
    """Kernels run behind the host's back, so a GPU is timed by its own events.

    `meanwhile` runs on the host while a GPU works. Both events are queued by then, so it cannot change the timing.
    """
    if device.type == "cpu":
        began = time.perf_counter()
        work()
        return time.perf_counter() - began
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize(device)
    start.record()
    work()
    end.record()
    if meanwhile:
        meanwhile()
    torch.cuda.synchronize(device)
    return float(start.elapsed_time(end)) / 1000


def figure(samples: list[float], unit: str) -> Json:
    """The median, with the samples' range as a share of it. Higher is better for every figure."""
    median = statistics.median(samples)
    return {"value": median, "unit": unit, "spread": (max(samples) - min(samples)) / median}
