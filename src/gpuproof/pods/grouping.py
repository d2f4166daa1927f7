"""Makes one problem of the members that share a cause."""

from collections import Counter, defaultdict

from gpuproof.core.outcome import Problem
from gpuproof.kube.kinds import Object
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.tickets import with_ticket


def group(findings: dict[Member, Finding], total: int, noun: str) -> list[Problem]:
    blamed = {member: _blamed(member, finding) for member, finding in findings.items()}
    distinct = {(findings[m].cause, each["uuid"], each.get("card_uuid")) for m in blamed for each in blamed[m]}
    on_card = Counter((cause, card) for cause, _, card in distinct if card)
    alike: dict[tuple[str, str, str | None, bool], list[Member]] = defaultdict(list)
    for member, finding in findings.items():
        summary = finding.summary
        for each in blamed[member]:
            if on_card[finding.cause, each.get("card_uuid")] > 1:  # several bad slices are one bad card
                summary = summary.replace(each["uuid"], f"slices of {each['card_uuid']}")
        alike[finding.cause, summary, finding.advice, bool(blamed[member])].append(member)
    return [
        with_ticket(
            Problem(
                cause,
                f"{len(members)} of {total} {noun} {summary}",
                advice,
                words=next((findings[member].words for member in members if findings[member].words), ""),
                nodes=sorted({node for member in members for node in (member.node, *findings[member].nodes) if node}),
                subjects=[member.name for member in members],
            ),
            ((str(member.node), device) for member in members for device in blamed[member]),
        )
        for (cause, summary, advice, _), members in sorted(alike.items(), key=lambda entry: -len(entry[1]))
    ]


def _blamed(member: Member, finding: Finding) -> list[Object]:
    """A failing card often shows only as an error of CUDA's or NVML's, such as "unspecified launch failure"."""
    is_suspect = finding.cause == "nvml-error" or (finding.cause == "payload-crashed" and "CUDA error" in finding.words)
    return [device for device in member.devices or [] if is_suspect or device["uuid"] in finding.summary]
