"""Reads a card's health from NVML while it works, since an idle card lowers its clocks and its link."""

from __future__ import annotations

import time
from typing import Any

import pynvml
import torch

from .compute import describe, open_device
from .nvml import own_card, reading, slot_of
from .product import Product
from .protocol import Json, PayloadError
from .sensors import Sensors, highest

STRETCH_SECONDS = 0.2
LEAST_SAMPLES = 3


def run(device: str = "cuda", seconds: float = 2, size: int = 4096, products: int | None = None) -> Json:
    if device != "cuda":
        raise PayloadError("no-cuda", "health is read from a GPU")
    target, card = open_device(device), own_card()
    product = Product(size, target, "fp16")
    count = products or product.count_for(STRETCH_SECONDS)
    traffic = torch.zeros(product.size, product.size // 8)
    sensors = Sensors(card)
    links: list[Json] = []
    began = time.monotonic()
    while time.monotonic() - began < seconds or len(links) < LEAST_SAMPLES:
        traffic.to(target)
        product.multiply(count)  # returns while the device is still at work
        sensors.sample()
        links.append(_link(card))
        torch.cuda.synchronize(target)
    product.verify()
    best_link = {key: highest([link[key] for link in links]) for key in links[0]}
    return {
        "computed_on": describe(product.result),
        "figures": {},
        "health": {**sensors.summary(), **best_link, **_slot(card), **_memory_errors(card)},
    }


def _link(card: Any) -> Json:
    return {
        "pcie_generation": reading("nvmlDeviceGetCurrPcieLinkGeneration", card) or None,
        "pcie_width": reading("nvmlDeviceGetCurrPcieLinkWidth", card) or None,
    }


def _slot(card: Any) -> Json:
    return {**slot_of(card), "pcie_replays": reading("nvmlDeviceGetPcieReplayCounter", card)}


def _memory_errors(card: Any) -> Json:
    def errors(kind: int) -> Any:
        return reading("nvmlDeviceGetTotalEccErrors", card, kind, pynvml.NVML_VOLATILE_ECC)

    rows = reading("nvmlDeviceGetRemappedRows", card)
    # Cards before Ampere retire pages instead of remapping rows.
    pending = rows[2] if rows else reading("nvmlDeviceGetRetiredPagesPendingStatus", card)
    return {
        "corrected_errors": errors(pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "uncorrected_errors": errors(pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "remapped_rows": rows[0] + rows[1] if rows else None,
        "remap_pending": None if pending is None else bool(pending),
        "remap_failed": bool(rows[3]) if rows else None,
    }
