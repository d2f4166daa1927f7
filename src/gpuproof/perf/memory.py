"""Judges how much of each device memory-fill could fill. What it could not fill, it did not test."""

from collections import defaultdict
from typing import Any

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.perf.targets import Target, by_card, named, problem_with
from gpuproof.site import Site
from gpuproof.workloads.interface import Reading

# Never free on a healthy device: our own CUDA context, which is large on a small slice, and the driver's reserve.
CONTEXT_MEBIBYTES = 1536
RESERVED_SHARE = 0.1
LEAST_FILLED_SHARE = 0.5
ACCEPT_LESS = "set perf.memory_fill.mebibytes to accept a smaller fill"


def held_mebibytes(fill: dict[str, Any]) -> int:
    """The memory in use before the fill, if that is more than a healthy device of our own explains; else 0."""
    if fill["unified"] or fill["under_mps"]:  # the node's other pods, or the MPS limit, take from what is free
        return 0
    used: int = fill["total_mebibytes"] - fill["free_mebibytes"]
    return used if used > CONTEXT_MEBIBYTES + RESERVED_SHARE * fill["total_mebibytes"] else 0


def why_unverified(fill: dict[str, Any]) -> str | None:
    if fill["limited_by"] == "request":  # the site file asked for no more, and the report gives the share
        return None
    if fill["unified"]:
        return "its memory is the node's own, so the fill stayed inside pods.memory"
    if fill["verified_mebibytes"] < LEAST_FILLED_SHARE * fill["total_mebibytes"]:
        return "MPS limits each pod's memory" if fill["under_mps"] else "no more of it was free"
    return None


def memory_problems(readings: dict[Target, Reading], site: Site, journal: Journal) -> list[Problem]:
    fills = {target: each.details for target, each in readings.items() if each.details["total_mebibytes"] is not None}
    held = [t for t, fill in fills.items() if t.kind.is_exclusive and t.sharing_is_known and held_mebibytes(fill)]
    unverified = defaultdict(list)
    for target, fill in fills.items():
        if target not in held and (reason := why_unverified(fill)):
            unverified[reason].append(target)
    for reason, targets in unverified.items():
        amounts = (
            f"{fills[each]['verified_mebibytes']} of {fills[each]['total_mebibytes']} MiB of {each.name} on {each.node}"
            for each in targets
        )
        journal.could_not_verify(
            f"memory-fill filled only {some(amounts, 3)}, and the rest was not verified: {reason}; {ACCEPT_LESS}",
            (each.node for each in targets),
        )
    problems = []
    for targets in by_card(held):
        in_use = sum(held_mebibytes(fills[each]) for each in targets)
        total = sum(fills[each]["total_mebibytes"] for each in targets)
        verb, whose = ("is", "its") if len(targets) == 1 else ("are", "their")
        summary = f"{named(targets)} {verb} not shared, but {in_use} of {whose} {total} MiB were in use before the fill"
        problems.append(problem_with(targets, "memory-held", summary))
    return problems
