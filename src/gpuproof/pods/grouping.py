"""Makes one problem of the members that share a cause."""

from collections import defaultdict

from gpuproof.core.outcome import Problem
from gpuproof.pods.members import Finding, Member


def group(findings: dict[Member, Finding], total: int, noun: str) -> list[Problem]:
    alike: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for member, finding in findings.items():
        alike[finding.cause, finding.summary].append(member)
    return [
        Problem(
            cause,
            f"{len(members)} of {total} {noun} {summary}",
            words=next((findings[member].words for member in members if findings[member].words), ""),
            nodes=sorted({member.node for member in members if member.node}),
            subjects=[member.name for member in members],
        )
        for (cause, summary), members in sorted(alike.items(), key=lambda entry: -len(entry[1]))
    ]
