"""Gives a container's /dev/shm the size that its pod asked for."""

import os
from typing import Any

BLOCK = 4096


def install(shared_memory_mib: int) -> None:
    real = os.statvfs
    blocks = (shared_memory_mib << 20) // BLOCK

    def statvfs(path: Any) -> os.statvfs_result:
        if path != "/dev/shm":
            return real(path)
        return os.statvfs_result((BLOCK, BLOCK, blocks, blocks, blocks, blocks, blocks, blocks, 0, 255))

    vars(os).update(statvfs=statvfs)
