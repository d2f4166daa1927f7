"""Keeps the device working, as the control beside an idle pod."""

from __future__ import annotations

import time

from .compute import describe, open_device
from .product import Product
from .protocol import Json, announce_start


def run(seconds: float, size: int = 2048) -> Json:
    product = Product(size, open_device("cuda"))
    product.tflops(1)
    announce_start()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        product.tflops(10)
    return {"computed_on": describe(product.result)}
