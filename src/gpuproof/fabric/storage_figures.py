"""Turns what each notebook measured of its storage into the class's figures, and holds those to their limits."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem
from gpuproof.core.records.fabric import StorageFigure, StorageRecord
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.workloads.results import Result

SCALES = {"MB/s": 1e6, "files/s": 1}
ONE_SAVE_MB = (4 << 20) / 1e6  # not scale.hold.save_size, or a smaller workload would loosen the limit
IN_MEMORY = ("tmpfs", "ramfs")


@dataclass
class Measured:
    """The payloads' results from one kind of storage."""

    storage: str  # its storage class, where that is known
    alone: Result
    together: dict[Member, Result]


@dataclass(frozen=True)
class Measure:
    """One entry of a payload's result, and its limit. It is a time, or an amount with the time that it took."""

    name: str
    unit: str
    limit: float | None = None

    def of(self, result: Result) -> float:
        entry = result[self.name]
        return float(entry if self.unit == "s" else entry["amount"] / SCALES[self.unit] / entry["seconds"])


def usual_floor(site: Site) -> float:
    """In MB/s: what `scale.hold` demands of each student's volume at its usual size."""
    return ONE_SAVE_MB / site.scale.hold.slowest_save


def home_figures(site: Site) -> list[Measure]:
    settings = site.perf.storage
    return [
        Measure("write", "MB/s", settings.write_at_least or usual_floor(site)),
        Measure("read", "MB/s", settings.read_at_least or usual_floor(site)),
        Measure("save", "s", settings.slowest_save or site.scale.hold.slowest_save),
        Measure("small files", "files/s", settings.files_at_least),
    ]


def data_set_figures(site: Site) -> list[Measure]:
    data_set = site.perf.storage.data_set
    assert data_set
    return [
        Measure("read", "MB/s", data_set.read_at_least or usual_floor(site)),
        Measure("small files", "files/s", data_set.files_at_least),
        Measure("list", "s"),
    ]


def judge_storage(
    volume: Literal["home", "data set"], measured: Measured, measures: list[Measure], journal: Journal
) -> list[Problem]:
    """Record the figures. Whatever is slow is one problem."""
    results, figures, slow = list(measured.together.values()), [], set[Member]()
    for measure in measures:
        values = {member: measure.of(result) for member, result in measured.together.items() if result[measure.name]}
        if values and measured.alone[measure.name]:
            figures.append(figure := _figure(measure, measured, list(values.values())))
            slow |= {member for member, value in values.items() if figure.breaks_the_limit(value)}
        elif measure.limit:
            journal.could_not_verify(f"the {volume} has no {measure.name} to hold to the limit on them")
    record = StorageRecord(
        volume=volume,
        storage_class=measured.storage,
        file_systems=sorted({result["file_system"] for result in results}),
        cold_read_by=sorted({result["cold_read_by"] for result in results}),
        students=len(results),
        bytes_moved=sum(result["bytes"] for result in [measured.alone, *results]),
        figures=figures,
    )
    journal.record(record)
    if set(IN_MEMORY) & set(record.file_systems):
        journal.note(f"Warning: the {volume} is in memory, so its figures say nothing of any disk.")
    return [_problem(record, slow, list(measured.together))] if slow else []


def _figure(measure: Measure, measured: Measured, values: list[float]) -> StorageFigure:
    is_time, total = measure.unit == "s", None
    worst: Callable[[list[float]], float] = max if is_time else min
    if not is_time:  # all began together, so the class took as long as its slowest
        entries = [result[measure.name] for result in measured.together.values() if result[measure.name]]
        total = sum(each["amount"] for each in entries) / SCALES[measure.unit] / max(e["seconds"] for e in entries)
    alone, median = measure.of(measured.alone), statistics.median(values)
    return StorageFigure(measure.name, measure.unit, alone, median, worst(values), total, measure.limit, is_time)


def _problem(record: StorageRecord, slow: set[Member], everyone: list[Member]) -> Problem:
    first, *_ = figures = [figure for figure in record.figures if figure.is_slow]
    what = "home volumes of" if record.volume == "home" else "data set on"
    summary = (
        f"the {what} {record.storage_class}: {first.name} {first.slowest:.3g} {first.unit} "
        f"in a class of {record.students}, and {first.alone:.3g} {first.unit} alone"
    )
    details = {
        each.name: f"slowest {each.slowest:.3g} {each.unit}, median {each.median:.3g}, alone {each.alone:.3g}, "
        f"limit {each.limit:.3g}"
        for each in figures
    }
    details["slow"] = f"{len(slow)} of {record.students} notebooks, on {', '.join(record.file_systems)}"
    # Nodes are named only where the rest show that the storage itself can keep up.
    nodes, all_nodes = ({str(member.node) for member in members} for members in (slow, everyone))
    is_local = 2 * len(nodes) <= len(all_nodes) and all(m in slow for m in everyone if m.node in nodes)
    return Problem("slow-storage", summary, nodes=sorted(nodes) if is_local else [], details=details)
