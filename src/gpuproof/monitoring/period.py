"""Reads a long period in pieces, since OpenShift's router ends a query after 30 seconds."""

import math
import operator
from collections.abc import Callable, Iterator

from gpuproof.core.outcome import NotVerified
from gpuproof.monitoring.endpoints import TooLarge
from gpuproof.monitoring.prometheus import Json, Prometheus

DAY = 86400
STEPS = 1008  # ten minutes each, for a week
Row = tuple[dict[str, str], float]
Query = Callable[[str], str]  # is given the length of a piece, such as 3600s


def span(seconds: float) -> str:
    return f"{max(round(seconds), 1)}s"


def newer(value: float, _older: float) -> float:
    return value


class Period:
    """The seconds before `end`. A piece that is too large for the server is halved, and so are all later ones."""

    def __init__(self, prometheus: Prometheus, seconds: float, end: float, step: float | None = None) -> None:
        self._prometheus, self._seconds, self._end = prometheus, max(round(seconds), 1), end
        self.step = max(round(step or seconds / STEPS), 1)
        self._steps_in_a_piece = math.ceil(min(max(DAY, seconds / 7), self._seconds) / self.step)

    def has(self, selector: str) -> bool:
        return any(self._pieces(lambda window: f"count(last_over_time({selector}[{window}]))"))

    def read(self, query: Query, combine: Callable[[float, float], float] = max) -> list[Row]:
        """One value for each set of labels, the most recently seen last. NaN is left out."""
        values: dict[frozenset[tuple[str, str]], float] = {}
        for series in (series for piece in self._pieces(query) for series in piece):
            labels, value = frozenset(series["metric"].items()), float(series["value"][1])
            if not math.isnan(value):
                values[labels] = combine(values[labels], value) if labels in values else value
        return [(dict(labels), value) for labels, value in reversed(values.items())]

    def over_steps(self, function: str, expression: str) -> list[Row]:
        """The `min`, `max`, `sum` or `count` of an expression's values at each step."""
        combine = {"min": min, "max": max}.get(function, operator.add)
        return self.read(lambda window: f"{function}_over_time(({expression})[{window}:{self.step}s])", combine)

    def times(self, function: str, expression: str) -> list[Row]:
        """The `min` or `max` of the steps at which it has a value. VictoriaMetrics' `timestamp` would look back."""
        return self.over_steps(function, f"({expression}) * 0 + time()")

    def _pieces(self, query: Query) -> Iterator[list[Json]]:
        """The newest comes first."""
        # Steps fall on whole seconds, and Prometheus 2 would count one on a boundary in both pieces.
        end, done = self._end + (0.005 if abs(self._end - round(self._end)) < 0.002 else 0), 0
        while done < self._seconds:
            length = min(self._steps_in_a_piece * self.step, self._seconds - done)
            try:
                yield self._prometheus.query(query(span(length)), end - done, can_shrink=True)
                done += length
            except TooLarge as reason:
                if length <= self.step:
                    raise NotVerified(
                        f"{reason}, even for {span(length)} of data. Raise the server's limit; on OpenShift, run "
                        "inside the cluster with the Service's address, which avoids the router's 30s"
                    ) from None
                self._steps_in_a_piece = math.ceil(length / self.step / 2)
