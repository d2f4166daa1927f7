"""A GPU as the planners fill it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.demand import Gpu
from gpuproof.packing.layouts import layouts
from gpuproof.packing.options import SHARED, Option

TINY = 1e-9


class Load(NamedTuple):
    """The requests a second, or the notebooks, that one option carries on a card."""

    option: Option
    amount: float


class Card(NamedTuple):
    """A GPU and what is placed on it. It is immutable, so a tentative placement needs no undoing."""

    gpu: Gpu
    loads: tuple[Load, ...] = ()
    compute: float = 0.0
    memory: float = 0.0
    is_full: bool = False

    def room(self, option: Option) -> float:
        """How much a new replica could carry here."""
        if option.gpu is not self.gpu or self.is_full:
            return 0.0
        if not self.loads:
            return option.capacity
        if option.place == WHOLE or (option.place == SHARED) != (self.loads[0].option.place == SHARED):
            return 0.0
        if option.place != SHARED:
            cut = tuple(sorted([option.place, *(load.option.place for load in self.loads)]))
            return option.capacity if cut in layouts(self.gpu.name) else 0.0
        if self.memory + option.memory_share > 1 or self.compute + option.least_compute > 1:
            return 0.0
        if any(load.option.need is option.need for load in self.loads):
            return 0.0
        return (1 - self.compute) * option.capacity

    def plus(self, option: Option, amount: float) -> "Card":
        compute, memory = taken(option, amount)
        loads, compute, memory = (*self.loads, Load(option, amount)), self.compute + compute, self.memory + memory
        is_full = max(compute, memory) > 1 - TINY or (option.place == SHARED and len(loads) == self.gpu.share)
        return Card(self.gpu, loads, compute, memory, is_full)


def taken(option: Option, amount: float) -> tuple[float, float]:
    return (option.compute(amount), option.memory_share) if option.place == SHARED else option.footprint(amount)


def card_of(gpu: Gpu, loads: Iterable[Load]) -> Card:
    card = Card(gpu)
    for load in loads:
        card = card.plus(*load)
    return card


def best_fit(
    cards: list[Card], among: Iterable[int], options: list[Option], amount: float
) -> tuple[int, Option] | None:
    """The card and option that carry the whole amount and leave the least compute and memory over."""
    best, least_left = None, 3.0
    for index in among:
        card = cards[index]
        if card.is_full:
            continue
        fitting = [each for each in options if each.gpu is card.gpu and card.room(each) >= amount * (1 - TINY)]
        if fitting:
            option = min(fitting, key=lambda each: sum(taken(each, amount)))
            left = 2 - card.compute - card.memory - sum(taken(option, amount))
            if left < least_left:
                best, least_left = (index, option), left
    return best


def in_stock(gpu: Gpu, used: Counter[str]) -> bool:
    return gpu.stock is None or used[gpu.label] < gpu.stock


def count_types(cards: Iterable[Card]) -> Counter[str]:
    return Counter(card.gpu.label for card in cards)


def cost_of(cards: Iterable[Card]) -> float:
    return sum(card.gpu.price for card in cards)


def goodput_of(cards: Iterable[Card]) -> float:
    return sum(load.amount for card in cards for load in card.loads if not load.option.need.is_class)
