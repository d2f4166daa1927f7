"""Turns members' marks into phases and percentiles, and holds them to the site's limits."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import get_args

from gpuproof.core.outcome import Problem
from gpuproof.kube.kinds import Object
from gpuproof.pods.grouping import REMEDIES
from gpuproof.pods.members import Member
from gpuproof.site.launching import Bounds, Phase, Scale
from gpuproof.site.values import show_duration

# Each phase ends at its mark, and begins at the latest of the others that the member has.
PHASES = {
    "submission": ("requested", "due"),
    "unlock": ("unlocked", "requested"),
    "pod_creation": ("pod_created", "requested", "unlocked"),
    "volume": ("volume_bound", "requested"),
    "scheduling": ("scheduled", "pod_created"),
    "pull": ("image_pulled", "scheduled"),
    "start": ("running", "scheduled", "image_pulled"),
    "probe": ("ready", "running"),
    "ready": ("ready", "due"),
    "first_result": ("first_result", "asked"),
}
TOTALS = ("ready", "first_result")
ORDER: tuple[str, ...] = get_args(Phase)


@dataclass(frozen=True)
class Percentiles:
    count: int
    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Percentiles":
        """By nearest rank, so that each figure is a time that some member really took."""
        ordered = sorted(values)
        return cls(len(ordered), *(ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 90, 99, 100)))

    def beyond(self, bounds: Bounds) -> Iterator[str]:
        for name, limit in bounds.model_dump(exclude_none=True).items():
            if (value := getattr(self, name)) > limit:
                yield f"{name} is {show_duration(value)}, over the limit of {show_duration(limit)}"


def phases_of(member: Member) -> dict[str, float]:
    marks, phases = member.marks, {}
    for phase, (end, *starts) in PHASES.items():
        if end in marks and (begun := [marks[start] for start in starts if start in marks]):
            name = ("cached_pull" if member.pull_was_cached else "cold_pull") if phase == "pull" else phase
            phases[name] = max(marks[end] - max(begun), 0)  # two watches can deliver out of order
    return phases


def by_phase(members: Iterable[Member]) -> dict[str, Percentiles]:
    values = defaultdict(list)
    for member in members:
        for phase, seconds in phases_of(member).items():
            values[phase].append(seconds)
    return {phase: Percentiles.of(values[phase]) for phase in ORDER if phase in values}


def by_node(members: list[Member]) -> dict[str, dict[str, Percentiles]]:
    hosted = defaultdict(list)
    for member in members:
        if member.node:
            hosted[member.node].append(member)
    return {node: by_phase(hosted[node]) for node in sorted(hosted)}


def lateness(members: list[Member], scale: Scale) -> Iterator[Problem]:
    phases = by_phase(members)
    for breach in phases["ready"].beyond(Bounds(p90=scale.ready_p90)):
        slowest = max((phase for phase in phases if phase not in TOTALS), key=lambda phase: phases[phase].p90)
        took = f"most of it went on the {slowest} phase (p90 {show_duration(phases[slowest].p90)})"
        cause = "slow-controller" if slowest == "unlock" else "slow-launch"
        advice = REMEDIES.get(cause, f"look into the {slowest} phase")
        yield Problem(cause, f"time to ready: {breach}; {took}", advice, subjects=[f"the {slowest} phase"])
    for phase, bounds in scale.phase_limits.items():
        for breach in phases[phase].beyond(bounds) if phase in phases else ():
            yield Problem("slow-launch", f"the {phase} phase: {breach}", f"look into the {phase} phase")
    for node, on_node in by_node(members).items():
        for breach in on_node["ready"].beyond(scale.node_limits):
            yield Problem(
                "slow-node", f"time to ready on {node}: {breach}", "compare its phases with other nodes'", nodes=[node]
            )


def skewed_nodes(members: list[Member]) -> list[str]:
    """Nodes whose own start time for a container is far from when we saw it start."""
    to_wall_clock = time.time() - time.monotonic()
    skewed = set()
    for member in (member for member in members if "running" in member.marks):
        status = next((each for each in member.container_statuses if each["name"] == member.container), {})
        if stated := status.get("state", {}).get("running", {}).get("startedAt"):
            difference = datetime.fromisoformat(stated).timestamp() - member.marks["running"] - to_wall_clock
            skewed |= {str(member.node)} if abs(difference) >= 60 else set()
    return sorted(skewed)


def as_record(members: list[Member]) -> Object:
    zero = min((member.marks["due"] for member in members if "due" in member.marks), default=0)

    def plain(phases: dict[str, Percentiles]) -> Object:
        return {
            phase: {key: round(value, 3) for key, value in asdict(figures).items()} for phase, figures in phases.items()
        }

    return {
        "phases": plain(by_phase(members)),
        "nodes": {node: plain(phases) for node, phases in by_node(members).items()},
        "members": [
            {
                "name": member.name,
                "namespace": member.namespace,
                "node": member.node,
                "image": member.image,
                "devices": [device["uuid"] for device in member.devices or []],
                "marks": {mark: round(at - zero, 3) for mark, at in member.marks.items()},
            }
            for member in members
        ],
    }
