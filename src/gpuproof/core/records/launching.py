"""What launches of pods and notebooks measured."""

import math
from collections.abc import Iterable
from typing import Literal, Self

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import Record


@dataclass(frozen=True)
class Percentiles:
    """Of the seconds that one phase of a launch took."""

    count: int
    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        """By nearest rank, so that each figure is a time that some pod really took."""
        ordered = sorted(values)
        return cls(len(ordered), *(ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 90, 99, 100)))


@dataclass
class LaunchedPod:
    """One pod or notebook, with the seconds from the launch's start to each of its steps."""

    name: str
    namespace: str
    node: str | None
    image: str
    devices: list[str]
    marks: dict[str, float]


class LaunchRecord(Record):
    """The timeline of pods or notebooks that were launched together."""

    kind: Literal["launch"] = "launch"
    noun: str
    size: int
    ready: int
    phases: dict[str, Percentiles]
    nodes: dict[str, dict[str, Percentiles]]
    members: list[LaunchedPod]


class HoldRecord(Record):
    """How a class fared while all of it computed and saved."""

    kind: Literal["hold"] = "hold"
    size: int
    seconds: float
    least_speed: float
    slowest_save: float


class StepsRecord(Record):
    """The largest class that worked, and why the next did not."""

    kind: Literal["steps"] = "steps"
    largest: int
    stopped_at: int | None = None
    reason: str | None = None


@dataclass
class ApiLatency:
    """Seconds for a small read from the API server."""

    before: float
    median: float
    max: float


class ClusterRecord(Record):
    """How the API server, the controllers and the alerts fared during a launch."""

    kind: Literal["cluster"] = "cluster"
    api_latency: ApiLatency | None
    controllers_watched: int
    restarts: dict[str, int]
    new_critical_alerts: list[str] | None
