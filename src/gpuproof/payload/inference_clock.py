"""The one clock by which requests arrive, wait and are answered."""

from __future__ import annotations

import math
import time

import torch


class Clock:
    """A GPU's own clock. It is read by a chain of events, so it also counts the host's stalls between batches."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._seconds = 0.0
        self._host_reading = time.perf_counter()
        if self._on_gpu:
            self._last, self._next = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self._last.record()

    def now(self) -> float:
        if self._on_gpu:
            self._next.record()
            self._next.synchronize()
            self._seconds += self._last.elapsed_time(self._next) / 1000
            self._last, self._next = self._next, self._last
        else:
            before, self._host_reading = self._host_reading, time.perf_counter()
            self._seconds += self._host_reading - before
        return self._seconds

    def wait_until(self, moment: float) -> float:
        """Return the time, which is never before the moment, even by a clock that ran slow while we slept."""
        if moment > self._seconds:
            time.sleep(moment - self._seconds)
            self._seconds = max(self.now(), moment)
        return self._seconds


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
