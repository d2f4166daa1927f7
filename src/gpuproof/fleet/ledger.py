"""How the workers of one run share the fleet: a file of reservations under a lock."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuproof.fleet.devices import Pool, Seat
from gpuproof.journal import Journal
from gpuproof.outcome import NotVerified
from gpuproof.waiting import wait_for

Request = tuple[list[Pool], int]  # so many devices from any one of these pools


class Ledger:
    """One check's entry. Its waits have no deadline, and come before any clock starts."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self._file, self._lock = folder / "ledger.json", FileLock(folder / "ledger.lock")
        self._journal = journal
        self._name = f"{os.getpid()}-{id(self)}"

    def take_fleet(self) -> None:
        def attempt(ours: dict[str, Any], others: list[dict[str, Any]]) -> bool:
            if any(other["whole"] or other["held"] for other in others):
                return False
            ours["whole"] = True
            return True

        self._wait(attempt)

    def reserve(self, requests: list[Request], cap: int | None) -> list[Seat]:
        """All at once or not at all, so that two checks never each hold half of what they need."""
        seats: list[Seat] = []

        def attempt(ours: dict[str, Any], others: list[dict[str, Any]]) -> bool:
            if not _pick(requests, Counter(ours["held"]), cap):
                raise NotVerified("too few devices are free, or limits.max_gpus allows too few")
            held = sum((Counter(entry["held"]) for entry in [ours, *others]), Counter[str]())
            picked = None if any(other["whole"] for other in others) else _pick(requests, held, cap)
            for pool, count in picked or []:
                ours["held"][pool.key] = ours["held"].get(pool.key, 0) + count
                seats.append(Seat((pool.kind,), count, pool.node))
            return picked is not None

        self._wait(attempt)
        return seats

    def release(self) -> None:
        with self._entries() as entries:
            entries.pop(self._name, None)

    def _wait(self, attempt: Callable[[dict[str, Any], list[dict[str, Any]]], bool]) -> None:
        def succeeded() -> bool:
            with self._entries() as entries:
                ours = entries.setdefault(self._name, {"pid": os.getpid(), "whole": False, "held": {}, "waits": False})
                others = [entry for name, entry in entries.items() if name != self._name]
                ours["waits"] = not attempt(ours, others)
                holders = [other for other in others if other["whole"] or other["held"]]
                if ours["waits"] and ours["held"] and all(holder["waits"] for holder in holders):
                    raise NotVerified("this check and another each wait for the other's devices; run it without -n")
                return not ours["waits"]

        wait_for("other checks to free their devices", succeeded, float("inf"), self._journal, every=0.3)

    @contextmanager
    def _entries(self) -> Iterator[dict[str, dict[str, Any]]]:
        with self._lock:
            stored = json.loads(self._file.read_text()) if self._file.exists() else {}
            entries = {name: entry for name, entry in stored.items() if _is_running(entry["pid"])}
            yield entries
            draft = self._file.with_suffix(".draft")
            draft.write_text(json.dumps(entries))
            draft.replace(self._file)


def _pick(requests: list[Request], held: Counter[str], cap: int | None) -> list[tuple[Pool, int]] | None:
    picked = []
    for pools, count in requests:
        pool = max(pools, key=lambda pool: pool.free - held[pool.key], default=None)
        if pool is None or pool.free - held[pool.key] < count:
            return None
        held[pool.key] += count
        picked.append((pool, count))
    return None if cap and held.total() > cap else picked


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
