"""Reports the size of /dev/shm, through which a data loader's workers pass their batches."""

from __future__ import annotations

import os

from .protocol import Json


def run() -> Json:
    try:
        space = os.statvfs("/dev/shm")
    except FileNotFoundError:
        return {"mebibytes": 0}
    return {"mebibytes": space.f_blocks * space.f_frsize >> 20}
