"""What checks measure, as it is stored in results.json. A new kind of record is a subclass of `Record` here."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Union

from pydantic import BaseModel, ConfigDict, Discriminator, Tag
from pydantic.dataclasses import dataclass

FINITE = ConfigDict(allow_inf_nan=False)  # JSON has no NaN
MeasurementKey = tuple[str, str, str, str]
State = Literal["within", "near its bound", "slow"]
Judge = Literal["baseline", "siblings", "floor"]


class Record(BaseModel):
    """Something that a check measured."""

    model_config = FINITE
    kind: str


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


@dataclass
class NodeFacts:
    """What a GPU node offers, and its software."""

    offers: str
    driver: str | None = None
    system: str | None = None
    kubelet: str | None = None
    runtime: str | None = None


class FleetRecord(Record):
    """The GPU nodes, and how many unshared devices each has."""

    kind: Literal["fleet"] = "fleet"
    nodes: dict[str, NodeFacts]
    exclusive_by_node: dict[str, int] = {}
    remarks: list[str] = []  # on what is unusual, and no fault


@dataclass(frozen=True)
class Judgement:
    """A figure against one reference."""

    judge: Judge
    reference: float
    bound: float
    state: State

    def __str__(self) -> str:
        reference = {"baseline": "baseline", "siblings": "siblings' median", "floor": "published peak"}[self.judge]
        return f"{reference} {self.reference:.4g}, bound {self.bound:.4g}"


@dataclass(config=FINITE)
class Measurement:
    """One figure of one device."""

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
    def key(self) -> MeasurementKey:
        return self.hardware, self.workload, self.sizing, self.figure

    @property
    def speed(self) -> float:
        return self.flipped(self.value)

    def flipped(self, number: float) -> float:
        """From the figure's unit to a speed, and back."""
        return 1 / number if self.lower_is_better else number

    def judged(self, state: State) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.state == state]

    def __str__(self) -> str:
        against = self.judged("slow") or self.judged("near its bound")
        return f"{self.figure} {self.value:.4g} {self.unit} ({'; '.join(map(str, against))})"


@dataclass
class MeasuredDevice:
    """A GPU or slice that a workload ran on."""

    node: str
    device: str
    card: str
    failed: bool


class WorkloadRecord(Record):
    """One workload's figures, and how much of the fleet it covered."""

    kind: Literal["workload"] = "workload"
    name: str
    sizing: str
    sample: int | None
    noun: str
    offered: int
    covered: int
    busy: int = 0
    missing: int = 0
    failed: int = 0
    exclusive_by_node: dict[str, int] = {}
    devices: list[MeasuredDevice] = []
    measurements: list[Measurement] = []
    readings: list[dict[str, Any]] = []  # each device's node and name, and whatever else its workload reported


@dataclass
class NeighbourTiming:
    """A device's TFLOPS alone, and beside busy neighbours."""

    node: str
    device: str
    alone: float
    together: float


class IsolationRecord(Record):
    """How much devices slow each other."""

    kind: Literal["isolation"] = "isolation"
    noun: str
    sample: int | None
    nodes: int
    timings: list[NeighbourTiming]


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


@dataclass
class ProfilePoint:
    """A model at one batch size."""

    batch: int
    throughput: float
    p99: str
    memory: str


@dataclass
class ModelProfile:
    """A model on one kind of device, as in profiles.yaml."""

    model: str
    width: int
    gpu: str
    slice: str
    source: str
    points: list[ProfilePoint]


class ProfilesRecord(Record):
    """The profiles that a run measured."""

    kind: Literal["profiles"] = "profiles"
    profiles: list[ModelProfile]


@dataclass
class Replica:
    """What one replica of a plan delivered."""

    workload: str
    hardware: str
    node: str
    device: str
    batch: int
    rate: float
    goodput: float
    p99: float
    slowdown: float  # of a batch, against a like replica that ran alone


class TrialRecord(Record):
    """The trial of a plan."""

    kind: Literal["trial"] = "trial"
    seconds: float
    replicas: list[Replica]


KINDS = {model.model_fields["kind"].default: model for model in Record.__subclasses__()}


class OtherRecord(Record):
    """A kind that this release does not know. It is kept as it is."""

    model_config = ConfigDict(extra="allow")
    kind: str


def _kind_of(record: Any) -> str:
    kind = record.get("kind") if isinstance(record, dict) else getattr(record, "kind", None)
    return kind if isinstance(kind, str) and kind in KINDS else "other"


if TYPE_CHECKING:
    AnyRecord = Record
else:
    _TAGGED = tuple(Annotated[model, Tag(kind)] for kind, model in (KINDS | {"other": OtherRecord}).items())
    AnyRecord = Annotated[Union[_TAGGED], Discriminator(_kind_of)]  # noqa: UP007
