"""When this process kept each of its devices occupied, in real time."""

import time
from collections import defaultdict, deque

from gpuproof.sandbox.world.hardware import Device

_spans: dict[str, deque[tuple[float, float]]] = defaultdict(lambda: deque(maxlen=10_000))


def note(device: Device, seconds: float) -> None:
    now = time.monotonic()
    _spans[device.uuid].append((now - seconds, now))


def seconds_since(device: Device, moment: float) -> float:
    return sum(end - max(start, moment) for start, end in _spans[device.uuid] if end > moment)
