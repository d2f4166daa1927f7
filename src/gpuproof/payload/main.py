"""Runs one payload and prints its result as one line."""

from __future__ import annotations

import importlib
import json
import time
import traceback
from typing import Callable

from .errors import cause_of
from .protocol import RESULT_PREFIX, WORKED_PREFIX, Json, PayloadError

NOT_WORK = ("session", "devices", "probe")


def run(name: str, parameters: Json, tidy: Callable[[], None] = lambda: None) -> int:
    """Return the exit status. A payload is a module of this package with a `run` function."""
    try:
        module = importlib.import_module("." + name.replace("-", "_"), __package__)
        began = time.monotonic()
        result = module.run(**parameters)
        if name not in NOT_WORK:
            print(f"\n{WORKED_PREFIX}{time.monotonic() - began:.3f}")
        tidy()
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
