"""Judges how much of each device memory-fill could fill. What it could not fill, it did not test."""

from collections import defaultdict
from typing import Any

from gpuproof.core.outcome import Problem, some
from gpuproof.perf.survey import Survey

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


def memory_problems(survey: Survey) -> list[Problem]:
    problems = []
    unverified = defaultdict(list)
    for member, reading in survey.readings.items():
        fill, device = reading.details, survey.held.device(member)
        if (total := fill["total_mebibytes"]) is None:  # on the CPU
            continue
        cohort = survey.held.cohort
        is_exclusive = cohort.kind_of(member).is_exclusive and cohort.fleet.knows_sharing_on(member.node)
        if is_exclusive and (in_use := held_mebibytes(fill)):
            summary = f"{device} is not shared, but {in_use} of its {total} MiB were in use before we filled it"
            problems.append(Problem("memory-held", summary, nodes=[str(member.node)], subjects=[device]))
        elif reason := why_unverified(fill):
            unverified[reason].append(f"{fill['verified_mebibytes']} of {total} MiB of {device} on {member.node}")
    for reason, amounts in unverified.items():
        survey.journal.could_not_verify(
            f"memory-fill filled only {some(amounts, 3)}, and the rest was not verified: {reason}; {ACCEPT_LESS}"
        )
    return problems
