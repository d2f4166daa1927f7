"""What one check has to tell: progress now, and notes, figures and evidence for the report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuproof.outcome import CheckFailed, NotVerified


@dataclass
class Journal:
    progress: Callable[[str], None] = lambda text: None
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)
    interruption: CheckFailed | NotVerified | None = None
    was_interrupted: bool = False
    stops_the_run: bool = False

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def could_not_verify(self, reason: str) -> None:
        """Let the check go on, but keep it from passing."""
        if reason not in self.gaps:
            self.gaps.append(reason)

    def record(self, kind: str, **data: Any) -> None:
        self.records.append({"kind": kind, **data})

    def interrupt(self, outcome: CheckFailed | NotVerified) -> None:
        """From another thread: end the check with this outcome at its next wait."""
        self.interruption, self.was_interrupted = self.interruption or outcome, True

    def raise_if_interrupted(self) -> None:
        if self.interruption:
            raise self.interruption
