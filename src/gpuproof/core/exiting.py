"""How a command ends when something unforeseen happens. Status 1 would blame the cluster, so it is never that."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from gpuproof.core.redaction import keep_secrets_of, redact, redact_output

INTERRUPTED, INTERNAL_ERROR, BAD_INPUT, INCOMPLETE = 2, 3, 4, 10
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def exit_with(command: Callable[[], int | None]) -> NoReturn:
    """The outermost exit of every command."""
    keep_secrets_of(os.environ)
    redact_output()
    # Nearly all that we allocate is modules and decoded JSON, among which the collector would search in vain.
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        status = command()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        status = report_crash(error)
    discard_unwritable_output()
    gc.freeze()
    sys.exit(status)


def describe_crash(error: BaseException) -> str:
    if isinstance(error, BrokenPipeError):
        return "trouble on the runner: its output was closed"
    if isinstance(error, OSError):
        return f"trouble on the runner: {error}"
    return f"an error in gpuproof or in a check, not in the cluster: {error!r}"


def report_crash(error: BaseException) -> int:
    """Print it, and return the exit status. Only a bug gets a traceback."""
    trace = "" if isinstance(error, OSError) else "".join(traceback.format_exception(error))
    with suppress(OSError):
        print(redact(f"{trace}ERROR: {describe_crash(error)}"), file=sys.stderr)
    return INTERNAL_ERROR if trace else INCOMPLETE


def discard_unwritable_output() -> None:
    """Python changes the exit status if it cannot flush a stream on its way out."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            stream.flush()
