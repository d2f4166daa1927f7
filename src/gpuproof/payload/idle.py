"""Holds device memory and does nothing, after working for a while if asked: a notebook that was left open."""

from __future__ import annotations

import time

import torch

from .compute import describe, fitted_bytes, open_device
from .product import Product
from .protocol import Json, announce_start


def run(seconds: float, work_seconds: float = 0, size: int = 2048, mebibytes: int = 512) -> Json:
    """The start is announced when the idleness begins."""
    target = open_device("cuda")
    held = torch.empty(fitted_bytes(target, mebibytes, share=1 / 4), dtype=torch.uint8, device=target)
    if work_seconds:
        product, deadline = Product(size, target), time.monotonic() + work_seconds
        while time.monotonic() < deadline:
            product.tflops(10)
    announce_start()
    time.sleep(seconds)
    return {"computed_on": describe(held)}
