"""Stands in for `torch.cuda`."""

import itertools
import os
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.cuda import nccl

from gpuproof.sandbox.shim import memory
from gpuproof.sandbox.shim.clock import DeviceClock
from gpuproof.sandbox.shim.tensors import Execution, Placement
from gpuproof.sandbox.world.hardware import Device
from gpuproof.sandbox.world.images import CUDA_12_8


def _not_hidden(devices: list[Device]) -> list[Device]:
    """CUDA takes the entries of CUDA_VISIBLE_DEVICES up to the first that names no device."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return devices
    by_name = {name: device for index, device in enumerate(devices) for name in (str(index), device.uuid)}
    return [by_name[name] for name in itertools.takewhile(by_name.__contains__, listed.split(","))]


def install(devices: list[Device], records: Path, architectures: tuple[str, ...] = CUDA_12_8) -> None:
    devices = _not_hidden(devices)
    # A CUDA process can use only one MIG slice.
    usable = devices[:1] if any(device.profile for device in devices) else devices
    clocks = [DeviceClock(device, records) for device in usable]
    memory.install(usable)

    def index_of(which: Any) -> int:
        return which if isinstance(which, int) else torch.device(which or "cuda").index or 0

    def chosen(which: Any = None) -> Device:
        return usable[index_of(which)]

    def properties(which: Any = None) -> SimpleNamespace:
        device = chosen(which)
        return SimpleNamespace(
            name=device.name,
            major=device.model.capability[0],
            minor=device.model.capability[1],
            total_memory=device.memory_mib << 20,
            multi_processor_count=device.multiprocessors,
            is_integrated=int(device.model.is_integrated),
            uuid=device.uuid.split("-", 1)[1],
        )

    class Event:
        """A CUDA event that reads the modelled clock."""

        def __init__(self, enable_timing: bool = False) -> None:
            self.seconds = 0.0

        def record(self) -> None:
            self.seconds = clocks[0].seconds

        def synchronize(self) -> None:
            pass

        def elapsed_time(self, end: "Event") -> float:
            return (end.seconds - self.seconds) * 1000

    def all_reduce(inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
        total = torch.stack([tensor.cpu() for tensor in inputs]).sum(0)
        for output in outputs:
            output.copy_(total)

    start_error = next((device.cuda_error for device in usable if device.cuda_error), None)

    def is_available() -> bool:
        if start_error:
            warnings.warn(f"CUDA initialization: {start_error}", UserWarning, stacklevel=2)
        return bool(usable) and not start_error

    def lazy_init() -> None:
        if start_error or not usable:
            raise RuntimeError(start_error or "No CUDA GPUs are available")

    vars(nccl).update(all_reduce=all_reduce)
    vars(torch.cuda).update(
        is_available=is_available,
        device_count=lambda: len(usable),
        current_device=lambda: 0,
        synchronize=lambda which=None: clocks[index_of(which)].synchronize(),
        is_current_stream_capturing=lambda: False,
        get_device_name=lambda which=None: chosen(which).name,
        get_device_capability=lambda which=None: chosen(which).model.capability,
        get_device_properties=properties,
        get_arch_list=lambda: list(architectures),
        Event=Event,
        _lazy_init=lazy_init,
    )
    # Both modes stay on for the life of the process.
    modes: list[Any] = [Placement(usable), Execution(clocks)]
    for mode in modes:
        mode.__enter__()
