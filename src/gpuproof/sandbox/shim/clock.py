"""A simulated device's clock. Time is modelled from the work done, since a few shared cores cannot time a fleet."""

import os
import random
import time
from contextlib import suppress
from pathlib import Path

from gpuproof.sandbox.shim import activity
from gpuproof.sandbox.world.hardware import Device, process_state

LAUNCH_SECONDS = 3e-6
SHARE_OF_PEAK = 0.85
NOISE = 0.01
DISTURBED_SPEED, BRAKED_SPEED = 0.6, 0.5
WAIT_PER_CPU_SECOND, LONGEST_WAIT = 24, 0.25
GEN3_LANE_BYTES = 0.985e9  # a second; each generation doubles it


class DeviceClock:
    """The modelled time of one device, which advances with the work that it is given."""

    def __init__(self, device: Device, records: Path) -> None:
        self.device = device
        self.seconds = 0.0
        self._records = records
        self._noise = random.Random(device.uuid)
        self._speed = device.speed
        self._unrecorded = 0.0
        self._working_since: float | None = None  # by the thread's CPU time
        with suppress(OSError):
            (records / f"{device.uuid}.pid").write_text(str(os.getpid()))

    def advance(self, flops: float, precision: str, moved_bytes: int) -> None:
        model = self.device.model
        share = SHARE_OF_PEAK * self.device.multiprocessors / model.multiprocessors
        computing = flops / (model.tflops[precision] * 1e12 * share)
        moving = moved_bytes / (model.gigabytes_per_second * 1e9 * share)
        self._speed *= 1 - self.device.fade if flops else 1
        speed = self._speed * (DISTURBED_SPEED if self._is_disturbed() else 1)
        if flops and precision == "half" and self.device.is_braking(self._records):  # tensor cores draw the most power
            speed *= BRAKED_SPEED
        self._spend(max(computing, moving), speed)

    def transfer(self, moved_bytes: int) -> None:
        link = GEN3_LANE_BYTES * 2 ** (self.device.model.pcie_generation - 3) * self.device.pcie_width
        self._spend(moved_bytes / (link * SHARE_OF_PEAK), 1)

    def computed(self, real_seconds: float, cpu_seconds: float) -> None:
        self._working_since = self._working_since or time.thread_time() - cpu_seconds
        self._was_occupied(real_seconds)

    def synchronize(self) -> None:
        """The host sleeps while the device finishes, so a pod that keeps a device busy does not take a whole core."""
        if self._working_since and not self.device.slows_another:
            began = time.monotonic()
            time.sleep(min(max(time.thread_time() - self._working_since, 0) * WAIT_PER_CPU_SECOND, LONGEST_WAIT))
            self._was_occupied(time.monotonic() - began)
        self._working_since = None

    def _was_occupied(self, real_seconds: float) -> None:
        """NVML and the exporter report the share of real time that a pod kept the device occupied."""
        activity.note(self.device, real_seconds)
        self._unrecorded += real_seconds
        if self._unrecorded > 0.01:
            self.device.add_busy_time(self._records, self._unrecorded)
            self._unrecorded = 0.0

    def _spend(self, seconds: float, speed: float) -> None:
        self.seconds += (LAUNCH_SECONDS + seconds) * self._noise.gauss(1, NOISE) / speed

    def _is_disturbed(self) -> bool:
        """The neighbour works while its process is runnable, however rarely this machine gets round to it."""
        return bool(self.device.slowed_by) and process_state(self._records, str(self.device.slowed_by)) == "R"
