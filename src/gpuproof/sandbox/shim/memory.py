"""Stands in for the memory statistics of `torch.cuda`. It counts only live tensors, so it misses brief peaks."""

import gc
from typing import Any

import torch

from gpuproof.sandbox.shim.tensors import device_index
from gpuproof.sandbox.world.hardware import Device

BLOCK = 2 << 20  # torch's allocator reserves no less at a time


def install(devices: list[Device]) -> None:
    def reserved(which: Any = None) -> int:
        with torch._C.DisableTorchFunction():
            tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
            storages = [tensor.untyped_storage() for tensor in tensors if device_index(tensor) is not None]
        return -(-sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()) // BLOCK) * BLOCK

    def free_and_total(which: Any = None) -> tuple[int, int]:
        device = devices[0]
        return ((device.memory_mib - device.held_mib) << 20) - reserved(), device.memory_mib << 20

    vars(torch.cuda).update(
        empty_cache=lambda: None,
        reset_peak_memory_stats=lambda which=None: None,
        max_memory_reserved=reserved,
        mem_get_info=free_and_total,
    )
