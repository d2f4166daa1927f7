"""The geometry of charts, which templates/plots.html draws as inline SVG.

Places are percentages of the chart's size. A chart so fits any width, while its text and strokes keep their size.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from gpuproof.site.values import show_duration

MOST_STEPS = 5
CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
Point = tuple[float, float]
Style = Literal["line", "area", "faint", "alarm", "bound", "dots", "alarm-dots"]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


@dataclass(frozen=True)
class Axis:
    """A range of values, and the labels of its ticks."""

    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def around(cls, values: Iterable[float], show: Callable[[float], str] = number, least_step: float = 0) -> Self:
        """With round ends, and ticks at round values. Add 0 to the values if the axis should begin there."""
        listed = list(values) or [0]
        low, high = min(listed), max(listed)
        step = _round_step(max((high - low or abs(high) or 1) / MOST_STEPS, least_step))
        return cls._stepped(low, high, step, show)

    @classmethod
    def of_seconds(cls, end: float) -> Self:
        if 50 < end <= CLOCK_STEPS[-1] * MOST_STEPS:
            return cls._stepped(0, end, next(step for step in CLOCK_STEPS if step * MOST_STEPS >= end), show_duration)
        return cls.around([0, end], show_duration, least_step=0.1)

    @classmethod
    def _stepped(cls, low: float, high: float, step: float, show: Callable[[float], str]) -> Self:
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls(first * step, last * step, {index * step: show(index * step) for index in range(first, last + 1)})

    def place(self, value: float) -> float:
        """From 0 to 100. A value beyond an end is put at that end."""
        return round(min(max((value - self.low) / (self.high - self.low or 1), 0), 1) * 100, 1)


@dataclass(frozen=True)
class Line:
    """One series. Those with a name are in the chart's legend, once for each name."""

    points: Sequence[Point]
    name: str = ""
    style: Style = "line"
    tooltip: str = ""


@dataclass(frozen=True)
class Chart:
    """Series on two axes."""

    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    height: int = 170

    @property
    def legend(self) -> dict[str, Style]:
        return {line.name: line.style for line in self.lines if line.name}

    def path(self, line: Line) -> str:
        """Points that fall on one spot are drawn once, so that the page grows slowly with their number."""
        places = (f"{self.x.place(x):g} {100 - self.y.place(y):g}" for x, y in line.points)
        distinct = [place for place, _ in itertools.groupby(places)]
        if line.style.endswith("dots") or len(distinct) <= 1:
            return "".join(f"M{place}h0" for place in dict.fromkeys(distinct))
        return "M" + "L".join(distinct)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
