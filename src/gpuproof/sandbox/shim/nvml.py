"""Stands in for the NVML library behind the real `pynvml` module, whose constants and errors stay as they are."""

from dataclasses import dataclass

import pynvml

from gpuproof.sandbox.hardware import DRIVER, Device


@dataclass
class Handle:
    """A card, with the parts of it that the container was given, or one slice."""

    parts: list[Device]
    is_slice: bool = False

    @property
    def device(self) -> Device:
        return self.parts[0]


class Library:
    def __init__(self, devices: list[Device]) -> None:
        cards = sorted({device.card_index for device in devices})
        self._cards = [Handle([device for device in devices if device.card_index == card]) for card in cards]

    def nvmlInit(self) -> None:
        if not self._cards:  # the runtime injects the library only along with a device
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    def nvmlShutdown(self) -> None:
        pass

    def nvmlSystemGetDriverVersion(self) -> str:
        return DRIVER

    def nvmlDeviceGetCount(self) -> int:
        return len(self._cards)

    def nvmlDeviceGetHandleByIndex(self, index: int) -> Handle:
        return self._cards[index]

    def nvmlDeviceGetUUID(self, handle: Handle) -> str:
        return handle.device.uuid if handle.is_slice else handle.device.card_uuid

    def nvmlDeviceGetName(self, handle: Handle) -> str:
        return handle.device.name if handle.is_slice else handle.device.model.name

    def nvmlDeviceGetMigMode(self, handle: Handle) -> list[int]:
        if handle.device.model.capability < (8, 0):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [int(handle.device.profile is not None)] * 2

    def nvmlDeviceGetMaxMigDeviceCount(self, handle: Handle) -> int:
        return 7

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle: Handle, index: int) -> Handle:
        if index >= len(handle.parts) or not handle.device.profile:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return Handle([handle.parts[index]], is_slice=True)


def install(devices: list[Device]) -> None:
    library = Library(devices)
    vars(pynvml).update({name: getattr(library, name) for name in dir(library) if name.startswith("nvml")})
