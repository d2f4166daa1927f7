"""Multiplies without a pause, checks every stretch, and reports the loss of speed and the card's sensors."""

from __future__ import annotations

import json
import statistics
import sys
import time

from .compute import describe, figure, open_device
from .nvml import visible_cards
from .product import Product, fitted_size
from .protocol import REPLY_PREFIX, Json, announce_start
from .sensors import Sensors

STRETCH_SECONDS = 0.25
WARM_UP_SHARE = 0.1
LEAST_STRETCHES = 6
POINTS = 60  # at most, in the series of one burn


def run(
    device: str = "cuda",
    seconds: float = 15,
    size: int | None = None,
    products: int | None = None,
    together: bool = False,
) -> Json:
    target = open_device(device)
    cards = visible_cards() if target.type == "cuda" else []
    sensors = Sensors(cards[0]) if len(cards) == 1 else None  # outside a pod there can be several
    # Tensor cores draw the most power.
    product = Product(size or fitted_size(target), target, "fp16" if target.type == "cuda" else "fp32")
    count = products or product.count_for(STRETCH_SECONDS)
    product.tflops(count)
    announce_start()
    if together:  # with the card's other slices, whose later start would look like decay
        sys.stdin.readline()
    began = time.monotonic()
    speeds: list[float] = []
    warm_ups, reported, due = 0, 0, 0.0
    while time.monotonic() - began < seconds or len(speeds) - warm_ups < LEAST_STRETCHES:
        warm_ups += time.monotonic() - began < seconds * WARM_UP_SHARE
        speeds.append(product.tflops(count, sensors.sample if sensors else None))
        if (elapsed := time.monotonic() - began) >= due:
            _report(elapsed, speeds[reported:], sensors)
            reported, due = len(speeds), elapsed + seconds / POINTS
    del speeds[:warm_ups]  # they show the card heating up, but its first boost would look like decay
    third = len(speeds) // 3
    return {
        "computed_on": describe(product.result),
        "figures": {"sustained": figure(speeds[-third:], "TFLOPS")},
        "size": product.size,
        "decay": 1 - statistics.harmonic_mean(speeds[-third:]) / statistics.harmonic_mean(speeds[:third]),
        "seconds": time.monotonic() - began,
        "health": sensors.summary() if sensors else None,
    }


def _report(seconds: float, speeds: list[float], sensors: Sensors | None) -> None:
    """At once, so that the runner can show progress, and keeps the series of a burn that crashes."""
    point = {"seconds": round(seconds, 2), "tflops": float(f"{statistics.harmonic_mean(speeds):.4g}")}
    print(REPLY_PREFIX + json.dumps({**point, **(sensors.highest_of_last(len(speeds)) if sensors else {})}), flush=True)
