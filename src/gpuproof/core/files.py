"""Finds the shipped checks, and writes files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def suite_root() -> Path:
    """The folder that holds the shipped `tests/`, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "suite" if (package / "suite" / "pytest.ini").exists() else package.parents[1]


def write_atomically(path: Path, text: str) -> None:
    with drafted({path: text}):
        pass


@contextmanager
def drafted(texts: dict[Path, str]) -> Iterator[None]:
    """No file is replaced until all are written and the block has ended well, so a full disk changes none."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.draft") for path in texts}
    try:
        for path, draft in drafts.items():
            draft.write_text(texts[path], encoding="utf-8", errors="replace")
        yield
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
