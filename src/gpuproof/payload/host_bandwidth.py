"""Copies between pinned host memory and the device, in each direction."""

from __future__ import annotations

import torch

from .compute import MEBIBYTE, describe, figure, fitted_bytes, open_device
from .copying import copy_speeds, random_words, require_equal
from .nvml import own_slot
from .protocol import Json


def run(device: str = "cuda", mebibytes: int = 128, copies: int = 10, repeats: int = 5) -> Json:
    target = open_device(device)
    size = fitted_bytes(target, mebibytes, share=1 / 8)
    sent = random_words(size, torch.device("cpu"))
    returned, on_device = torch.zeros_like(sent), torch.zeros_like(sent, device=target)
    if target.type == "cuda":
        sent, returned = sent.pin_memory(), returned.pin_memory()
    figures = {
        "to_device": figure(copy_speeds(sent, on_device, target, copies, repeats), "GB/s"),
        "to_host": figure(copy_speeds(on_device, returned, target, copies, repeats), "GB/s"),
    }
    require_equal(sent, returned, "to the device and back")
    slot = own_slot() if target.type == "cuda" else {}
    return {"computed_on": describe(on_device), "figures": figures, "mebibytes": size // MEBIBYTE, **slot}
