"""Keeps the device busy for set shares of the time, one stage after another."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Sequence
from typing import Any, Callable

import torch

from .compute import describe, open_device
from .nvml import own_card, reading
from .product import Product
from .protocol import Json, announce_start

# Of one burst and its pause. An H200 samples 100 ms in every 200, so a slower cycle can be missed or seen double.
CYCLE_SECONDS = 0.05
LOOK_GAPS = (0.05, 0.25)  # uneven, since a fixed gap can fall in step with the bursts and miss them all
SAMPLE_PERIOD = 1.0  # NVML's longest: until it has passed, a reading still holds the previous stage


def run(
    device: str = "cuda", percents: Sequence[float] = (10, 30, 50, 70, 90), seconds: float = 60, size: int = 2048
) -> Json:
    target = open_device(device)
    card = own_card() if target.type == "cuda" else None
    # The inputs never change, so the numbers stay finite however long this runs.
    product = Product(size, target)

    def work(units: int) -> None:
        product.multiply(units)
        if target.type == "cuda":
            torch.cuda.synchronize(target)

    work(1)
    product.verify()
    announce_start()
    stages, began = [], time.monotonic()
    for percent in percents:
        start = time.monotonic() - began
        stage = hold_share(work, percent, seconds, lambda: _utilization(card))
        print(f"asked for {percent:g}%, busy {stage['busy_percent']:.1f}%", flush=True)
        stages.append({"percent": percent, "start": start, "end": time.monotonic() - began, **stage})
    product.verify()
    return {"computed_on": describe(product.result), "figures": {}, "stages": stages}


def hold_share(work: Callable[[int], None], percent: float, seconds: float, look: Callable[[], int | None]) -> Json:
    """Work whenever the time measured busy falls behind its share of the time gone by."""
    began, busy, units, next_look = time.monotonic(), 0.0, 1, SAMPLE_PERIOD
    looks, gaps = [], random.Random(0)
    while (elapsed := time.monotonic() - began) < seconds:
        due = busy * 100 / percent
        if elapsed >= next_look:
            looks.append(look())
            next_look = elapsed + gaps.uniform(*LOOK_GAPS)
        elif elapsed < due:
            time.sleep(min(due, next_look, seconds) - elapsed)
        else:
            work(units)
            took = time.monotonic() - began - elapsed
            busy += took
            units = max(round(units * CYCLE_SECONDS * percent / 100 / took), 1)
    known = [each for each in looks if each is not None]
    return {"busy_percent": 100 * busy / elapsed, "nvml_percent": statistics.mean(known) if known else None}


def _utilization(card: Any) -> int | None:
    rates = None if card is None else reading("nvmlDeviceGetUtilizationRates", card)
    return None if rates is None else int(rates.gpu)
