"""Holds each figure to the site's baseline, to its siblings in this run, and to a floor from published figures."""

import math
import statistics
from collections import defaultdict

from gpuproof.core.records.measuring import Judge, Judgement, Measurement, MeasurementKey, State
from gpuproof.perf.baselines import Baseline
from gpuproof.perf.past import NO_PAST, Past

WARNING_SHARE = 0.7  # of the way from the reference to the bound
DEVIATIONS = 4.5  # a healthy device lies beyond this in about one fleet of a thousand, at 250 devices a fleet
WIDEST = 2.0  # times the tolerance, so that many slow devices cannot pass as spread
ENOUGH_FOR_A_SPREAD = 3
MAD_TO_DEVIATION = 1.4826
ANY_CPU = "CPU"  # what `device: cpu` measures; the model is unknown, so no two count as siblings


def judge(
    measurements: list[Measurement],
    baselines: dict[MeasurementKey, Baseline],
    past: Past = NO_PAST,
    limits: tuple[float | None, float | None] = (None, None),
) -> None:
    """Set each one's judgements. `limits` are the least and the most that the site allows."""
    alike = defaultdict(list)
    for measured in measurements:
        alike[measured.key].append(measured)
    for key, siblings in alike.items():
        median, allowed = _consensus([each.speed for each in siblings], siblings[0].tolerance)
        cards = len({each.card or each.device for each in siblings})  # one card's slices are slow together
        for measured in siblings:
            measured.judgements = []
            if known := baselines.get(key):
                compare(measured, "baseline", measured.flipped(known.value), known.tolerance)
            if cards > 1 and measured.hardware != ANY_CPU:
                compare(measured, "siblings", median, allowed)
            if measured.floor:
                state: State = "slow" if measured.value < measured.floor[1] else "within"
                measured.judgements.append(Judgement("floor", *measured.floor, state))
            if limit := limits[0] if measured.value < (limits[0] or 0) else limits[1] or limits[0]:
                state = "within" if is_within(measured.value, *limits) else "slow"
                measured.judgements.append(Judgement("limit", limit, limit, state))
    past.judge(measurements)


def is_within(value: float, at_least: float | None, at_most: float | None) -> bool:
    return (at_least or 0) <= value <= (at_most or math.inf)


def with_any_duration(baselines: dict[MeasurementKey, Baseline], sizing: str) -> dict[MeasurementKey, Baseline]:
    """A long burn of one node has no baseline of its own. The fleet's shorter burn stands in for that."""

    def sizes(text: str) -> list[str]:
        return [each for each in text.split() if not each.startswith("seconds=")]

    alike = (each for each in baselines.values() if sizes(each.sizing) == sizes(sizing))
    slowest_last = sorted(alike, key=lambda each: -each.value)
    return {(each.hardware, each.workload, sizing, each.figure): each for each in slowest_last} | baselines


def _consensus(speeds: list[float], tolerance: float) -> tuple[float, float]:
    """The siblings' speed, and the share by which one may fall short of it."""
    median = statistics.median_high(speeds)
    if len(speeds) < ENOUGH_FOR_A_SPREAD:
        deviation = 1.0
    else:
        deviation = MAD_TO_DEVIATION * statistics.median(abs(speed - median) for speed in speeds) / median
    return median, max(tolerance, min(DEVIATIONS * deviation, WIDEST * tolerance, 0.5))


def compare(measured: Measurement, name: Judge, speed: float, allowed: float) -> None:
    """Add a judgement: it may fall short of this speed by the share `allowed`."""
    short = 1 - measured.speed / speed
    state: State = "slow" if short > allowed else "near its bound" if short > WARNING_SHARE * allowed else "within"
    bound = measured.flipped(speed * (1 - allowed))
    measured.judgements.append(Judgement(name, measured.flipped(speed), bound, state))
