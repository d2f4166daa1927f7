"""Keeps credentials out of everything that a run prints or writes."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, TextIO

_SECRET_NAME = r"(?:token|password|passwd|secret|(?:api|access|secret|private)[_-]?key)"
_SHAPES = re.compile(
    r"sha256~[\w-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?<=Bearer )[\w.~+/=-]{16,}|(?<=token=)\w{16,}"
)
# The text may be JSON, so a match must leave its quotes and escapes whole.
_ASSIGNED = re.compile(
    rf"""({_SECRET_NAME}(?:=|\\?["']: ?(?=\\?["'])|: )\\?["']?)(?=[^\s"'\\]*\d)[^\s"'\\&,;]{{8,}}""", re.I
)
_secrets: set[str] = set()


def keep_secret(secret: str) -> str:
    if len(secret) >= 8:  # anything shorter would blank out ordinary words
        _secrets.update({secret, json.dumps(secret)[1:-1]})
    return secret


def keep_secrets_of(environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        if re.search(rf"{_SECRET_NAME}$", name, re.I) and not re.fullmatch(
            r"[a-z]+|[\d.]+", value
        ):  # words and figures of our own
            keep_secret(value)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):  # one may be a part of another
        text = text.replace(secret, "[redacted]")
    return _ASSIGNED.sub(r"\1[redacted]", _SHAPES.sub("[redacted]", text))


class _Redacted:
    """A stream that redacts what is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def redact_output() -> None:
    """For the whole process, so that tracebacks, warnings and libraries' logs are covered too."""
    sys.stdout, sys.stderr = _Redacted(sys.stdout), _Redacted(sys.stderr)
