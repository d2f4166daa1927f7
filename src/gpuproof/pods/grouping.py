"""Makes one problem of the members that share a cause."""

from collections import defaultdict

from gpuproof.core.outcome import Problem
from gpuproof.pods.members import Finding, Member


def group(findings: dict[Member, Finding], total: int, noun: str) -> list[Problem]:
    alike: dict[tuple[str, str, str | None], list[Member]] = defaultdict(list)
    for member, finding in findings.items():
        alike[finding.cause, finding.summary, finding.advice].append(member)
    return [
        Problem(
            cause,
            f"{len(members)} of {total} {noun} {summary}",
            advice,
            words=next((findings[member].words for member in members if findings[member].words), ""),
            nodes=sorted({node for member in members for node in (member.node, *findings[member].nodes) if node}),
            subjects=[member.name for member in members],
        )
        for (cause, summary, advice), members in sorted(alike.items(), key=lambda entry: -len(entry[1]))
    ]
