"""The fleet as nodes, cards and slices, each with the worst that any workload found on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuproof.core.outcome import Problem
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import FleetRecord, Measurement, WorkloadRecord
from gpuproof.perf.judges import ANY_CPU
from gpuproof.report.results import Check, Results

# The shades darken towards the bound, and those that matter have a mark, so the map can be read without colour.
SHADES = {
    "far": ("", "7% or more above its bound"),
    "nearer": ("·", "less than 7% above its bound"),
    "close-to-the-limit": ("!", "close to the limit"),
    "maybe-too-slow": ("‼", "below its bound, but not confirmed"),
    "failed": ("✕", "failed"),
    "waived": ("W", "waived"),
    "unjudged": ("–", "speed not compared"),  # noqa: RUF001
    "not-measured": ("?", "not measured"),
}
FAR = 0.07  # a healthy device is about 11% above a bound that allows 10% less
SLICE, WHOLE, PAD, GAP, ROW, WIDTH = 15, 32, 3, 5, 31, 235  # pixels; two cards of seven slices fill a row


class Cell(NamedTuple):
    """One GPU or slice on the map."""

    device: str
    state: str
    card: str = ""
    margin: float | None = None  # of its worst figure

    @property
    def tooltip(self) -> str:
        margin = "" if self.margin is None else f", {self.margin:+.0%} against its bound"
        return f"{self.device}: {self.state}{margin}" if self.device else ""

    @property
    def shade(self) -> str:
        if self.state != "passed":
            return self.state.replace(" ", "-")
        return "unjudged" if self.margin is None else "far" if self.margin >= FAR else "nearer"


class PlacedCard(NamedTuple):
    """A card in its node's picture. Devices that were not measured stand alone, since their card is unknown."""

    x: int
    y: int
    cells: list[Cell]
    step: int

    @property
    def width(self) -> int:
        return len(self.cells) * self.step + (2 * PAD - 1 if self.cells[0].device else -1)


def margin_of(measured: Measurement) -> float | None:
    """How much faster it is than the strictest bound that can fail it."""
    speeds = least_speeds(measured)
    return measured.speed / max(speeds) - 1 if speeds else None


def least_speeds(measured: Measurement) -> list[float]:
    """Its bounds, as speeds. Its own past only warns, and a site's limit may be on the fast side."""
    bounds = [
        (each, measured.flipped(each.bound)) for each in measured.judgements if each.judge != "past" and each.bound > 0
    ]
    return [speed for each, speed in bounds if each.judge != "limit" or each.state == "slow" or speed <= measured.speed]


def cards_by_device(results: Results) -> dict[str, str]:
    """Also by the name of each pod that held one, since a problem may name only its pods."""
    measured = (each for record in results.records(WorkloadRecord) for each in record.devices)
    cards = {each.device: each.card for each in measured if each.card}
    pods = (pod for launch in results.records(LaunchRecord) for pod in launch.members if len(pod.devices) == 1)
    return cards | {pod.name: cards.get(pod.devices[0], pod.devices[0]) for pod in pods}


def legend(nodes: dict[str, list[Cell]]) -> dict[str, str]:
    """The meaning of each shade that is on the map."""
    used = {cell.shade for cells in nodes.values() for cell in cells}
    return {shade: meaning for shade, (_, meaning) in SHADES.items() if shade in used}


def causes_by_node(results: Results) -> dict[str, list[str]]:
    """A node can fail while each of its devices passes."""
    causes = defaultdict(set)
    for problem in (problem for check in results.checks for problem in check.problems):
        for node in problem.nodes:
            causes[node].add(problem.cause)
    return {node: sorted(causes[node]) for node in sorted(causes)}


def at_fault(check: Check) -> set[str]:
    """The cards and slices that its problems name, waived or not."""
    return _named([*check.problems, *(each.problem for each in check.waived)])


def fleet_map(results: Results) -> dict[str, list[Cell]]:
    records = results.records(WorkloadRecord)
    blamed = _named(problem for check in results.checks for problem in check.problems)
    waived = _named(each.problem for each in results.waived)
    crashed = {each.device for record in records for each in record.devices if each.failed}
    # A speed that was measured on the CPU says nothing about the pod's GPU.
    measured = [each for record in records for each in record.measurements if each.hardware != ANY_CPU]
    margins = defaultdict(list)
    for each in measured:
        if (margin := margin_of(each)) is not None:
            margins[each.device].append(margin)
    worst_first = {
        "failed": blamed | (crashed - waived),
        "waived": waived,
        "maybe too slow": {each.device for each in measured if each.judged("slow")},
        "close to the limit": {each.device for each in measured if each.judged("near its bound")},
    }
    cells: dict[str, dict[str, Cell]] = defaultdict(dict)
    for device in (device for record in records for device in record.devices):
        names = {device.device, device.card}
        state = next((state for state, named in worst_first.items() if names & named), "passed")
        least = min((margin for name in names for margin in margins[name]), default=None)
        cells[device.node][device.device] = Cell(device.device, state, device.card, least)
    offered: dict[str, int] = {}
    for fleet in results.records(FleetRecord):
        offered |= fleet.exclusive_by_node
    for record in records:
        offered |= Counter(record.exclusive_by_node) + Counter(record.shared_by_node)
    return {
        node: [*cells[node].values(), *[Cell("", "not measured")] * (offered.get(node, 0) - len(cells[node]))]
        for node in sorted(offered.keys() | cells.keys(), key=lambda node: (node.rstrip("0123456789"), len(node), node))
    }


def place_cards(cells: list[Cell]) -> list[PlacedCard]:
    cards = defaultdict(list)
    for index, cell in enumerate(cells):
        cards[cell.card or index].append(cell)
    placed, x, y = [], 0, 0
    for alike in cards.values():
        is_whole = alike[0].device and not alike[0].device.startswith("MIG-") and len(alike) == 1
        card = PlacedCard(x, y, alike, WHOLE if is_whole else SLICE)
        if x and x + card.width > WIDTH:
            card = card._replace(x=0, y=y + ROW)
        placed.append(card)
        x, y = card.x + card.width + (GAP if alike[0].device else 1), card.y
    return placed


def _named(problems: Iterable[Problem]) -> set[str]:
    """`devices` adds the card of a bad slice, whose other slices may be well."""
    return {
        name
        for problem in problems
        for name in (
            problem.subjects if set(problem.subjects) & set(problem.devices) else problem.devices or problem.subjects
        )
    }
