"""One replica of a plan. Requests arrive at a fixed rate whether or not it keeps up, and it answers them in batches."""

from __future__ import annotations

import math
import statistics
import sys
import time
from typing import Callable

from .compute import describe, open_device
from .inference_clock import Clock, p99
from .inference_models import Server
from .protocol import Json, PayloadError, announce_start

LEAST_BATCHES = 50


def run(
    model: str,
    batch: int,
    rate: float,
    latency: float,
    longest_wait: float,
    device: str = "cuda",
    width: int = 1024,
    seconds: float = 30.0,
) -> Json:
    """Warm up, then wait for a line on standard input, so that all replicas can begin together."""
    server = Server(model, width, open_device(device))
    server.warm_up(batch)
    announce_start()
    if not sys.stdin.readline():
        raise PayloadError("payload-crashed", "the runner left before the start")
    figures = serve(server.answer_batch, Clock(server.device), batch, rate, latency, longest_wait, seconds)
    return {"computed_on": describe(server.answers), **figures}


def serve(
    answer_batch: Callable[[], None],
    clock: Clock,
    batch: int,
    rate: float,
    latency: float,
    longest_wait: float,
    seconds: float,
) -> Json:
    """Request n arrives at n / rate. A batch starts once it is full, or padded once its oldest has waited enough."""
    deadline = time.monotonic() + seconds
    answered = in_time = 0
    end = 0.0
    runs: list[float] = []
    oldest_latencies: list[float] = []
    while len(runs) < LEAST_BATCHES or time.monotonic() < deadline:
        oldest = answered / rate
        due = oldest + min((batch - 1) / rate, longest_wait)
        if runs and max(due, end) >= seconds:
            break
        start = clock.wait_until(due)
        taken = min(batch, math.floor(start * rate + 1e-6) + 1 - answered)
        answer_batch()
        end = clock.now()
        late = math.ceil((end - latency) * rate) - answered
        in_time += taken - min(max(late, 0), taken)
        answered += taken
        runs.append(end - start)
        oldest_latencies.append(end - oldest)
    # A replica that falls behind is charged for all the time it took, though its queue may not have made it late yet.
    span = max(answered / rate, end)
    return {
        "goodput": in_time / span,
        "throughput": answered / span,
        "p99": p99(oldest_latencies),
        "batch_seconds": statistics.mean(runs),
        "batches": len(runs),
        "seconds": span,
    }
