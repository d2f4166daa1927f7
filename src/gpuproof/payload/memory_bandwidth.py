"""Copies within device memory. Each byte counts twice, once read and once written."""

from __future__ import annotations

import torch

from .compute import MEBIBYTE, describe, figure, fitted_bytes, open_device
from .copying import copy_speeds, random_words, require_equal
from .protocol import Json


def run(device: str = "cuda", mebibytes: int = 1024, copies: int = 20, repeats: int = 5) -> Json:
    target = open_device(device)
    size = fitted_bytes(target, mebibytes, share=1 / 8)
    source = random_words(size, target)
    copy = torch.zeros_like(source)
    speeds = copy_speeds(source, copy, target, copies, repeats)
    require_equal(source, copy, "within device memory")
    figures = {"copy": figure([2 * speed for speed in speeds], "GB/s")}
    return {"computed_on": describe(copy), "figures": figures, "mebibytes": size // MEBIBYTE}
