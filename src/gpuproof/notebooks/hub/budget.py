"""Keeps a run to two failed spawns in a row. A hub with the Helm chart's defaults exits at five, for all its users.

The hub has one counter, which a success or a cancellation resets and which its API does not show. So the run keeps
its own, and lets a spawn be in a state in which it could fail only while there is room for that failure.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuproof.core.files import write_atomically

MOST_FAILURES = 2


class Exhausted(Exception):
    """Two spawns in a row have failed, and none is pending whose success could reset the count."""


class Budget:
    """The run's pending spawns and latest failures, in a file that its workers share."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = folder / "spawns.json", FileLock(folder / "spawns.lock")
        self._in_this_process = threading.Lock()
        # The rest concerns launches that run at the same time, which are one check's and so in one process.
        self.turn = threading.Semaphore(MOST_FAILURES)  # held from a request until its pod exists
        self.scout = threading.Lock()  # held by the one spawn that waits longer than any has been seen to
        self.longest_waits: dict[str, float] = {}  # that the hub has put up with, by its timeout's name
        self.alarmed_at = 0.0  # when a pending spawn last lost its pod, as it does when the hub times it out

    def begin(self, user: str, most_pending: int) -> bool:
        """Whether the spawn may be requested now. It is then at risk."""
        with self._stored() as stored:
            if len(stored["failures"]) >= MOST_FAILURES and not stored["pending"]:
                raise Exhausted
            return len(stored["pending"]) < most_pending and self._risk(stored, user)

    def risk(self, user: str) -> bool:
        """Whether a pending spawn may go on into a state in which it could fail."""
        with self._stored() as stored:
            return self._risk(stored, user)

    def is_safe(self, user: str) -> None:
        """It cannot fail before a time at which we can still cancel it."""
        with self._stored() as stored:
            stored["pending"][user] = False

    def withdraw(self, user: str) -> None:
        """It ended in a way that leaves the hub's counter as it was."""
        with self._stored() as stored:
            stored["pending"].pop(user, None)

    def reset(self, user: str, pending_at: float) -> None:
        """It succeeded or was cancelled, which undoes the failures that were known while it was still pending."""
        with self._stored() as stored:
            stored["pending"].pop(user, None)
            stored["failures"] = [at for at in stored["failures"] if at >= pending_at]

    def fail(self, user: str, *, is_over: bool = True) -> None:
        """One that we lost sight of may fail at any later time, so nothing undoes it."""
        with self._stored() as stored:
            stored["pending"].pop(user, None)
            stored["failures"].append(time.monotonic() if is_over else float("inf"))

    def remember(self, options: dict[str, str], message: str) -> None:
        """A spawn with these options failed before it had a pod, and the next would fail alike."""
        with self._stored() as stored:
            stored["refused"][json.dumps(options, sort_keys=True)] = message

    def recall(self, options: dict[str, str]) -> str | None:
        with self._stored() as stored:
            message: str | None = stored["refused"].get(json.dumps(options, sort_keys=True))
            return message

    def _risk(self, stored: dict[str, Any], user: str) -> bool:
        if has_room := len(stored["failures"]) + sum(stored["pending"].values()) < MOST_FAILURES:
            stored["pending"][user] = True
        return has_room

    @contextmanager
    def _stored(self) -> Iterator[dict[str, Any]]:
        with self._in_this_process, self._lock:  # threads that meet at a file's lock would poll it
            text = self._file.read_text() if self._file.exists() else '{"pending": {}, "failures": [], "refused": {}}'
            stored = json.loads(text)
            yield stored
            if (changed := json.dumps(stored)) != text:
                write_atomically(self._file, changed)


_opening = threading.Lock()
_budget_in = cache(Budget)


def budget_of_the_run(folder: Path) -> Budget:
    with _opening:
        return _budget_in(folder)
