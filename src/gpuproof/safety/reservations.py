"""How the workers of one run share the fleet and `limits.max_gpus`: a file of reservations under a lock."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuproof.core.files import write_atomically
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import Placement, Pool
from gpuproof.safety.stop import StopSignal

Request = tuple[list[Pool], int]  # so many devices from any one of these pools
Entry = dict[str, Any]


class Reservations:
    """One check's entry. Its waits have no deadline, and come before any clock starts."""

    def __init__(self, folder: Path, cap: int | None, stop: StopSignal, journal: Journal) -> None:
        self._file, self._lock = folder / "reservations.json", FileLock(folder / "reservations.lock")
        self._cap, self._stop, self._journal = cap, stop, journal
        self._name = f"{os.getpid()}-{id(self)}"

    def take_fleet(self) -> None:
        def attempt(ours: Entry, others: list[Entry], kept: int) -> bool:
            ours["whole"] = not any(map(_holds_anything, others))
            return bool(ours["whole"])

        self._wait(attempt)

    def reserve(self, requests: list[Request]) -> list[Placement]:
        """All at once or not at all, so that two checks never each hold half of what they need."""
        placements: list[Placement] = []

        def choose(held: Counter[str]) -> list[Placement] | None:
            placements.clear()
            for pools, count in requests:
                unheld = {pool.key: pool.free + pool.held_by_this_check - held[pool.key] for pool in pools}
                pool = max(pools, key=lambda pool: unheld[pool.key], default=None)
                if pool is None or unheld[pool.key] < count:
                    return None
                held[pool.key] += count
                placements.append(Placement((pool.kind,), count, pool.node))
            return placements

        self._hold(choose)
        return placements

    def add(self, placements: list[Placement]) -> None:
        """Placements that a check with the whole fleet chose for itself."""
        self._hold(lambda held: placements)

    def remove(self, placements: list[Placement]) -> None:
        with self._stored() as stored:
            if ours := stored["checks"].get(self._name):
                ours["held"] = Counter(ours["held"]) - _by_pool(placements)

    def close(self, kept: int) -> None:
        """Devices that outlast the check, as under `--keep`, count against the cap until the run ends."""
        with self._stored() as stored:
            stored["checks"].pop(self._name, None)
            stored["kept"] += kept

    def remember(self, capacities: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
        """Return the most that each node has offered during the run."""
        with self._stored() as stored:
            for node, resources in capacities.items():
                stored["seen"][node] = Counter(stored["seen"].get(node)) | Counter(resources)
            return dict(stored["seen"])

    def _hold(self, choose: Callable[[Counter[str]], list[Placement] | None]) -> None:
        def attempt(ours: Entry, others: list[Entry], kept: int) -> bool:
            own = Counter[str](ours["held"])
            if (alone := choose(own.copy())) is None:
                raise NotVerified("too few devices are free")
            wanted, held = _by_pool(alone).total(), sum((Counter(other["held"]) for other in others), own)
            if self._cap and own.total() + kept + wanted > self._cap:
                raise NotVerified(
                    f"{wanted} devices are needed beside the {own.total() + kept} that the run holds, "
                    f"and limits.max_gpus allows {self._cap}"
                )
            is_over_the_cap = self._cap and held.total() + kept + wanted > self._cap
            if (
                is_over_the_cap
                or any(other["whole"] for other in others)
                or (placements := choose(held.copy())) is None
            ):
                return False
            ours["held"] = own + _by_pool(placements)
            return True

        self._wait(attempt)

    def _wait(self, attempt: Callable[[Entry, list[Entry], int], bool]) -> None:
        def succeeded() -> bool:
            self._stop.raise_if_set()
            with self._stored() as stored:
                ours = stored["checks"].setdefault(self._name, {"whole": False, "held": {}, "waits": False})
                others = [entry for name, entry in stored["checks"].items() if name != self._name]
                ours["waits"] = not attempt(ours, others, stored["kept"])
                if ours["waits"] and ours["held"] and all(other["waits"] for other in filter(_holds_anything, others)):
                    raise NotVerified("this check and another each wait for the other's devices; run it without -n")
                return not ours["waits"]

        with self._journal.waiting_for_devices():
            wait_for("other checks to free their devices", succeeded, float("inf"), self._journal, every=0.3)

    @contextmanager
    def _stored(self) -> Iterator[dict[str, Any]]:
        """A dead worker's entry stays, as its pods do. Its death stops the run, so no one waits for it."""
        with self._lock:
            empty = {"checks": {}, "kept": 0, "seen": {}}
            stored = json.loads(self._file.read_text()) if self._file.exists() else empty
            yield stored
            write_atomically(self._file, json.dumps(stored))


def _holds_anything(entry: Entry) -> bool:
    return bool(entry["whole"] or entry["held"])


def _by_pool(placements: list[Placement]) -> Counter[str]:
    return Counter(placement.pool_key for placement in placements for _ in range(placement.count))
