"""Reads a folder of runs, one at a time, and keeps those of one cluster."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuproof.core.outcome import InputError
from gpuproof.history.run import Run, condense
from gpuproof.report.results import load_results

CLOCK_ERROR = datetime.timedelta(days=1)


class Identity(NamedTuple):
    """What two runs must share to be of one cluster."""

    name: str
    simulated: bool

    def __str__(self) -> str:
        return (self.name or "a cluster without a name") + " (simulated)" * self.simulated


class Skipped(NamedTuple):
    """A run that does not count."""

    name: str
    reason: str


@dataclass
class Folder:
    """The finished runs of each cluster, oldest first."""

    runs: dict[Identity, list[Run]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)

    def latest_cluster(self, name: str | None = None) -> Identity | None:
        """That of the newest run. A try of the sandbox never displaces a real cluster."""
        named = [each for each in self.runs if name in (None, each.name)]
        return max(named, key=lambda each: (not each.simulated, self.runs[each][-1].started), default=None)


class _DoesNotCount(Exception):
    """Says why."""


def read_folder(folder: Path, now: datetime.datetime, *, running: Path | None = None) -> Folder:
    """`running` is the folder of the run that asks, which has not finished yet."""
    found, first_copies = Folder(), dict[tuple[str, datetime.datetime], str]()
    for place in _places(folder):
        name = str(place.relative_to(folder))
        if running and running.resolve() == place.resolve():
            continue
        try:
            identity, run = _read(place, now)
            if (first := first_copies.setdefault((run.id, run.started), name)) != name:
                raise _DoesNotCount(f"it is a copy of {first}")
            found.runs.setdefault(identity, []).append(run)
        except _DoesNotCount as reason:
            found.skipped.append(Skipped(name, str(reason)))
    for runs in found.runs.values():
        runs.sort(key=lambda run: run.started)
    return found


def _places(folder: Path) -> Iterator[Path]:
    """Runs may lie deeper, as CI's artifacts do once they are unpacked."""
    try:
        children = sorted(each for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
        is_a_run = (folder / "results.json").exists()
    except OSError as error:
        raise InputError(f"cannot read the history in {folder}: {error.strerror}") from None
    yield from [folder] * is_a_run
    for child in children:
        may_be_a_run = not is_a_run and child.name != "lost+found"  # which the top of a volume has
        yield from sorted(file.parent for file in child.rglob("results.json")) or [child] * may_be_a_run


def _read(place: Path, now: datetime.datetime) -> tuple[Identity, Run]:
    try:
        results = load_results(place)
    except InputError as error:
        raise _DoesNotCount(str(error).removeprefix(f"{place}/")) from None
    if results.unfinished:
        raise _DoesNotCount(f"it is unfinished: {results.unfinished}")
    try:
        started = datetime.datetime.fromisoformat(results.started)
        started = started.replace(tzinfo=started.tzinfo or datetime.UTC).astimezone(datetime.UTC)
        run = condense(place, results, started)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise _DoesNotCount(f"results.json is damaged: {error!r}") from None
    if started > now + CLOCK_ERROR:  # its devices would count as just verified until that day
        raise _DoesNotCount(f"it is dated {started:%Y-%m-%d}, which is in the future")
    return Identity(results.cluster.get("name") or "", results.simulated), run
