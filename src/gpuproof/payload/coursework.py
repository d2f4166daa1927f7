"""Computes and saves to the working folder for a while, as a student does."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time

from .compute import describe, figure, open_device
from .product import Product
from .protocol import Json, PayloadError, announce_start

SECONDS_BETWEEN_SAVES = 2.0


def run(device: str, seconds: float, size: int, save_bytes: int) -> Json:
    """Warm up, then wait for a line on standard input, so that a whole class can begin together."""
    product = Product(size, open_device(device))
    product.tflops(1)
    announce_start()
    if not sys.stdin.readline():
        raise PayloadError("payload-crashed", "the runner left before the start")

    began = next_save = time.monotonic()
    speeds: list[float] = []
    saves: list[float] = []
    while not speeds or time.monotonic() - began < seconds:
        speeds.append(product.tflops(4))
        if time.monotonic() >= next_save:
            saves.append(_save(os.urandom(save_bytes)))
            next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    # A collapse late in the hold would vanish in an overall median, since slow stretches yield few samples.
    stretch = -(-len(speeds) // 5)
    slowest = min(statistics.harmonic_mean(speeds[at : at + stretch]) for at in range(0, len(speeds), stretch))
    return {
        "computed_on": describe(product.result),
        "figures": {"speed": figure([slowest], "TFLOPS")},
        "seconds": time.monotonic() - began,
        "slowest_save": max(saves),
    }


def _save(content: bytes) -> float:
    began = time.monotonic()
    try:
        # Under a name of its own, since a whole class may share one volume.
        with tempfile.NamedTemporaryFile(prefix=".gpuproof-", dir=".") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            intact = file.read() == content
    except OSError as error:
        raise PayloadError("volume-write", f"cannot save to the volume: {error}") from error
    if not intact:
        raise PayloadError("volume-write", "a saved file read back differently")
    return time.monotonic() - began
