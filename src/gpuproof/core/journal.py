"""What one check has to tell: progress now, and problems, notes, figures and evidence for the report."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from gpuproof.core.outcome import NotVerified, Problem
from gpuproof.core.records.base import Record


class Clock(Protocol):
    """The part of the `time` module that waits use."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


@dataclass
class Journal:
    """What one check has found so far."""

    progress: Callable[[str], None] = lambda text: None
    clock: Clock = time
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why it is not verified
    gap_nodes: dict[str, list[str]] = field(default_factory=dict)  # for the gaps that concern only some nodes
    problems: list[Problem] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)
    interruption: str | None = None
    waited_seconds: float = 0.0  # for other checks or runs to free their devices
    failed_before_on: list[str] = field(default_factory=list)  # under --rerun, the nodes where its pods should go

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def could_not_verify(self, reason: str, nodes: Iterable[str] = ()) -> None:
        """Let the check go on, but keep it from passing. Name the nodes if measuring only them again would do."""
        if named := set(nodes):
            self.gap_nodes[reason] = sorted(named.union(self.gap_nodes.get(reason, ())))
        if reason not in self.gaps:
            self.gaps.append(reason)

    def fail(self, problems: Iterable[Problem]) -> None:
        """Let the check go on, but fail it however it ends."""
        self.problems += [problem for problem in problems if problem not in self.problems]

    def record(self, record: Record) -> None:
        self.records.append(record)

    @contextmanager
    def waiting_for_devices(self) -> Iterator[None]:
        began = self.clock.monotonic()
        try:
            yield
        finally:
            self.waited_seconds += self.clock.monotonic() - began

    def interrupt(self, reason: str) -> None:
        """From another thread: end the check at its next wait."""
        self.interruption = self.interruption or reason

    def raise_if_interrupted(self) -> None:
        if self.interruption:
            raise NotVerified(self.interruption)
