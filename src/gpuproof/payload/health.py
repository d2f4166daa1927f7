"""Reads a card's health from NVML while it works, since an idle card lowers its clocks and its link."""

from __future__ import annotations

import time
from typing import Any

import pynvml
import torch

from .compute import describe, open_device
from .nvml import own_card, reading
from .product import Product
from .protocol import Json, PayloadError

REASONS = {
    0x2: "application clocks",
    0x4: "software power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
STRETCH_SECONDS = 0.2
LEAST_LOOKS = 3


def run(device: str = "cuda", seconds: float = 2, size: int = 4096, products: int | None = None) -> Json:
    if device != "cuda":
        raise PayloadError("no-cuda", "health is read from a GPU")
    target, card = open_device(device), own_card()
    product = Product(size, target, "fp16")
    count = products or product.count_for(STRETCH_SECONDS)
    traffic = torch.zeros(product.size, product.size // 8)
    looks: list[Json] = []
    began = time.monotonic()
    while time.monotonic() - began < seconds or len(looks) < LEAST_LOOKS:
        traffic.to(target)
        product.multiply(count)  # returns while the device is still at work
        looks.append(_look(card))
        torch.cuda.synchronize(target)
    product.verify()
    masks = [look.pop("reasons") for look in looks]
    highest = {key: max((look[key] for look in looks if look[key] is not None), default=None) for key in looks[0]}
    return {
        "computed_on": describe(product.result),
        "figures": {},
        "health": {"slowdowns": _slowdowns(masks), **highest, **_limits(card), **_memory_errors(card)},
    }


def _look(card: Any) -> Json:
    reasons = reading("nvmlDeviceGetCurrentClocksEventReasons", card)
    return {
        # Drivers before 535 have only the older name.
        "reasons": reading("nvmlDeviceGetCurrentClocksThrottleReasons", card) if reasons is None else reasons,
        "celsius": reading("nvmlDeviceGetTemperature", card, pynvml.NVML_TEMPERATURE_GPU),
        "watts": _watts(reading("nvmlDeviceGetPowerUsage", card)),
        "pcie_generation": reading("nvmlDeviceGetCurrPcieLinkGeneration", card) or None,
        "pcie_width": reading("nvmlDeviceGetCurrPcieLinkWidth", card) or None,
    }


def _slowdowns(masks: list[int | None]) -> dict[str, float] | None:
    """The share of looks in which each reason held."""
    known = [mask for mask in masks if mask is not None]
    counts = {name: sum(bool(mask & bit) for mask in known) for bit, name in REASONS.items()}
    return {name: count / len(known) for name, count in counts.items() if count} if known else None


def _limits(card: Any) -> Json:
    threshold = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
    return {
        "slowdown_celsius": reading("nvmlDeviceGetTemperatureThreshold", card, threshold) or None,
        "limit_watts": _watts(reading("nvmlDeviceGetEnforcedPowerLimit", card)),
        "default_limit_watts": _watts(reading("nvmlDeviceGetPowerManagementDefaultLimit", card)),
        "slot_generation": reading("nvmlDeviceGetMaxPcieLinkGeneration", card) or None,
        "slot_width": reading("nvmlDeviceGetMaxPcieLinkWidth", card) or None,
        "pcie_replays": reading("nvmlDeviceGetPcieReplayCounter", card),
    }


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


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
