"""What the history tells a run: which cards have drifted, and which nodes have waited longest."""

import datetime
import math
from pathlib import Path

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError, some
from gpuproof.core.records.measuring import Judgement, Measurement, State
from gpuproof.history.figures import keyed
from gpuproof.history.folder import Identity, read_folder
from gpuproof.history.run import Run
from gpuproof.history.speeds import follow
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.site import Site


class RecordedPast(Past):
    """The past of one cluster, from its runs in the order of their dates."""

    def __init__(self, runs: list[Run]) -> None:
        self._series = {key: series for key, series in follow(runs).items() if series.can_judge}
        self._last_measured = {
            (workload, name): started
            for run in runs
            for started in [run.started.timestamp()]
            for workload, names in run.measured.items()
            for name in names
        }

    def judge(self, measurements: list[Measurement]) -> None:
        for key, measured in keyed(measurements):
            if series := self._series.get(key):
                bound = series.bound(measured.tolerance)
                state: State = "near its bound" if max(measured.speed, series.speeds[-1]) < bound else "within"
                measured.judgements.append(Judgement("past", key.value(series.reference), key.value(bound), state))

    def last_measured(self, workload: str, node: str, card: str | None = None) -> float:
        """A failure counts too, or one broken node would take the sample from all the others until it is repaired."""
        return self._last_measured.get((workload, card or node), -math.inf)


def read_past(site: Site, running: Path, journal: Journal) -> Past:
    """The past can only warn, so a history that cannot be read gets a note and stops no check."""
    if site.history is None or not site.history.exists():
        return NO_PAST
    try:
        found = read_folder(site.history, datetime.datetime.now(datetime.UTC), running=running)
    except InputError as error:
        journal.note(f"Warning: {error}. No device is compared with its own past.")
        return NO_PAST
    identity = Identity(site.name or site.context or "", site.simulated)
    runs = found.runs.pop(identity, [])
    parts = [f"History: {len(runs)} earlier {'run' if len(runs) == 1 else 'runs'} of {identity}"]
    if found.runs:
        parts.append(f"left out the runs of {some(map(str, found.runs), 3)}")
    if found.skipped:
        parts.append(f"skipped {some((each.name for each in reversed(found.skipped)), 3)} (gpuproof history says why)")
    journal.note("; ".join(parts) + ".")
    return RecordedPast(runs)
