"""A card's slowdown reasons, temperature and power, sampled from NVML while it works."""

from __future__ import annotations

import itertools
from typing import Any

import pynvml

from .nvml import reading
from .protocol import Json

REASONS = {
    0x2: "application clocks",
    0x4: "software power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
SHORTEST_WINDOW = 12  # samples; about three seconds


class Sensors:
    """Collects one card's samples, and sums them up."""

    def __init__(self, card: Any) -> None:
        self._card = card
        self._masks: list[int | None] = []
        self._celsius: list[int | None] = []
        self._watts: list[float | None] = []

    def sample(self) -> None:
        mask = reading("nvmlDeviceGetCurrentClocksEventReasons", self._card)
        if mask is None:  # drivers before 535 have only the older name
            mask = reading("nvmlDeviceGetCurrentClocksThrottleReasons", self._card)
        self._masks.append(mask)
        self._celsius.append(reading("nvmlDeviceGetTemperature", self._card, pynvml.NVML_TEMPERATURE_GPU))
        self._watts.append(self._read_watts("nvmlDeviceGetPowerUsage"))

    def highest_of_last(self, samples: int) -> Json:
        return {"celsius": highest(self._celsius[-samples:]), "watts": highest(self._watts[-samples:])}

    def summary(self) -> Json:
        threshold = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
        return {
            "slowdowns": slowdown_shares([mask for mask in self._masks if mask is not None]),
            "celsius": highest(self._celsius),
            "watts": highest(self._watts),
            "slowdown_celsius": reading("nvmlDeviceGetTemperatureThreshold", self._card, threshold) or None,
            "limit_watts": self._read_watts("nvmlDeviceGetEnforcedPowerLimit"),
            "default_limit_watts": self._read_watts("nvmlDeviceGetPowerManagementDefaultLimit"),
        }

    def _read_watts(self, function: str) -> float | None:
        milliwatts = reading(function, self._card)
        return None if milliwatts is None else milliwatts / 1000


def highest(samples: list[Any]) -> Any:
    return max((sample for sample in samples if sample is not None), default=None)


def slowdown_shares(masks: list[int]) -> dict[str, float] | None:
    """The share of samples in which each reason held, in the worst third of the load.

    Heat builds up late, and a card's slices start at different times, so the whole load would dilute a slowdown.
    """
    if not masks:
        return None
    window = min(len(masks), max(len(masks) // 3, SHORTEST_WINDOW))
    shares = {}
    for bit, name in REASONS.items():
        totals = [0, *itertools.accumulate(int(bool(mask & bit)) for mask in masks)]
        if totals[-1]:
            shares[name] = max(end - start for start, end in zip(totals, totals[window:])) / window
    return shares
