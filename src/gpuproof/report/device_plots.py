"""What the report draws of a workload: every device as a dot against its bound, and the course of a burn."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gpuproof.core.records.measuring import BurnRecord, BurnSeries, Measurement, State, WorkloadRecord
from gpuproof.report.fleet_map import least_speeds, margin_of
from gpuproof.report.plots import Axis, Chart, Line, Style
from gpuproof.report.problems import short_names

LEAST_SHOWN, MOST_SHOWN = (-0.1, 0.2), 0.6  # a device far above a floor must not squeeze the others together
LANES = (50, 32, 68, 41, 59, 23, 77)  # dots of one speed stay apart
MOST_BURNS_NAMED, MOST_BURN_POINTS = 3, 30


class Dot(NamedTuple):
    """A device on a strip, in percent of its width and height."""

    x: float
    y: int
    measured: Measurement

    @property
    def tooltip(self) -> str:
        return f"{self.measured.device} on {self.measured.node}: {self.measured}"


@dataclass
class Strip:
    """One figure of one kind of hardware, on all its devices."""

    measurements: list[Measurement]

    @property
    def slowest(self) -> Measurement:
        return min(self.measurements, key=lambda each: each.speed)

    @property
    def median(self) -> float:
        return statistics.median(each.value for each in self.measurements)

    @property
    def bounds(self) -> dict[str, float]:
        return {judgement.judge: judgement.bound for judgement in self.slowest.judgements}

    @property
    def is_judged(self) -> bool:
        return any(margin_of(each) is not None for each in self.measurements)

    def nodes_that_are(self, state: State) -> list[str]:
        return sorted({each.node for each in self.measurements if _state(each) == state})

    def dots(self, axis: Axis, state: State) -> list[Dot]:
        ranked = sorted(
            (each for each in self.measurements if margin_of(each) is not None), key=lambda each: each.speed
        )
        return [
            Dot(axis.place(margin_of(each) or 0), LANES[rank % len(LANES)], each)
            for rank, each in enumerate(ranked)
            if _state(each) == state
        ]

    def looser_bounds(self, axis: Axis) -> list[float]:
        speeds = least_speeds(self.slowest)
        return [axis.place(share) for speed in speeds if axis.low <= (share := speed / max(speeds) - 1) < 0]


def strips(workload: WorkloadRecord) -> dict[str, list[Strip]]:
    """By hardware."""
    alike: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for measured in workload.measurements:
        alike[measured.hardware][measured.figure].append(measured)
    return {hardware: list(map(Strip, alike[hardware].values())) for hardware in sorted(alike)}


def margin_axis(workload: WorkloadRecord) -> Axis:
    margins = [margin for each in workload.measurements if (margin := margin_of(each)) is not None]
    axis = Axis.around([*LEAST_SHOWN, *(min(margin, MOST_SHOWN) for margin in margins)], "{:+.0%}".format)
    labels = {value: label if value else "bound" for value, label in axis.ticks.items()}
    if any(margin > axis.high for margin in margins):
        labels[axis.high] = f"≥{axis.high:.0%}"
    return Axis(axis.low, axis.high, labels)


def burn_charts(burn: BurnRecord, blamed: set[str]) -> dict[str, list[Chart]]:
    """By hardware. Devices that have a problem are drawn last, and bold."""
    alike = defaultdict(list)
    for series in sorted(burn.series, key=lambda each: bool({each.device, each.card} & blamed)):
        alike[series.hardware].append(series)
    titles = {"tflops": "Speed, TFLOPS", "celsius": "Temperature, °C", "watts": "Power, W"}
    return {
        hardware: [chart for key, title in titles.items() if (chart := _burn_chart(title, key, devices, blamed))]
        for hardware, devices in sorted(alike.items())
    }


def _burn_chart(title: str, key: str, devices: list[BurnSeries], blamed: set[str]) -> Chart | None:
    lines, named = [], set[str]()
    # A card's slices all read the same sensors.
    for series in devices if key == "tflops" else {each.card or each.device: each for each in devices}.values():
        points = [(each.seconds, value) for each in series.points if (value := getattr(each, key)) is not None]
        is_blamed = bool({series.device, series.card} & blamed)
        name = f"{short_names(series.card or series.device)} on {series.node}"
        named |= {name} if is_blamed else set()
        style: Style = "alarm" if is_blamed else "line" if len(devices) == 1 else "faint"
        stride = 1 if is_blamed else (len(points) - 1) // MOST_BURN_POINTS + 1
        legend = name if is_blamed and len(named) <= MOST_BURNS_NAMED else ""
        lines += [Line([*points[:-1:stride], points[-1]], legend, style, name)] if points else []
    points = [point for line in lines for point in line.points]
    if not points:
        return None
    return Chart(
        title,
        Axis.of_seconds(max(point.seconds for each in devices for point in each.points)),
        Axis.around([0, *(y for _, y in points)]),
        lines,
        110,
    )


def _state(measured: Measurement) -> State:
    return "slow" if measured.judged("slow") else "near its bound" if measured.judged("near its bound") else "within"
