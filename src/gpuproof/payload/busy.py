"""Keeps the device working: the control beside an idle pod, or the neighbour of one that is being timed."""

from __future__ import annotations

import sys
import threading
import time

from .compute import describe, open_device
from .product import Product
from .protocol import Json, announce_start


def run(seconds: float, size: int = 2048, until_told: bool = False) -> Json:
    """With `until_told`, a line on standard input ends it sooner."""
    product = Product(size, open_device("cuda"))
    product.tflops(1)
    listener = threading.Thread(target=sys.stdin.readline, daemon=True)
    if until_told:
        listener.start()
    announce_start()
    deadline = time.monotonic() + seconds
    while (in_time := time.monotonic() < deadline) and (listener.is_alive() or not until_told):
        product.tflops(10)
    return {"computed_on": describe(product.result), "was_told": in_time}
