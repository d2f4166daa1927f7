"""Lists the container's devices without touching them."""

from __future__ import annotations

from .nvml import visible_devices
from .protocol import Json


def run(with_bare_cards: bool = False) -> Json:
    return {"devices": visible_devices(with_bare_cards=with_bare_cards)}
