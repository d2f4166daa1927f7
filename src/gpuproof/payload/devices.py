"""Lists the container's devices without touching them."""

from __future__ import annotations

from .nvml import visible_devices
from .protocol import Json


def run() -> Json:
    return {"devices": visible_devices()}
