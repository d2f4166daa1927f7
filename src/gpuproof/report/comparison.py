"""What changed between two runs: verdicts, versions, inventory and figures."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import FleetRecord, WorkloadRecord
from gpuproof.report.phrases import class_launches
from gpuproof.report.results import Results

LEAST_CHANGE = 0.03
ABSENT = "absent"


class Change(NamedTuple):
    """One thing that differs between two runs."""

    topic: str
    subject: str
    before: str
    after: str


def changes(before: Results, after: Results) -> list[Change]:
    def differing(topic: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Change]:
        for key in dict.fromkeys([*new, *old]):
            if old.get(key) != new.get(key):
                yield Change(topic, key, str(old.get(key, ABSENT)), str(new.get(key, ABSENT)))

    old, new = _figures(before), _figures(after)
    return [
        *differing("Verdicts", _verdicts(before), _verdicts(after)),
        *differing("Versions", _versions(before), _versions(after)),
        *differing("Inventory", _inventory(before), _inventory(after)),
        *(
            Change("Figures", key, f"{old[key]:.4g}", f"{new[key]:.4g} ({new[key] / old[key] - 1:+.0%})")
            for key in new
            if old.get(key) and abs(new[key] / old[key] - 1) >= LEAST_CHANGE
        ),
    ]


def as_text(before: Results, after: Results) -> str:
    lines, topic = [f"Changes from run {before.run_id} to run {after.run_id}:"], None
    for change in changes(before, after):
        lines += [change.topic] * (change.topic != topic) + [f"  {change.subject}: {change.before} -> {change.after}"]
        topic = change.topic
    return "\n".join(lines if topic else [*lines, "None."])


def medians(results: Results) -> dict[tuple[str, str, str, str, str], float]:
    """By workload, hardware, figure, unit and sizing."""
    values = defaultdict(list)
    for each in (each for record in results.records(WorkloadRecord) for each in record.measurements):
        values[each.workload, each.hardware, each.figure, each.unit, each.sizing].append(each.value)
    return {key: statistics.median(alike) for key, alike in values.items()}


def software(results: Results) -> dict[str, str]:
    """Every version that was seen on the GPU nodes and in the pods."""
    nodes = [node for record in results.records(FleetRecord) for node in record.nodes.values()]
    readings = [reading for record in results.records(WorkloadRecord) for reading in record.readings]
    seen = {part: {getattr(node, part) for node in nodes} for part in ("system", "kubelet", "runtime", "driver")}
    seen["torch"] = {reading["computed_on"]["torch"] for reading in readings if "computed_on" in reading}
    return {part: ", ".join(sorted(filter(None, versions))) for part, versions in seen.items() if any(versions)}


def _verdicts(results: Results) -> dict[str, str]:
    return {"the run": results.verdict} | {check.id: check.status for check in results.checks}


def _versions(results: Results) -> dict[str, object]:
    kubernetes = results.cluster.get("kubernetes") or ABSENT
    ours = {"gpuproof": results.gpuproof, "simulated": results.simulated}
    return {**ours, "Kubernetes": kubernetes, **results.releases, **software(results)}


def _inventory(results: Results) -> dict[str, str]:
    return {name: node.offers for record in results.records(FleetRecord) for name, node in record.nodes.items()}


def _figures(results: Results) -> dict[str, float]:
    launches = (
        (record, "".join(f" in {each.name}" for each in check.records if isinstance(each, CourseRecord)))
        for check in class_launches(results)
        for record in check.records
        if isinstance(record, LaunchRecord) and "ready" in record.phases
    )
    times = {
        f"p90 until {record.size} {record.noun}{course} are ready, s": record.phases["ready"].p90
        for record, course in launches
    }
    return times | {
        f"{workload} {figure} on {hardware}, {unit} ({sizing})": value
        for (workload, hardware, figure, unit, sizing), value in medians(results).items()
    }
