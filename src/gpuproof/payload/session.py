"""Runs payloads one after another in one interpreter, so that Python, torch and CUDA start only once."""

from __future__ import annotations

import gc
import json
import sys
from typing import Any

from . import main
from .protocol import BEGUN_PREFIX, Json


def run() -> Json:
    """Each line of input asks for a payload, and an empty one ends the session.

    So does a failure: after a CUDA error, every later call in the process fails too.
    """
    while line := sys.stdin.readline().strip():
        request = json.loads(line)
        print(f"{BEGUN_PREFIX}{request.pop('number')}", flush=True)
        if status := main.run(**request, tidy=_free_memory):
            sys.exit(status)
    return {}


def _free_memory() -> None:
    """The next payload must find the device, and the pod's memory, as a new process would."""
    product: Any = sys.modules.get(f"{__package__}.product")
    if product:
        product.random_pair.cache_clear()
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # does nothing if CUDA has not started
