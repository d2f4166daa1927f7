"""What a payload and the runner say to each other."""

from __future__ import annotations

from typing import Any

RESULT_PREFIX = "GPUPROOF-RESULT "
STARTED = "GPUPROOF-STARTED"
REPLY_PREFIX = "GPUPROOF-REPLY "
BEGUN_PREFIX = "GPUPROOF-BEGUN "  # and the number of a session's request
WORKED_PREFIX = "GPUPROOF-WORKED "  # and the seconds

Json = dict[str, Any]


class PayloadError(Exception):
    """A failure whose cause the payload knows."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def announce_start() -> None:
    print(STARTED, flush=True)
