"""Runs one payload and prints its result as one line."""

from __future__ import annotations

import importlib
import json
import traceback

from .protocol import RESULT_PREFIX, Json, PayloadError

CAUSE_BY_TEXT = {
    "no kernel image is available": "no-kernel-image",
    "driver version is insufficient": "driver-too-old",
    "no CUDA-capable device": "no-cuda",
    "system not yet initialized": "no-fabric-manager",
    "uncorrectable ECC error": "ecc-errors",
    "out of memory": "device-memory",
    "NVML_SUCCESS == r": "device-memory",  # how torch reports it on a MIG slice
}


def run(name: str, parameters: Json) -> int:
    """Return the exit status. A payload is a module of this package with a `run` function."""
    try:
        result = importlib.import_module("." + name.replace("-", "_"), __package__).run(**parameters)
        line = json.dumps({"payload": name, **result}, allow_nan=False)
        status = 0
    except Exception as error:
        if not isinstance(error, PayloadError):
            traceback.print_exc()
        line = json.dumps({"payload": name, "error": {"cause": cause_of(error), "message": str(error) or repr(error)}})
        status = 1
    # The leading newline keeps the result off any unfinished line that a library printed.
    print("\n" + RESULT_PREFIX + line, flush=True)
    return status


def cause_of(error: Exception) -> str:
    if isinstance(error, PayloadError):
        return error.cause
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return "no-torch"
    return next((cause for text, cause in CAUSE_BY_TEXT.items() if text in str(error)), "payload-crashed")
