"""What the checks of the network, of storage and of Xid errors saw."""

from typing import Literal

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import FINITE, Record

XidKind = Literal["application", "engine", "follows another", "memory, handled", "reset needed", "hardware", "unknown"]


@dataclass(config=FINITE)
class AllReduceTrial:
    """One all-reduce between some nodes."""

    nodes: list[str]
    round: int  # the trials of one round ran at the same time
    bus_bandwidth: float | None = None  # GB/s; None if it failed
    error: str = ""
    is_wrong: bool = False  # it ended, with a wrong sum
    is_bad: bool = False


class NetworkRecord(Record):
    """The all-reduces between nodes of one kind."""

    kind: Literal["network"] = "network"
    hardware: str
    backend: str
    mebibytes: int
    transports: dict[str, str]  # by node
    pairs: list[AllReduceTrial]
    together: AllReduceTrial | None = None  # over all the good nodes
    bound: float | None = None  # GB/s, below which a pair is slow
    bad_nodes: list[str] = []


@dataclass(config=FINITE)
class StorageFigure:
    """One measurement, by one notebook alone and by the whole class at once."""

    name: str
    unit: str
    alone: float
    median: float
    slowest: float
    total: float | None = None  # of the class; None for a time
    limit: float | None = None  # on the slowest
    lower_is_better: bool = False

    @property
    def is_slow(self) -> bool:
        return self.breaks_the_limit(self.slowest)

    def breaks_the_limit(self, value: float) -> bool:
        return self.limit is not None and (value > self.limit if self.lower_is_better else value < self.limit)


class StorageRecord(Record):
    """Home volumes, or a shared data set, under the whole class."""

    kind: Literal["storage"] = "storage"
    volume: Literal["home", "data set"]
    storage_class: str
    file_systems: list[str]
    cold_read_by: list[str]  # how the page cache was avoided
    students: int
    bytes_moved: int  # written to the homes, or read from the data set
    figures: list[StorageFigure]


@dataclass
class XidEvent:
    """One Xid code on one card."""

    node: str
    card: str
    code: int
    meaning: str
    category: XidKind
    is_new: bool  # it appeared during the run; otherwise its age is unknown
    verdict: Literal["failed", "not verified", "warning", "note"]


class XidRecord(Record):
    """The Xid errors that the exporter showed at the end of a run."""

    kind: Literal["xid"] = "xid"
    seconds: float  # of the run, all of which were looked at
    nodes: int
    nodes_without_series: list[str] = []
    events: list[XidEvent] = []
