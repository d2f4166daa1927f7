"""Compares the devices that CUDA sees with those that the container was given."""

from __future__ import annotations

from .protocol import Json, PayloadError


def is_slice(device: Json) -> bool:
    return str(device["uuid"]).startswith("MIG-")


def require_cuda_sees_all(devices: list[Json], seen: int, cuda_visible_devices: str | None) -> None:
    """`devices` is NVML's list, which ignores CUDA_VISIBLE_DEVICES. The runner holds that list to the pod's claim."""
    # Before driver 570 a process sees one MIG slice, however many its pod has.
    if devices and seen != len(devices) and not any(map(is_slice, devices)):
        setting = "unset" if cuda_visible_devices is None else repr(cuda_visible_devices)
        raise PayloadError(
            "wrong-devices",
            f"the pod claimed {len(devices)} GPUs, but CUDA sees {seen}; CUDA_VISIBLE_DEVICES is {setting}",
        )
