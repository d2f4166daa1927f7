"""Which figures of different runs may be compared with each other."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuproof.core.records.measuring import Measurement
from gpuproof.fleet.cards import compute_units_of_card, compute_units_of_slice
from gpuproof.perf.judges import ANY_CPU


class SeriesKey(NamedTuple):
    """One figure of one card or node, measured in one way. A slice's figures go by its card, whatever its UUID."""

    subject: str  # a card's UUID, or the name of a node that was measured as a whole
    workload: str
    figure: str
    hardware: str
    sizing: str
    unit: str
    lower_is_better: bool
    slices_at_work: int  # a slice that works alone has the card's power to itself; 0 for what is no slice
    beside_tenants: bool  # others' slices may have drawn on that power, so the figure says little about the card

    @property
    def kind(self) -> tuple[object, ...]:
        """What is left without the subject."""
        return self[1:]

    def value(self, speed: float) -> float:
        """In the figure's own unit."""
        return 1 / speed if self.lower_is_better else speed


def keyed(measurements: list[Measurement]) -> Iterator[tuple[SeriesKey, Measurement]]:
    """`measurements` are one workload's. What ran on the CPU says nothing about a card, and is left out."""
    ours = _wholly_measured(measurements)
    for each in measurements:
        if each.hardware != ANY_CPU and each.value > 0:
            at_work = each.neighbours.get("ours_on_the_card", 0) + 1 if _is_slice(each) else 0
            crowded = bool(at_work and each.neighbours.get("others_on_the_node")) and each.card not in ours
            subject = each.node if each.device == each.node else each.card or each.device
            how = each.workload, each.figure, each.hardware, each.sizing, each.unit, each.lower_is_better
            yield SeriesKey(subject, *how, at_work, crowded), each


def _is_slice(measured: Measurement) -> bool:
    return measured.device != measured.node and measured.card not in ("", measured.device)


def _wholly_measured(measurements: list[Measurement]) -> set[str]:
    """The cards on which the measured slices leave no room for anyone else's."""
    on_card: dict[str, dict[str, str]] = defaultdict(dict)
    for each in measurements:
        if each.neighbours.get("others_on_the_node") and _is_slice(each):
            on_card[each.card][each.device] = each.hardware
    return {card for card, slices in on_card.items() if _fill_their_card(list(slices.values()))}


def _fill_their_card(hardware: list[str]) -> bool:
    units = sum(compute_units_of_slice(each.partition(" MIG ")[2].partition(" ")[0]) for each in hardware)
    return units >= compute_units_of_card(hardware[0].partition(" MIG ")[0])
