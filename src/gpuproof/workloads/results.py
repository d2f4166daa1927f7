"""Reads a payload's result from its output. Anything short of one whole, finite result is a named failure."""

import json
from typing import Any

from gpuproof.payload.protocol import RESULT_PREFIX, PayloadError

Result = dict[str, Any]
KILLED = 137


def read_result(name: str, stdout: str, stderr: str = "", exit_status: int | None = 0) -> Result:
    lines = [line.removeprefix(RESULT_PREFIX) for line in stdout.splitlines() if line.startswith(RESULT_PREFIX)]
    tail = (stderr.strip() or stdout.strip())[-400:] or "no output"
    if not lines and exit_status == KILLED:
        raise PayloadError("payload-killed", f"it was killed, as when it exceeds its memory limit: {tail}")
    if len(lines) != 1:
        raise PayloadError("no-result", f"it printed {len(lines)} results and ended with status {exit_status}: {tail}")
    try:
        result: Result = json.loads(lines[0], parse_constant=_refuse)
        if result["payload"] != name:
            raise ValueError(f"it is the result of {result['payload']}")
        if "error" in result:
            raise PayloadError(result["error"]["cause"], result["error"]["message"])
    except (ValueError, KeyError, TypeError) as error:
        raise PayloadError("no-result", f"its result is damaged: {error}") from None
    if exit_status != 0:
        raise PayloadError("payload-crashed", f"it printed a result but ended with status {exit_status}: {tail}")
    return result


def require_device(result: Result, device: str) -> None:
    if (used := result["computed_on"]["type"]) != device:
        raise PayloadError("no-cuda", f"it computed on {used}, not on {device}")


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")
