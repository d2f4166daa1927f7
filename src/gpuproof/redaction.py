"""Keeps credentials out of everything that a run prints or writes."""

import re

_SHAPES = re.compile(
    r"sha256~[\w-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?<=Bearer )[\w.~+/=-]{16,}|(?<=token=)\w{16,}"
)
_secrets: set[str] = set()


def keep_secret(secret: str) -> str:
    if len(secret) >= 8:  # anything shorter would blank out ordinary words
        _secrets.add(secret)
    return secret


def redact(text: str) -> str:
    for secret in list(_secrets):
        text = text.replace(secret, "[redacted]")
    return _SHAPES.sub("[redacted]", text)
