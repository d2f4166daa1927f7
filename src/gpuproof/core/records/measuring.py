"""What the GPU nodes offer, and what workloads measured on their devices."""

from dataclasses import field
from typing import Any, Literal

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import FINITE, Record

MeasurementKey = tuple[str, str, str, str]
State = Literal["within", "near its bound", "slow"]
Judge = Literal["baseline", "siblings", "floor", "past", "limit"]
REFERENCES: dict[Judge, str] = {
    "baseline": "baseline",
    "siblings": "siblings' median",
    "floor": "published peak",
    "past": "its own earlier figure",
    "limit": "the site's limit",
}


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
        reference = f"{REFERENCES[self.judge]} {self.reference:.4g}"
        return reference if self.judge == "limit" else f"{reference}, bound {self.bound:.4g}"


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
    shared_by_node: dict[str, int] = {}  # the devices behind a node's replicas
    devices: list[MeasuredDevice] = []
    measurements: list[Measurement] = []
    readings: list[dict[str, Any]] = []  # each device's node and name, and whatever else its workload reported


@dataclass(config=FINITE)
class BurnPoint:
    """One moment of a burn. The temperature and the power are the whole card's, and None where NVML hides them."""

    seconds: float
    tflops: float
    celsius: float | None = None
    watts: float | None = None


@dataclass
class BurnSeries:
    """One device's first burn, as far as it got."""

    node: str
    device: str
    card: str
    hardware: str
    points: list[BurnPoint]


class BurnRecord(Record):
    """Speed, temperature and power over the time of a burn."""

    kind: Literal["burn"] = "burn"
    series: list[BurnSeries]


class GpuTimeRecord(Record):
    """What one launch took from the cluster's users. A GPU, a MIG slice and a replica each count as one device."""

    kind: Literal["gpu-time"] = "gpu-time"
    devices: int
    held_minutes: float  # summed over the devices, from each pod's scheduling until it is deleted
    work_minutes: float  # the part of those in which a workload ran, without Python's start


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
