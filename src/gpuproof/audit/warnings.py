"""The log of who was warned and when: one JSON object a line, only ever appended to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, BaseModel, ValidationError

from gpuproof.core.documents import first_complaint
from gpuproof.core.outcome import InputError, NotVerified

LARGEST_LOG = 256 << 20
LOCK_SECONDS = 600


class Entry(BaseModel):
    """One mail or stop, as a line of the warning log."""

    version: Literal[1] = 1
    at: AwareDatetime
    cluster: str
    user: str
    kind: str  # a detection, "report", or a step of the ladder
    subject: str = ""
    uid: str = ""
    to: list[str] = []
    announces_stop: bool = False

    @property
    def seconds(self) -> float:
        return self.at.timestamp()


class WarningLog:
    """Reads and appends one cluster's entries in the warning log."""

    def __init__(self, path: Path, cluster: str) -> None:
        self._path, self._cluster = path, cluster

    @contextmanager
    def held(self) -> Iterator[None]:
        """Held from reading until the last mail is recorded, so that overlapping runs do not both send."""
        try:
            lock = FileLock(f"{self._path}.lock", timeout=LOCK_SECONDS).acquire()
        except Timeout:
            raise NotVerified(f"another audit has held {self._path} for {LOCK_SECONDS}s") from None
        except OSError as error:
            raise InputError(f"cannot create a lock file in the folder of {self._path}: {error.strerror}") from None
        with lock:
            self._append(b"")  # before anything is sent that could then not be recorded
            yield

    def entries(self) -> list[Entry]:
        try:
            if self._path.stat().st_size > LARGEST_LOG:
                raise InputError(
                    f"{self._path} is larger than {LARGEST_LOG >> 20} MiB; move its oldest lines to another file"
                )
            lines = self._path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from None
        entries = []
        for number, line in enumerate(map(str.strip, lines), 1):
            try:
                entries += [Entry.model_validate_json(line)] if line else []
            except ValidationError as error:
                if not _is_torn(line):
                    raise InputError(f"{self._path}:{number}: {first_complaint(error)}") from None
        return [entry for entry in entries if entry.cluster == self._cluster]

    def record(self, at: float, user: str, kind: str, **details: object) -> None:
        fields = {"at": datetime.fromtimestamp(at, UTC), "cluster": self._cluster, "user": user, "kind": kind}
        self._append(Entry.model_validate(fields | details).model_dump_json().encode() + b"\n")

    def _append(self, line: bytes) -> None:
        try:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None


def _is_torn(line: str) -> bool:
    """The start of an entry whose writing a crash cut short."""
    start = '{"version":1,'
    return (line.startswith(start) or start.startswith(line)) and not line.endswith("}")
