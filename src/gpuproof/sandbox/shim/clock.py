"""A simulated device's clock. Time is modelled from the work done, since a few shared cores cannot time a fleet."""

import random
from pathlib import Path

from gpuproof.sandbox.hardware import Device

LAUNCH_SECONDS = 3e-6
SHARE_OF_PEAK = 0.85
NOISE = 0.01


class DeviceClock:
    def __init__(self, device: Device, records: Path) -> None:
        self.device = device
        self.seconds = 0.0
        self._records = records
        self._noise = random.Random(device.uuid)
        self._unrecorded = 0.0

    def advance(self, flops: float, precision: str, moved_bytes: int, real_seconds: float) -> None:
        model = self.device.model
        share = SHARE_OF_PEAK * self.device.multiprocessors / model.multiprocessors
        computing = flops / (model.tflops[precision] * 1e12 * share)
        moving = moved_bytes / (model.gigabytes_per_second * 1e9 * share)
        self.seconds += (LAUNCH_SECONDS + max(computing, moving)) * self._noise.gauss(1, NOISE) / self.device.speed
        self._unrecorded += real_seconds
        if self._unrecorded > 0.05:
            # The exporter reports the share of real time that a pod kept the device occupied.
            self.device.add_busy_time(self._records, self._unrecorded)
            self._unrecorded = 0.0
