"""What -v and -vv show: the library's log, on standard error and without credentials."""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpuproof.core.redaction import redact


class DescriptorHandler(logging.Handler):
    """Writes each record in one piece, so that the lines of several workers do not mix."""

    def __init__(self, descriptor: int, level: int) -> None:
        super().__init__(level)
        self._descriptor = descriptor

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Text from the cluster must not drive the terminal.
            line = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", redact(self.format(record)))
            with suppress(OSError):
                os.write(self._descriptor, f"{line}\n".encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)


@contextmanager
def showing_log(verbosity: int, worker: str = "") -> Iterator[None]:
    """Show INFO at verbosity 1 and DEBUG from 2. At any verbosity, every logger's records are redacted."""
    logger, make_record = logging.getLogger("gpuproof"), logging.getLogRecordFactory()
    # pytest redirects standard error while a check runs, so write to a copy of it.
    earlier_level, descriptor = logger.level, os.dup(2)
    handler: logging.Handler = logging.NullHandler()
    if verbosity > 0:
        handler = DescriptorHandler(descriptor, logging.INFO if verbosity == 1 else logging.DEBUG)
        origin = f"[{worker}] " if worker else ""
        handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {origin}%(name)s: %(message)s", "%H:%M:%S"))
        logger.setLevel(handler.level)

    def make_redacted_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        return _redacted(make_record(*arguments, **keywords))

    logging.setLogRecordFactory(make_redacted_record)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(earlier_level)
        logging.setLogRecordFactory(make_record)
        os.close(descriptor)


def _redacted(record: logging.LogRecord) -> logging.LogRecord:
    """Redact a record before any handler has it: pytest's own handlers write to log files and reports."""
    with suppress(TypeError, ValueError, KeyError):  # logging reports a bad format string itself
        if (message := redact(record.getMessage())) != record.getMessage():
            record.msg, record.args = message, None
    if record.exc_info and record.exc_info[1]:
        record.exc_text = redact("".join(traceback.format_exception(record.exc_info[1]))).rstrip()
    return record
