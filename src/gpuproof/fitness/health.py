"""Judges what NVML said of each card under load, and how its speed held up in a burn."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuproof.baselines.survey import Survey
from gpuproof.launch.remedies import REMEDIES
from gpuproof.outcome import Problem, some

SUSTAINED = 0.5  # a change of power state can show as a slowdown for a moment
SLOWDOWN_CAUSES = {
    "power brake": "power-brake",
    "hardware thermal slowdown": "overheating",
    "software thermal slowdown": "overheating",
    "hardware slowdown": "power-brake",  # also set along with the first two
}
ADVICE = {
    "power-brake": "look at the node's power supplies and cables",
    "overheating": "look at the node's fans, airflow and inlet temperature",
    "pcie-degraded": "reseat the card and its riser; if the host wires fewer lanes, set perf.health.least_pcie_width",
    "ecc-errors": REMEDIES["ecc-errors"],
}
SUBJECTS = {
    "slowdown reasons": ("slowdowns",),
    "temperature": ("celsius",),
    "the power limit": ("limit_watts",),
    "the PCIe link": ("pcie_generation", "pcie_width", "slot_generation", "slot_width"),
    "ECC errors": ("uncorrected_errors",),
    "row remaps": ("remap_pending",),
}


class Remark(NamedTuple):
    text: str
    cause: str | None = None  # without one it is only a note


def remarks_on(health: dict[str, Any], least_width: int | None = None) -> Iterator[Remark]:
    """A reading of None is unknown, and never counts for or against a card."""
    slowdowns = health["slowdowns"] or {}
    if grave := [reason for reason in SLOWDOWN_CAUSES if slowdowns.get(reason, 0) >= SUSTAINED]:
        yield Remark(f"is slowed under load by {' and '.join(grave)}", SLOWDOWN_CAUSES[grave[0]])
    yield from (Remark(f"reports {reason} under load") for reason in slowdowns if reason not in grave)
    celsius, threshold = health["celsius"], health["slowdown_celsius"]
    if celsius and threshold and celsius >= threshold:
        yield Remark(f"runs at {celsius} C, and slows down from {threshold} C", "overheating")
    limit, default = health["limit_watts"], health["default_limit_watts"]
    if limit and default and limit < default:
        yield Remark(f"is limited to {limit:g} of its {default:g} W")

    link = health["pcie_generation"], health["pcie_width"]
    slot = health["slot_generation"], least_width or health["slot_width"]
    if any(now and most and now < most for now, most in zip(link, slot, strict=True)):
        yield Remark(f"has a link of {_link(*link)} under load, where {_link(*slot)} is expected", "pcie-degraded")

    damage = {
        f"{health['uncorrected_errors']} uncorrectable ECC errors": health["uncorrected_errors"],
        "a row remap that waits for a reset": health["remap_pending"],
        "a row that could not be remapped": health["remap_failed"],
    }
    if found := [text for text, holds in damage.items() if holds]:
        yield Remark(f"has {' and '.join(found)}", "ecc-errors")
    if health["corrected_errors"] or health["remapped_rows"]:
        yield Remark("has corrected memory errors or remapped rows")
    if unknown := [subject for subject, keys in SUBJECTS.items() if any(health[key] is None for key in keys)]:
        yield Remark(f"does not tell a pod about {', '.join(unknown)}")


def health_problems(survey: Survey, least_width: int | None) -> list[Problem]:
    cards: dict[Remark, dict[str, str]] = defaultdict(dict)
    for member, reading in survey.readings.items():
        for remark in remarks_on(reading.details["health"], least_width):
            cards[remark][survey.holding.card(member)] = str(member.node)
        if reading.details["health"]["slowdowns"] is None:
            survey.journal.could_not_verify(f"NVML gives no slowdown reasons on {member.node}")
    problems = []
    for remark, nodes in cards.items():
        summary = f"{next(iter(nodes)) if len(nodes) == 1 else f'Each of {len(nodes)} cards'} {remark.text}"
        where = sorted(set(nodes.values()))
        if remark.cause:
            problems.append(Problem(remark.cause, summary, ADVICE[remark.cause], nodes=where, subjects=list(nodes)))
        else:
            survey.journal.note(f"{summary} (on {some(where, 4)}).")
    return problems


def decay_problems(survey: Survey, most_decay: float) -> list[Problem]:
    """By the first burn alone: a second begins hot, and so shows no decay."""
    return [
        Problem(
            "overheating",
            f"{device} lost {reading.details['decay']:.0%} of its speed during the burn; {most_decay:.0%} is allowed",
            ADVICE["overheating"],
            nodes=[str(member.node)],
            subjects=[device],
        )
        for member, reading in survey.readings.items()
        if reading.details["decay"] > most_decay and (device := survey.holding.device(member))
    ]


def _link(generation: int | None, width: int | None) -> str:
    return f"Gen{generation or '?'} x{width or '?'}"
