"""The signal that ends a run early, in all its processes."""

from contextlib import suppress
from pathlib import Path

from gpuproof.core.files import write_atomically
from gpuproof.core.outcome import NotVerified


class StopSignal:
    """Once set, the run gives back what it holds and takes no more. The first reason stands."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "stop"
        self._reason: str | None = None

    def set(self, reason: str) -> None:
        self._reason = self.reason or f"the run stopped early: {reason}"
        with suppress(OSError):  # on a full disk, the other workers stop when their own writes fail
            write_atomically(self._file, self._reason)

    @property
    def reason(self) -> str | None:
        return self._reason or (self._file.read_text(encoding="utf-8") if self._file.exists() else None)

    def raise_if_set(self) -> None:
        if reason := self.reason:
            raise NotVerified(reason)
