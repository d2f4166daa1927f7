"""The history's speeds as charts, each as a percentage of the card's own earliest healthy runs."""

import datetime
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable

from gpuproof.history.overview import Overview
from gpuproof.history.speeds import Series
from gpuproof.report.plots import Axis, Chart, Line, Point, Style

MOST_POINTS = 60  # of one line
MOST_DATES = 4
LEAST_RANGE = (90, 104)  # percent, so that noise does not fill a chart
DRIFTED, STEADY = "drifted", "steady"


class Charts:
    """They all share one axis of dates."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._times = [run.started.timestamp() for run in overview.runs]
        first, last = self._times[0], self._times[-1]
        marked = (self._times[round(step * (len(self._times) - 1) / (MOST_DATES - 1))] for step in range(MOST_DATES))
        ticks: dict[float, str] = {}
        for time in marked:
            if not ticks or time - max(ticks) > (last - first) / (MOST_DATES + 1):
                ticks[time] = _label(time, last - first)
        self._dates = Axis(first, last, ticks)

    def by_workload(self) -> list[Chart]:
        """A line for each card or node: the figure that has drifted, or else the workload's first."""
        lines: dict[str, list[Line]] = defaultdict(list)
        for subject, its_series in self._overview.series.items():
            for workload in sorted({each.key.workload for each in its_series}):
                chosen = self._leading(subject, [each for each in its_series if each.key.workload == workload])
                lines[workload] += [self._line(each, "faint", self._place(subject)) for each in chosen]
        return [self._chart(workload, each, height=150) for workload, each in lines.items()]

    def of(self, subject: str) -> Chart:
        """Every figure of a card or node, with the bound of the one that has drifted."""
        lines = [self._line(each, "faint", _figure(each)) for each in self._overview.series[subject]]
        if drift := self._overview.drifts.get(subject):
            share = 100 * drift.series.bound(drift.series.tolerance) / drift.series.reference
            lines.append(Line([(self._dates.low, share), (self._dates.high, share)], "drift begins", "bound"))
        return self._chart("Speed, as a share of its earliest healthy runs", lines, height=130)

    def sparkline(self, subject: str) -> Chart:
        """On one scale for all cards, so that they can be compared at a glance."""
        lines = [self._line(each, "line") for each in self._leading(subject, self._overview.series[subject])]
        return Chart(f"The speed of {subject}", self._dates, Axis(80, 110, {}), lines)

    def _leading(self, subject: str, among: list[Series]) -> list[Series]:
        """One figure, in each way that it was measured."""
        drift = self._overview.drifts.get(subject)
        leading = min(
            among,
            key=lambda each: (
                not (drift and each is drift.series),
                not each.has_drifted,
                each.key.workload != "matmul",
                each.key[:3],
            ),
        )
        return [each for each in among if each.key[:3] == leading.key[:3]]

    def _line(self, series: Series, style: Style, tooltip: str = "") -> Line:
        if series.has_drifted and series.key.subject in self._overview.drifts:
            return Line(self._points(series), DRIFTED, "alarm", tooltip)
        return Line(self._points(series), STEADY, style if len(series.speeds) > 1 else "dots", tooltip)

    def _points(self, series: Series) -> list[Point]:
        """Runs that lie close together are drawn as their median, or as the slowest if that is below the bound."""
        reference, (low, high) = series.reference, (self._dates.low, self._dates.high)
        points = [
            (self._times[run], 100 * each / reference) for run, each in zip(series.runs, series.speeds, strict=True)
        ]
        if len(points) <= MOST_POINTS:
            return points
        bound, thinned = 100 * series.bound(series.tolerance) / reference, []
        for _, group in itertools.groupby(points, key=lambda point: (point[0] - low) * MOST_POINTS // (high - low + 1)):
            times, shares = zip(*group, strict=True)
            thinned.append((times[-1], min(shares) if min(shares) < bound else statistics.median(shares)))
        return thinned

    def _chart(self, title: str, lines: Iterable[Line], height: int) -> Chart:
        ordered = sorted(lines, key=lambda line: line.style == "alarm")
        shares = [*LEAST_RANGE, *(min(share, 200) for line in ordered for _, share in line.points)]
        return Chart(title, self._dates, Axis.around(shares, lambda share: f"{share:.0f}%"), ordered, height)

    def _place(self, subject: str) -> str:
        node = self._overview.node_of[subject]
        return subject if subject == node else f"{subject} on {node}"


def _figure(series: Series) -> str:
    return f"{series.key.workload} {series.key.figure}"


def _label(time: float, span: float) -> str:
    moment = datetime.datetime.fromtimestamp(time, datetime.UTC)
    if span < datetime.timedelta(days=2).total_seconds():
        return f"{moment:%H:%M}"
    return f"{moment:%b %Y}" if span > datetime.timedelta(days=180).total_seconds() else f"{moment.day} {moment:%b}"
