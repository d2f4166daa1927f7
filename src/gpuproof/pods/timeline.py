"""Turns members' marks into phases and percentiles."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple
from datetime import datetime
from typing import get_args

from gpuproof.core.records.launching import LaunchedPod, LaunchRecord, Percentiles
from gpuproof.pods.members import Member
from gpuproof.site.launching import Phase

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
ORDER: tuple[str, ...] = get_args(Phase)


def phases_of(member: Member) -> dict[str, float]:
    marks, phases = member.marks, {}
    names = {
        "pull": "cached_pull" if member.pull_was_cached else "cold_pull",
        "scheduling": "scale_up" if member.node_is_new else "scheduling",
    }
    for phase, (end, *starts) in PHASES.items():
        if end in marks and (begun := [marks[start] for start in starts if start in marks]):
            phases[names.get(phase, phase)] = max(marks[end] - max(begun), 0)  # two watches can deliver out of order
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


def skewed_nodes(members: list[Member]) -> list[str]:
    """Nodes whose own start time for a container is far from when we saw it start."""
    to_wall_clock = time.time() - time.monotonic()
    skewed = set()
    for member in (member for member in members if "running" in member.marks):
        if stated := member.main_state.get("running", {}).get("startedAt"):
            difference = datetime.fromisoformat(stated).timestamp() - member.marks["running"] - to_wall_clock
            skewed |= {str(member.node)} if abs(difference) >= 60 else set()
    return sorted(skewed)


def as_record(members: list[Member], noun: str) -> LaunchRecord:
    zero = min((member.marks["due"] for member in members if "due" in member.marks), default=0)

    def rounded(phases: dict[str, Percentiles]) -> dict[str, Percentiles]:
        return {phase: Percentiles(*(round(each, 3) for each in astuple(times))) for phase, times in phases.items()}

    return LaunchRecord(
        noun=noun,
        size=len(members),
        ready=sum(member.is_ready for member in members),
        phases=rounded(by_phase(members)),
        nodes={node: rounded(phases) for node, phases in by_node(members).items()},
        members=[
            LaunchedPod(
                name=member.name,
                namespace=member.namespace,
                node=member.node,
                image=member.image,
                devices=[device["uuid"] for device in member.devices or []],
                marks={mark: round(at - zero, 3) for mark, at in member.marks.items()},
            )
            for member in members
        ],
    )
