"""Each card's speed over time, and how far it may fall from its earliest healthy runs before that is drift."""

import itertools
import math
import statistics
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from gpuproof.history.figures import SeriesKey
from gpuproof.history.run import Run
from gpuproof.perf.judges import DEVIATIONS, MAD_TO_DEVIATION

FEWEST_HEALTHY, MOST_HEALTHY = 3, 5  # the runs that make a reference
SHARE_OF_TOLERANCE = 0.5
ENOUGH_FOR_ITS_OWN_NOISE = 10
WIDEST = 0.5


@dataclass
class Series:
    """The speeds under one key, oldest first."""

    key: SeriesKey
    runs: "array[int]" = field(default_factory=lambda: array("I"))  # by their place in the history
    speeds: "array[float]" = field(default_factory=lambda: array("d"))
    earliest: list[float] = field(default_factory=list)  # of the healthy ones
    tolerance: float = 0.1  # as the site last had it
    noise: float = 0.0  # the standard deviation from run to run, as a share of the speed

    @property
    def reference(self) -> float:
        """It never moves on, since a rolling mean would follow the drift."""
        return statistics.median(self.earliest or self.speeds[:1])

    @property
    def can_judge(self) -> bool:
        return len(self.earliest) >= FEWEST_HEALTHY and not self.key.beside_tenants

    def bound(self, tolerance: float) -> float:
        return self.reference * (1 - min(max(SHARE_OF_TOLERANCE * tolerance, DEVIATIONS * self.noise), WIDEST))

    @property
    def latest_below_bound(self) -> int:
        """How many of the latest speeds in a row. One may be chance, so drift begins with the second."""
        bound = self.bound(self.tolerance) if self.can_judge else 0
        return sum(1 for _ in itertools.takewhile(lambda speed: speed < bound, reversed(self.speeds)))

    @property
    def has_drifted(self) -> bool:
        return self.latest_below_bound > 1

    @property
    def loss(self) -> float:
        return 1 - self.speeds[-1] / self.reference


def follow(runs: list[Run]) -> dict[SeriesKey, Series]:
    found: dict[SeriesKey, Series] = {}
    for number, run in enumerate(runs):
        for key, speed in run.speeds.items():
            series = found.get(key) or found.setdefault(key, Series(key))
            series.runs.append(number)
            series.speeds.append(speed)
            series.tolerance = run.tolerances[key.workload]
            if len(series.earliest) < MOST_HEALTHY and key.subject not in run.unhealthy:
                series.earliest.append(speed)
    alike = defaultdict(list)
    for series in found.values():
        alike[series.key.kind].append(series)
    for group in alike.values():
        _estimate_noise(group)
    return found


def _estimate_noise(alike: list[Series]) -> None:
    """From the steps between runs, in which slow drift does not show. A few runs tell little, so cards pool theirs."""
    steps = [[math.log(after) - math.log(before) for before, after in itertools.pairwise(e.speeds)] for e in alike]
    pooled = _deviation([step for own in steps for step in own])
    for series, own in zip(alike, steps, strict=True):
        series.noise = max(pooled, _deviation(own)) if len(own) >= ENOUGH_FOR_ITS_OWN_NOISE else pooled


def _deviation(steps: list[float]) -> float:
    """Of one figure. A step holds the noise of two."""
    if not steps:
        return 0.0
    usual = statistics.median(steps)
    return MAD_TO_DEVIATION * statistics.median(abs(step - usual) for step in steps) / math.sqrt(2)
