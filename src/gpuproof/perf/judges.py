"""Holds each figure to the site's baseline, to its siblings in this run, and to a floor from published figures."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from gpuproof.perf.baselines import Baseline, Key

WARNING_SHARE = 0.7  # of the way from the reference to the bound
DEVIATIONS = 4.5  # a healthy device lies beyond this in about one fleet of a thousand, at 250 devices a fleet
WIDEST = 2.0  # times the tolerance, so that many slow devices cannot pass as spread
ENOUGH_FOR_A_SPREAD = 3
MAD_TO_DEVIATION = 1.4826
ANY_CPU = "CPU"  # what `device: cpu` measures; the model is unknown, so no two count as siblings

State = Literal["within", "near its bound", "slow"]


@dataclass(frozen=True)
class Judgement:
    judge: Literal["baseline", "siblings", "floor"]
    reference: float
    bound: float
    state: State

    def __str__(self) -> str:
        reference = {"baseline": "baseline", "siblings": "siblings' median", "floor": "published peak"}[self.judge]
        return f"{reference} {self.reference:.4g}, bound {self.bound:.4g}"


@dataclass
class Measurement:
    hardware: str
    workload: str
    sizing: str
    figure: str
    node: str
    device: str
    value: float
    unit: str
    spread: float = 0.0
    lower_is_better: bool = False
    tolerance: float = 0.1
    card: str = ""  # unset: the device is its own
    neighbours: dict[str, int] = field(default_factory=dict)
    floor: tuple[float, float] | None = None  # the published peak, and the least that is healthy
    judgements: list[Judgement] = field(default_factory=list)

    @property
    def key(self) -> Key:
        return self.hardware, self.workload, self.sizing, self.figure

    @property
    def speed(self) -> float:
        return self.flipped(self.value)

    def flipped(self, number: float) -> float:
        """From the figure's unit to a speed, and back."""
        return 1 / number if self.lower_is_better else number

    def said(self, state: State) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.state == state]

    def __str__(self) -> str:
        against = self.said("slow") or self.said("near its bound")
        return f"{self.figure} {self.value:.4g} {self.unit} ({'; '.join(map(str, against))})"


def judge(measurements: list[Measurement], baselines: dict[Key, Baseline]) -> None:
    """Set each one's judgements."""
    alike = defaultdict(list)
    for measured in measurements:
        alike[measured.key].append(measured)
    for key, siblings in alike.items():
        median, allowed = _consensus([each.speed for each in siblings], siblings[0].tolerance)
        cards = len({each.card or each.device for each in siblings})  # one card's slices are slow together
        for measured in siblings:
            measured.judgements = []
            if known := baselines.get(key):
                _hold(measured, "baseline", measured.flipped(known.value), known.tolerance)
            if cards > 1 and measured.hardware != ANY_CPU:
                _hold(measured, "siblings", median, allowed)
            if measured.floor:
                state: State = "slow" if measured.value < measured.floor[1] else "within"
                measured.judgements.append(Judgement("floor", *measured.floor, state))


def _consensus(speeds: list[float], tolerance: float) -> tuple[float, float]:
    """The siblings' speed, and the share by which one may fall short of it."""
    median = statistics.median_high(speeds)
    if len(speeds) < ENOUGH_FOR_A_SPREAD:
        deviation = 1.0
    else:
        deviation = MAD_TO_DEVIATION * statistics.median(abs(speed - median) for speed in speeds) / median
    return median, max(tolerance, min(DEVIATIONS * deviation, WIDEST * tolerance, 0.5))


def _hold(measured: Measurement, name: Literal["baseline", "siblings"], speed: float, allowed: float) -> None:
    short = 1 - measured.speed / speed
    state: State = "slow" if short > allowed else "near its bound" if short > WARNING_SHARE * allowed else "within"
    bound = measured.flipped(speed * (1 - allowed))
    measured.judgements.append(Judgement(name, measured.flipped(speed), bound, state))
