"""What the checks of metrics and alerts saw."""

from dataclasses import field
from typing import Literal

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import Record


@dataclass
class AlertReach:
    """The receivers that an alert was routed to, and whether its notification was seen."""

    receivers: list[str]
    delivered: bool


@dataclass
class AlertTimes:
    """An idle or busy pod, with the seconds until each link of the alert's chain was seen."""

    pod: str
    node: str
    hardware: str
    form: str
    seconds_until: dict[str, float]

    @property
    def is_idle(self) -> bool:
        return self.form != "busy"


class AlertRecord(Record):
    """How far the idle alert got."""

    kind: Literal["alert"] = "alert"
    name: str
    quick: bool
    reach: AlertReach | None
    pods: list[AlertTimes]


@dataclass
class LoadStage:
    """One stage of a known load, with the percent that each source reported."""

    percent: float
    start: float
    end: float
    busy_percent: float
    seen: dict[str, float | None] = field(default_factory=dict)


class LoadRecord(Record):
    """A staged load on one device, and Prometheus' samples of it in seconds since its start."""

    kind: Literal["load"] = "load"
    node: str
    hardware: str
    device: str
    stages: list[LoadStage]
    samples: dict[str, list[tuple[float, float]]] = {}
