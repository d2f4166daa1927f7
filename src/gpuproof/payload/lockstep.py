"""Lets the runner start each step of many payloads at the same moment."""

from __future__ import annotations

import sys

from .protocol import PayloadError, announce_start


def wait_for_the_others() -> None:
    announce_start()
    if not sys.stdin.readline():
        raise PayloadError("payload-crashed", "the runner left before the start")
