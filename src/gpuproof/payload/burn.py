"""Multiplies without a pause, checking every stretch, and compares the last third's speed with the first's."""

from __future__ import annotations

import statistics
import time

from .compute import describe, figure, open_device
from .product import Product, fitted_size
from .protocol import Json

STRETCH_SECONDS = 0.25
WARM_UP_SHARE = 0.1
LEAST_STRETCHES = 6


def run(device: str = "cuda", seconds: float = 15, size: int | None = None, products: int | None = None) -> Json:
    target = open_device(device)
    # Tensor cores draw the most power.
    product = Product(size or fitted_size(target), target, "fp16" if target.type == "cuda" else "fp32")
    count = products or product.count_for(STRETCH_SECONDS)
    product.tflops(count)
    began = time.monotonic()
    while time.monotonic() - began < seconds * WARM_UP_SHARE:
        product.tflops(count)
    speeds: list[float] = []
    while time.monotonic() - began < seconds or len(speeds) < LEAST_STRETCHES:
        speeds.append(product.tflops(count))
    third = len(speeds) // 3
    return {
        "computed_on": describe(product.result),
        "figures": {"sustained": figure(speeds[-third:], "TFLOPS")},
        "size": product.size,
        "decay": 1 - statistics.harmonic_mean(speeds[-third:]) / statistics.harmonic_mean(speeds[:third]),
        "seconds": time.monotonic() - began,
    }
