"""Fills device memory and reads it back. Every word differs, so that two addresses on one cell are caught too."""

from __future__ import annotations

import os

import torch

from .compute import MEBIBYTE, describe_device, open_device
from .copying import WORD_BYTES, random_words
from .errors import cause_of
from .nvml import has_no_memory_of_its_own, visible_cards
from .protocol import Json, PayloadError

SHARE_OF_FREE = 0.9
SHARE_OF_POD_LIMIT = 0.25  # Python, torch and the CUDA context need much of the rest
BLOCK_MEBIBYTES = 64
SPARE_MEBIBYTES = 2 * BLOCK_MEBIBYTES  # for comparing a block
HOST_MEBIBYTES = 256
MPS_VARIABLES = ("CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
ODD = 0x9E3779B97F4A7C15 >> 1 | 1


def run(device: str = "cuda", mebibytes: int | None = None, pod_mebibytes: int = 4096) -> Json:
    target = open_device(device)
    limits = {"request": mebibytes} if mebibytes else {}
    if target.type == "cuda":
        free, total = _free_and_total(target)
        unified = _is_unified(target)
        limits["free memory"] = min(int(free * SHARE_OF_FREE), free - SPARE_MEBIBYTES)
        if unified:  # CUDA's allocations can escape the pod's cgroup there, and starve the node
            limits["pod limit"] = int(pod_mebibytes * SHARE_OF_POD_LIMIT)
    else:
        free, total, unified = None, None, False
        limits.setdefault("request", HOST_MEBIBYTES)
    limited_by = min(limits, key=lambda name: limits[name])
    return {
        "computed_on": describe_device(target),
        "figures": {},
        "verified_mebibytes": _fill(target, limits[limited_by]) if limits[limited_by] > 0 else 0,
        "free_mebibytes": free,
        "total_mebibytes": total,
        "limited_by": limited_by,
        "unified": unified,
        "under_mps": any(name in os.environ for name in MPS_VARIABLES),
    }


def _free_and_total(target: torch.device) -> tuple[int, int]:
    try:
        free, total = torch.cuda.mem_get_info(target)
    except RuntimeError as error:
        if cause_of(error) != "device-memory":
            raise
        free, total = 0, torch.cuda.get_device_properties(target).total_memory  # no room even for a CUDA context
    return free // MEBIBYTE, total // MEBIBYTE


def _is_unified(target: torch.device) -> bool:
    is_integrated = getattr(torch.cuda.get_device_properties(target), "is_integrated", False)
    return bool(is_integrated) or any(map(has_no_memory_of_its_own, visible_cards()))


def _fill(target: torch.device, wanted: int) -> int:
    """Return the MiB verified."""
    block_mebibytes = max(min(BLOCK_MEBIBYTES, wanted // 4), 1)
    pattern = random_words(block_mebibytes * MEBIBYTE, target)
    blocks = [torch.empty_like(pattern) for _ in range(max(wanted // block_mebibytes - 1, 1))]
    keys = [(number + 1) * ODD % (1 << 63) for number in range(len(blocks))]
    for inverted in (0, -1):  # each bit holds a 0 in one pass and a 1 in the other
        for block, key in zip(blocks, keys):
            block.copy_(pattern).bitwise_xor_(key ^ inverted)
        wrong = sum(int((block.bitwise_xor_(key ^ inverted) != pattern).sum()) for block, key in zip(blocks, keys))
        if wrong:
            raise PayloadError("wrong-results", f"{wrong} words of device memory read back differently")
    return len(blocks) * pattern.numel() * WORD_BYTES // MEBIBYTE
