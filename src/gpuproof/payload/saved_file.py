"""Writes a file in the working folder, or reads it back."""

from __future__ import annotations

from pathlib import Path

from .protocol import Json, PayloadError

FILE = Path("gpuproof-saved-file.txt")


def run(write: str | None = None) -> Json:
    try:
        if write is not None:
            FILE.write_text(write)
        return {"text": FILE.read_text() if FILE.exists() else None}
    except OSError as error:
        raise PayloadError("volume-write", f"cannot use the volume: {error}") from error
