"""Judges what NVML said of each card under load, and how its speed held up in a burn."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.fleet.cards import compute_units_of_card, compute_units_of_slice
from gpuproof.fleet.devices import DeviceKind, as_label
from gpuproof.perf.known_limits import NO_LIMITS, Limits
from gpuproof.perf.targets import Target, by_card, named, problem_with
from gpuproof.site import Site
from gpuproof.workloads.interface import Reading

SUSTAINED = 0.5  # a change of power state can show as a slowdown for a moment
SLOWDOWN_CAUSES = {
    "power brake": "power-brake",
    "hardware thermal slowdown": "overheating",
    "software thermal slowdown": "overheating",
    "hardware slowdown": "power-brake",  # also set along with the first two
}
SUBJECTS = {
    "slowdown reasons": ("slowdowns",),
    "temperature": ("celsius",),
    "the power limit": ("limit_watts",),
    "the PCIe link": ("pcie_generation", "pcie_width", "slot_generation", "slot_width"),
    "ECC errors": ("uncorrected_errors",),
    "row remaps": ("remap_pending",),
}

Health = dict[str, Any]
Readings = dict[Target, Reading]


class Remark(NamedTuple):
    """Something to say about a card."""

    text: str
    cause: str | None = None  # without one it is only a note


def remarks_on_sensors(health: Health) -> Iterator[Remark]:
    """A reading of None is unknown, and never counts for or against a card."""
    slowdowns = health["slowdowns"] or {}
    grave = [reason for reason in SLOWDOWN_CAUSES if slowdowns.get(reason, 0) >= SUSTAINED]
    by_cause = defaultdict(list)  # a remark each, so that waiving one does not hide the other
    for reason in grave:
        by_cause[SLOWDOWN_CAUSES[grave[0] if reason == "hardware slowdown" else reason]].append(reason)
    for cause, reasons in by_cause.items():
        yield Remark(f"is slowed under load by {' and '.join(reasons)}", cause)
    yield from (Remark(f"reports {reason} under load") for reason in slowdowns if reason not in grave)
    celsius, threshold = health["celsius"], health["slowdown_celsius"]
    if celsius and threshold and celsius >= threshold:
        yield Remark(f"runs at {celsius} C, and slows down from {threshold} C", "overheating")
    limit, default = health["limit_watts"], health["default_limit_watts"]
    if limit and default and limit < default:
        yield Remark(f"is limited to {limit:g} of its {default:g} W")


def remarks_on(health: Health, least_width: int | None = None, limits: Limits = NO_LIMITS) -> Iterator[Remark]:
    yield from remarks_on_sensors(health)
    link = health["pcie_generation"], health["pcie_width"]
    slot = limits.link(health["slot_generation"], least_width or health["slot_width"])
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


def health_problems(readings: Readings, site: Site, journal: Journal) -> list[Problem]:
    width = site.perf.health.least_pcie_width
    return _card_problems("health", readings, journal, lambda health, limits: remarks_on(health, width, limits))


def burn_problems(readings: Readings, site: Site, journal: Journal) -> list[Problem]:
    problems = _card_problems("burn", readings, journal, lambda health, _: remarks_on_sensors(health))
    # A brake that sets in during the burn also looks like decay, and the fans are not to blame for it.
    braked = {card for problem in problems if problem.cause == "power-brake" for card in problem.subjects}
    most = site.perf.burn.most_decay
    decay = {target: each.details["decay"] for target, each in readings.items() if each.details["decay"] > most}
    if unclear := [target for target in decay if target.card in braked]:
        journal.could_not_verify(
            f"the cooling of {some(dict.fromkeys(each.card for each in unclear), 3)} was not verified, "
            "since the power brake may explain the speed lost during the burn",
            (each.node for each in unclear),
        )
    return problems + _decay_problems({target: decay[target] for target in decay if target not in unclear}, most)


def _describe_load(devices: list[tuple[DeviceKind, Reading]]) -> str:
    """How much of a card these devices of it keep busy. Only torch's name shows a slice on a node without labels."""
    profiles = [
        kind.profile if kind.is_slice else reading.details["computed_on"]["name"].partition(" MIG ")[2]
        for kind, reading in devices
    ]
    kind, reading = devices[0]
    if not any(profiles):
        return "one MPS client's share" if kind.sharing == "mps" else "all compute units"
    if units := sum(map(compute_units_of_slice, profiles)):
        model = as_label(reading.details["computed_on"]["name"])
        return f"{units} of {compute_units_of_card(model)} compute units"
    return f"{len(profiles)} of its MIG slices"


def _worst_of(readings: list[Health]) -> Health:
    """A card's slices all read the card's sensors, each while it worked."""
    known = [each["slowdowns"] for each in readings if each["slowdowns"] is not None]
    shares = {reason: max(each.get(reason, 0) for each in known) for seen in known for reason in seen}
    hottest = max(readings, key=lambda each: each["celsius"] or 0)
    return hottest | {"slowdowns": shares if known else None}


def _card_problems(
    name: str, readings: Readings, journal: Journal, judge: Callable[[Health, Limits], Iterator[Remark]]
) -> list[Problem]:
    cards: dict[Remark, list[Target]] = defaultdict(list)
    on_gpus = [target for target, reading in readings.items() if reading.details["computed_on"]["type"] != "cpu"]
    for targets in by_card(on_gpus):
        first, load = targets[0], _describe_load([(each.kind, readings[each]) for each in targets])
        sensed = [health for each in targets if (health := readings[each].details.get("health"))]
        worst = _worst_of(sensed) if sensed else None
        if not worst or worst["slowdowns"] is None:
            journal.could_not_verify(f"NVML gives no slowdown reasons on {first.node}", [first.node])
        for remark in (Remark(f"had {load} at work during {name}"), *(judge(worst, first.limits) if worst else ())):
            cards[remark].append(first)
    problems = []
    for remark, targets in cards.items():
        summary = f"{targets[0].card if len(targets) == 1 else f'Each of {len(targets)} cards'} {remark.text}"
        if remark.cause:
            problems.append(problem_with(targets, remark.cause, summary, whole_cards=True))
        else:
            journal.note(f"{summary} (on {some(sorted({each.node for each in targets}), 4)}).")
    return problems


def _decay_problems(decay: dict[Target, float], most_decay: float) -> list[Problem]:
    """By the first burn alone: a second begins hot, and so shows no decay."""
    problems = []
    for targets in by_card(list(decay)):
        worst = max(decay[target] for target in targets)
        lost = f"{worst:.0%} of its" if len(targets) == 1 else f"up to {worst:.0%} of their"
        summary = f"{named(targets)} lost {lost} speed during the burn; {most_decay:.0%} is allowed"
        problems.append(problem_with(targets, "overheating", summary))
    return problems


def _link(generation: int | None, width: int | None) -> str:
    return f"Gen{generation or '?'} x{width or '?'}"
