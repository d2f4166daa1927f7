"""Stands in for the NVML library behind the real `pynvml` module, whose constants and errors stay as they are."""

import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pynvml

from gpuproof.sandbox.shim import activity
from gpuproof.sandbox.world.hardware import HARDWARE_SLOWDOWN, POWER_BRAKE, Device

IDLE = 0x1
SAMPLE_PERIOD = 1.0


@dataclass
class Handle:
    """A card, with the parts of it that the container was given, or one slice."""

    parts: list[Device]
    is_slice: bool = False

    @property
    def device(self) -> Device:
        return self.parts[0]

    @property
    def is_under_load(self) -> bool:
        return activity.seconds_since(self.device, time.monotonic() - SAMPLE_PERIOD) > 0


class Library:
    """Answers NVML's calls for the devices of one container."""

    def __init__(self, devices: list[Device], records: Path | None) -> None:
        self._records = records
        cards = sorted({device.card_index for device in devices})
        self._cards = [Handle([device for device in devices if device.card_index == card]) for card in cards]

    def nvmlInit(self) -> None:
        if not self._cards:  # the runtime injects the library only along with a device
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
        if self._cards[0].device.nvml_fails:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    def nvmlShutdown(self) -> None:
        pass

    def nvmlSystemGetDriverVersion(self) -> str:
        return self._cards[0].device.driver

    def nvmlDeviceGetCount(self) -> int:
        return len(self._cards)

    def nvmlDeviceGetHandleByIndex(self, index: int) -> Handle:
        return self._cards[index]

    def nvmlDeviceGetUUID(self, handle: Handle) -> str:
        return handle.device.uuid if handle.is_slice else handle.device.card_uuid

    def nvmlDeviceGetName(self, handle: Handle) -> str:
        return handle.device.name if handle.is_slice else handle.device.model.name

    def nvmlDeviceGetPciInfo(self, handle: Handle) -> SimpleNamespace:
        return SimpleNamespace(busId=f"00000000:{0x17 + 8 * handle.device.card_index:02X}:00.0")

    def nvmlDeviceGetSerial(self, handle: Handle) -> str:
        _offered_if(not handle.device.model.is_integrated)
        return f"132{zlib.crc32(handle.device.card_uuid.encode()):010}"

    def nvmlDeviceGetVbiosVersion(self, handle: Handle) -> str:
        return "92.00.45.00.03"

    def nvmlDeviceGetMigMode(self, handle: Handle) -> list[int]:
        _offered_if(handle.device.model.capability >= (8, 0))
        return [int(handle.device.profile is not None)] * 2

    def nvmlDeviceGetMaxMigDeviceCount(self, handle: Handle) -> int:
        return 7

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle: Handle, index: int) -> Handle:
        if index >= len(handle.parts) or not handle.device.profile or handle.device.shows_only_its_card:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return Handle([handle.parts[index]], is_slice=True)

    def nvmlDeviceGetUtilizationRates(self, handle: Handle) -> SimpleNamespace:
        _offered_if(not handle.device.profile)
        busy = activity.seconds_since(handle.device, time.monotonic() - SAMPLE_PERIOD)
        return SimpleNamespace(gpu=min(round(100 * busy / SAMPLE_PERIOD), 100), memory=0)

    def nvmlDeviceGetCurrentClocksEventReasons(self, handle: Handle) -> int:
        if not handle.is_under_load:
            return IDLE
        is_braking = self._records and handle.device.is_braking(self._records)
        return handle.device.slowdown_reasons | (HARDWARE_SLOWDOWN | POWER_BRAKE if is_braking else 0)

    def nvmlDeviceGetMemoryInfo(self, handle: Handle) -> SimpleNamespace:
        device = handle.device
        _offered_if(not device.model.is_integrated)
        if device.profile and not handle.is_slice:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        total, used = device.memory_mib << 20, device.held_mib << 20
        return SimpleNamespace(total=total, used=used, free=total - used)

    def nvmlDeviceGetTemperature(self, handle: Handle, sensor: int) -> int:
        return 58 if handle.is_under_load else 32

    def nvmlDeviceGetTemperatureThreshold(self, handle: Handle, threshold: int) -> int:
        return 89

    def nvmlDeviceGetPowerUsage(self, handle: Handle) -> int:
        return handle.device.model.watts * (900 if handle.is_under_load else 150)

    def nvmlDeviceGetEnforcedPowerLimit(self, handle: Handle) -> int:
        return handle.device.model.watts * 1000

    def nvmlDeviceGetPowerManagementDefaultLimit(self, handle: Handle) -> int:
        return handle.device.model.watts * 1000

    def nvmlDeviceGetCurrPcieLinkGeneration(self, handle: Handle) -> int:
        return handle.device.model.pcie_generation if handle.is_under_load else 1

    def nvmlDeviceGetMaxPcieLinkGeneration(self, handle: Handle) -> int:
        return handle.device.model.pcie_generation

    def nvmlDeviceGetCurrPcieLinkWidth(self, handle: Handle) -> int:
        return handle.device.pcie_width

    def nvmlDeviceGetMaxPcieLinkWidth(self, handle: Handle) -> int:
        return handle.device.slot_width

    def nvmlDeviceGetPcieReplayCounter(self, handle: Handle) -> int:
        return 0

    def nvmlDeviceGetTotalEccErrors(self, handle: Handle, kind: int, counter: int) -> int:
        return handle.device.uncorrected_errors if kind == pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED else 0

    def nvmlDeviceGetRemappedRows(self, handle: Handle) -> tuple[int, int, int, int]:
        _offered_if(handle.device.model.capability >= (8, 0) and not handle.device.profile)
        damaged = int(handle.device.uncorrected_errors > 0)
        return 0, damaged, damaged, 0

    def nvmlDeviceGetRetiredPagesPendingStatus(self, handle: Handle) -> int:
        _offered_if(handle.device.model.capability < (8, 0))
        return int(handle.device.uncorrected_errors > 0)


def _offered_if(condition: bool) -> None:
    if not condition:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def install(devices: list[Device], records: Path | None = None) -> None:
    library = Library(devices, records)
    vars(pynvml).update({name: getattr(library, name) for name in dir(library) if name.startswith("nvml")})
