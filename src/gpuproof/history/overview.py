"""All that the summary and the page say about one cluster's runs."""

import datetime
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, get_args

from gpuproof.core.outcome import InputError, some
from gpuproof.history.changes import Change, changes_by_run, concerning
from gpuproof.history.devices import Fleet, fleet_of
from gpuproof.history.failures import Failure, failures_of
from gpuproof.history.folder import Identity, Skipped, read_folder
from gpuproof.history.run import Run
from gpuproof.history.speeds import Series, follow
from gpuproof.report.results import Verdict


class Drift(NamedTuple):
    """A card or node that has become slower than it was, by the figure that fell furthest."""

    series: Series
    node: str
    named: int  # the run in which it was below its bound for the second time
    changes: list[Change]  # around the time that it crossed its bound

    @property
    def place(self) -> str:
        subject = self.series.key.subject
        return subject if subject == self.node else f"{subject} on {self.node}"


@dataclass
class Overview:
    """One cluster's finished runs, oldest first, as seen at one moment."""

    identity: Identity
    runs: list[Run]
    skipped: list[Skipped]
    now: datetime.datetime

    @classmethod
    def read(cls, folder: Path, now: datetime.datetime, name: str | None = None) -> Self:
        found = read_folder(folder, now)
        identity = found.latest_cluster(name)
        if identity is None and found.runs:
            raise InputError(f"{folder} has no finished run of {name!r}; it has runs of {some(map(str, found.runs))}")
        if identity is None:
            skipped = "".join(f"\n  skipped {each.name}: {each.reason}" for each in found.skipped[:10])
            raise InputError(f"{folder} holds no finished run{skipped}")
        runs = found.runs.pop(identity)
        others = [
            Skipped(str(run.folder.relative_to(folder)), f"it is a run of {other}")
            for other, theirs in found.runs.items()
            for run in theirs
        ]
        return cls(identity, runs, found.skipped + others, now)

    @cached_property
    def changes(self) -> list[list[Change]]:
        return changes_by_run(run.facts for run in self.runs)

    @cached_property
    def fleet(self) -> Fleet:
        return fleet_of(self.runs, self.failures)

    @cached_property
    def failures(self) -> list[Failure]:
        return failures_of(self.runs, self.changes)

    @cached_property
    def open_failures(self) -> list[Failure]:
        return [each for each in self.failures if each.ended is None and not self._nodes_have_gone(each)]

    @cached_property
    def closed_failures(self) -> list[Failure]:
        return [each for each in self.failures if each.ended is not None or self._nodes_have_gone(each)]

    @cached_property
    def node_of(self) -> dict[str, str]:
        """For each node and card that is still there."""
        return {name: node.name for node in self.fleet.nodes for name in (node.name, *(c.uuid for c in node.cards))}

    @cached_property
    def series(self) -> dict[str, list[Series]]:
        """Of each node and card that is still there."""
        found = defaultdict(list)
        for key, series in follow(self.runs).items():
            if key.subject in self.node_of:
                found[key.subject].append(series)
        return dict(found)

    @cached_property
    def drifts(self) -> dict[str, Drift]:
        """By card or node, the worst first."""
        found = []
        for subject, its_series in self.series.items():
            if drifted := [each for each in its_series if each.has_drifted and not _is_replaced(each, its_series)]:
                worst, node = max(drifted, key=lambda each: each.loss), self.node_of[subject]
                first = len(worst.runs) - worst.latest_below_bound
                crossing = self.changes[worst.runs[max(first - 1, 0)] + 1 : worst.runs[first] + 1]
                named = min(each.runs[1 - each.latest_below_bound] for each in drifted)
                found.append(Drift(worst, node, named, concerning([node], crossing)))
        return {each.series.key.subject: each for each in sorted(found, key=lambda each: -each.series.loss)}

    @property
    def can_see_drift(self) -> bool:
        return any(series.can_judge for its_series in self.series.values() for series in its_series)

    def days_since(self, moment: datetime.datetime | None) -> int | None:
        return None if moment is None else max((self.now - moment).days, 0)

    def date(self, run: int) -> str:
        return f"{self.runs[run].started:%Y-%m-%d}"

    @property
    def span(self) -> str:
        if self.date(0) == self.date(-1):
            return f"{counted(len(self.runs), 'run')}, on {self.date(0)}"
        return f"{len(self.runs)} runs, from {self.date(0)} to {self.date(-1)}"

    @property
    def tally(self) -> str:
        counts = Counter(run.verdict for run in self.runs)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict) if counts[verdict])

    @property
    def latest(self) -> str:
        run = self.runs[-1]
        verdict = "was incomplete" if run.verdict == "incomplete" else run.verdict
        scope = f" ({', '.join(run.qualifiers)})" * bool(run.qualifiers)
        return f"The latest run, {ago(self.days_since(run.started))}, {verdict}{scope}."

    @property
    def ages(self) -> list[int | None]:
        """For each device that is not failing, the days since it was last verified."""
        return [self.days_since(moment) for node in self.fleet.nodes for moment in node.verified]

    @property
    def size(self) -> int:
        return sum(node.size for node in self.fleet.nodes)

    @property
    def missing(self) -> int:
        """As the last run that measured the whole cluster counted them."""
        return next((run.missing for run in reversed(self.runs) if run.measured and not run.is_partial), 0)

    @property
    def coverage(self) -> str:
        missing = f" The nodes lack {counted(self.missing, 'device')} that they should offer."
        return self._verified + missing * bool(self.missing)

    @property
    def _verified(self) -> str:
        if not self.size:
            return "No run has looked at the devices."
        ages = self.ages
        known = [age for age in ages if age is not None]
        within = f"within the last {counted(max(known, default=0) + 1, 'day').removeprefix('1 ')}"
        if len(known) == self.size:
            return f"Every device was verified {within} ({self.size} in all)."
        parts = {
            f"verified {within}": len(known),
            "failing": self.size - len(ages),
            "never verified": len(ages) - len(known),
        }
        return f"Of {counted(self.size, 'device')}: {', '.join(f'{n} {what}' for what, n in parts.items() if n)}."

    def state_of(self, failure: Failure) -> str:
        if failure.ended is not None:
            return f"ended on {self.date(failure.ended)}"
        if self._nodes_have_gone(failure):
            return f"last seen on {self.date(failure.last_seen)}, and the node has left the fleet"
        if failure.last_seen == len(self.runs) - 1:
            return "seen in the latest run"
        return f"last seen on {self.date(failure.last_seen)}, and not shown to have ended"

    def beginning_of(self, failure: Failure) -> str:
        if failure.last_good is None:
            return f"{self.date(failure.began)} or earlier"
        return f"{self.date(failure.began)}; it was not there on {self.date(failure.last_good)}"

    def _nodes_have_gone(self, failure: Failure) -> bool:
        return bool(failure.nodes) and self._gone.issuperset(failure.nodes)

    @cached_property
    def _gone(self) -> set[str]:
        return set(self.fleet.gone)


def _is_replaced(series: Series, of_its_card: list[Series]) -> bool:
    """Whether its figure has since been measured in another way, for long enough to be judged."""
    return any(
        other.key[:3] == series.key[:3] and other.can_judge and other.runs[0] > series.runs[-1] for other in of_its_card
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def ago(days: int | None) -> str:
    return "never" if days is None else f"{counted(days, 'day')} ago" if days else "less than a day ago"
