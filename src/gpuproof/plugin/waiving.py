"""Holds a check's problems against the site's waivers, so that a waiver hides a known fault and nothing else."""

import datetime
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.report.results import ListedWaiver, Locations, Results, WaivedProblem
from gpuproof.site import Site

# A finished measurement can find these, and yet each leaves a link, some memory or a count of GPUs unchecked.
LEAVE_A_GAP = ("link-broken", "network-broken", "memory-held", "unlisted-node")


class Place(NamedTuple):
    """A node, or a device on it, that a problem is about."""

    node: str | None
    device: str | None = None
    card: str | None = None


def list_waivers(site: Site, today: datetime.date) -> list[ListedWaiver]:
    return [
        ListedWaiver(**waiver.model_dump(), state="expired" if waiver.until < today else "unused")
        for waiver in site.waivers
    ]


def mark_used_waivers(results: Results) -> None:
    """One that covers only a part of a problem is used too: removing it would not help."""
    for check in results.checks:
        locations = Locations(check.records)
        applied = [waiver for each in check.waived for waiver in each.waivers]
        for waiver in results.scope.waivers_that_are("unused"):
            is_applied = waiver.model_copy(update={"state": "used"}) in applied
            if is_applied or any(_covered(waiver, problem, locations) for problem in check.problems):
                waiver.state = "used"


class Waiving:
    """Sorts one check's problems into those that fail it and those that are waived. Each is decided once."""

    def __init__(self, waivers: list[ListedWaiver]) -> None:
        self._waivers = waivers
        self.waived: list[WaivedProblem] = []
        self._failing: list[tuple[Problem, Problem]] = []  # as it was found, and as it is shown
        self._measured: list[Problem] = []

    def excuse(self, journal: Journal, problems: list[Problem]) -> bool:
        """Answers `fail_unless_waived`. What is in the journal already came from elsewhere, such as a crash."""
        self._measured += [each for each in problems if each not in journal.problems and each.cause not in LEAVE_A_GAP]
        locations = Locations(journal.records)
        if not all(self._covering(problem, locations) for problem in problems):
            return False
        journal.fail(problems)
        return True

    def sort(self, journal: Journal, problems: Iterable[Problem]) -> list[Problem]:
        """Return those that fail the check. A waived one that may have cut the check short leaves a gap."""
        locations = Locations(journal.records)
        for problem in problems:
            if problem in (*(found for found, _ in self._failing), *(each.problem for each in self.waived)):
                continue
            if waivers := self._covering(problem, locations):
                used = [waiver.model_copy(update={"state": "used"}) for waiver in waivers]
                self.waived.append(WaivedProblem(problem=problem, waivers=used))
            else:
                self._failing.append((problem, self._explained(problem, locations)))
        for problem in (each.problem for each in self.waived if each.problem not in self._measured):
            where = some(problem.nodes or problem.devices)
            reason = f"{problem.cause} on {where} is waived, but kept a part of this check from being measured"
            journal.could_not_verify(reason, nodes=problem.nodes)
        return [shown for _, shown in self._failing]

    def _covering(self, problem: Problem, locations: Locations) -> list[ListedWaiver]:
        """The waivers in force that together cover every node and device of the problem; none if one is left."""
        covered = [(each, _covered(each, problem, locations)) for each in self._waivers if each.state != "expired"]
        is_whole = _places(problem, locations) <= {place for _, places in covered for place in places}
        return [waiver for waiver, places in covered if places] if is_whole else []

    def _explained(self, problem: Problem, locations: Locations) -> Problem:
        """Says why a waiver that seems to fit did not work."""
        fitting = [waiver for waiver in self._waivers if _covered(waiver, problem, locations)]
        in_force = [waiver for waiver in fitting if waiver.state != "expired"]
        covered = {place for waiver in in_force for place in _covered(waiver, problem, locations)}
        remarks = [
            f"the one for {waiver.device or waiver.node} expired after {waiver.until}"
            for waiver in fitting
            if waiver.state == "expired"
        ]
        if in_force:
            left = sorted({str(place.node or place.device) for place in _places(problem, locations) - covered})
            remarks.append(f"only a part is waived; not all of it on {some(left)}")
        return replace(problem, details=problem.details | {"waiver": "; ".join(remarks)}) if remarks else problem


def _places(problem: Problem, locations: Locations) -> set[Place]:
    """Each device that needs a waiver, and each node that has none of them. A card stands for its listed slices."""
    named_cards = [device for device in problem.devices if not device.startswith("MIG-")]
    only_card = named_cards[0] if len(named_cards) == 1 else None
    only_node = problem.nodes[0] if len(problem.nodes) == 1 else None
    places: set[Place] = set()
    for device in problem.devices:
        node = locations.node(device)
        places.add(Place(node or only_node, device, locations.card(device) if node else only_card or device))
    with_slices = {place.card for place in places if place.card != place.device}
    places = {place for place in places if place.device not in with_slices}
    # A device that could be on any of several nodes is covered only where all of them are.
    is_located, nodes = all(place.node for place in places), {place.node for place in places}
    if problem.nodes and not is_located:
        return {Place(node) for node in problem.nodes}
    return places | {Place(node) for node in problem.nodes if node not in nodes}


def _covered(waiver: ListedWaiver, problem: Problem, locations: Locations) -> set[Place]:
    if waiver.cause != problem.cause:
        return set()
    return {
        place
        for place in _places(problem, locations)
        if waiver.node in (None, place.node) and waiver.device in (None, place.device, place.card)
    }
