"""Works, rests and times itself on orders from standard input, so that devices can be timed alone and together."""

from __future__ import annotations

import queue
import statistics
import sys
import threading

from .compute import describe, open_device
from .product import Product
from .protocol import REPLY_PREFIX, Json, announce_start

TIMING_SECONDS = 0.2
REPEATS = 5


def run(device: str = "cuda", size: int = 4096, products: int | None = None) -> Json:
    """The orders are `work`, `rest` and `time`; each gets one reply. An empty line ends it."""
    # In fp32, since tensor cores take a card to its power limit, which healthy neighbours share.
    product = Product(size, open_device(device))
    count = products or product.count_for(TIMING_SECONDS)
    product.tflops(count)
    orders: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_listen, args=[orders], daemon=True).start()
    announce_start()
    timings: list[float] = []
    is_working = False
    while True:
        while is_working and orders.empty():
            product.tflops(count)
        if not (order := orders.get()):
            return {"computed_on": describe(product.result), "timings": timings}
        if order == "time":
            timings.append(statistics.median(product.tflops(count) for _ in range(REPEATS)))
        else:
            is_working = order == "work"
        print(f"\n{REPLY_PREFIX}{timings[-1] if order == 'time' else order}", flush=True)


def _listen(orders: queue.Queue[str]) -> None:
    while order := sys.stdin.readline().strip():
        orders.put(order)
    orders.put("")
