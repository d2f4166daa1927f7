"""Tells whether the user can use some mounted volumes. It writes nothing to them."""

from __future__ import annotations

import os

from .protocol import Json, PayloadError


def run(read_only: dict[str, bool]) -> Json:
    """`read_only` is by path."""
    empty = []
    for path, is_read_only in read_only.items():
        try:
            with os.scandir(path) as entries:
                empty += [] if any(entry.name != "lost+found" for entry in entries) else [path]
        except OSError as error:
            raise PayloadError(
                "volume-unreadable", f"user {os.getuid()} cannot list {path}: {error.strerror}"
            ) from None
        if not os.access(path, os.X_OK | (0 if is_read_only else os.W_OK)):
            verb = "open files in" if is_read_only else "write to"
            raise PayloadError("volume-unreadable", f"user {os.getuid()} cannot {verb} {path}")
    return {"empty": empty}
