"""The heuristic's first plan, inspired by Usher (OSDI 2024): group, choose batch sizes and replicas, fit best."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuproof.packing.cards import TINY, Card, best_fit, in_stock
from gpuproof.packing.options import Infeasible, Need, Option

BEAM = 3  # partial placements kept after each member of a group
OPEN_CARDS = 8  # other groups' cards that stay on offer
EXTRA_REPLICAS = 2
VALUE_OF_ROOM = 0.5  # of its price, since later workloads may not be able to use it


class PartialPlan(NamedTuple):
    """The open cards after some workloads have been placed."""

    cards: list[Card]
    ours: frozenset[int]  # the cards that hold some of the group
    used: Counter[str]

    @property
    def score(self) -> float:
        rooms = (0 if card.is_full else 1 - max(card.compute, card.memory) for card in self.cards)
        return sum(card.gpu.price * (1 - VALUE_OF_ROOM * room) for card, room in zip(self.cards, rooms, strict=True))


def first_plan(amounts: dict[Need, float]) -> list[Card]:
    closed: list[Card] = []
    partial = PartialPlan([], frozenset(), Counter())
    for group in groups(amounts):
        beam = [partial._replace(ours=frozenset())]
        for need in group:
            candidates = [after for before in beam for after in _placements(before, need, amounts[need])]
            if not candidates:
                types = ", ".join(sorted({option.gpu.label for option in need.options}))
                raise Infeasible(
                    f"{need.name} hits the stock limit: the heuristic found no room for it on {types}. "
                    "A plan may still exist; try --planner exact with a longer --time-limit"
                )
            beam = sorted(
                {round(each.score, 9): each for each in candidates[::-1]}.values(), key=lambda each: each.score
            )
            del beam[BEAM:]
        # Closing all but the roomiest keeps the work for each group constant.
        by_room = sorted(beam[0].cards, key=lambda card: (card.is_full, max(card.compute, card.memory)))
        closed += by_room[OPEN_CARDS:]
        partial = beam[0]._replace(cards=by_room[:OPEN_CARDS])
    return closed + partial.cards


def groups(amounts: dict[Need, float]) -> list[list[Need]]:
    """Two rounds of pairing the most compute-heavy with the most memory-heavy give groups of up to four."""
    sizes = {need: _size(need, amount) for need, amount in amounts.items()}

    def compute_over_memory(group: list[Need]) -> float:
        return sum(sizes[need][0] - sizes[need][1] for need in group)

    def interleaved(group: list[Need]) -> list[Need]:
        by_size = sorted(group, key=lambda need: -sum(sizes[need]))
        sides = ([need for need in by_size if (compute_over_memory([need]) > 0) == side] for side in (True, False))
        return [need for pair in itertools.zip_longest(*sides) for need in pair if need]

    def urgency(group: list[Need]) -> tuple[int, float]:
        """Those with the fewest types to choose from come first, while there is stock."""
        types = min(len({option.gpu.label for option in need.options}) for need in group)
        return types, -sum(sum(sizes[need]) for need in group)

    merged = [[need] for need in amounts if not need.is_class]
    for _ in range(2):
        merged.sort(key=compute_over_memory)
        half = len(merged) // 2
        merged = [merged[index] + merged[-1 - index] for index in range(half)] + merged[half : len(merged) - half]
    return sorted([*map(interleaved, merged), *([need] for need in amounts if need.is_class)], key=urgency)


def _size(need: Need, amount: float) -> tuple[float, float]:
    option = min(need.options, key=lambda option: option.unit_price(amount))
    return option.footprint(min(amount, option.capacity))


def _placements(before: PartialPlan, need: Need, amount: float) -> Iterator[PartialPlan]:
    before, amount = _place_the_bulk(before, need, amount)
    if amount <= TINY * need.amount:
        yield before
        return
    by_batch: dict[int | None, list[Option]] = defaultdict(list)
    for option in need.options:
        by_batch[option.batch].append(option)
    for options in by_batch.values():
        fewest = {math.ceil(amount / option.capacity - TINY) or 1 for option in options}
        counts = {count + extra for count in fewest for extra in range(EXTRA_REPLICAS + 1)}
        for count in sorted(counts)[: 2 * (EXTRA_REPLICAS + 1)]:
            if (not need.is_class or amount % count == 0) and (after := _replicate(before, options, amount, count)):
                yield after
    # Even replicas can fail where the stock is a few devices of each kind.
    uneven, left = _place_the_bulk(before, need, amount, to_the_end=True)
    if left <= TINY * need.amount:
        yield uneven


def _place_the_bulk(
    before: PartialPlan, need: Need, amount: float, *, to_the_end: bool = False
) -> tuple[PartialPlan, float]:
    """Full replicas of the best value, until so little is left that a search is cheap. Returns what is left."""
    cards, ours, used = list(before.cards), set(before.ours), before.used.copy()
    for option in sorted(need.options, key=lambda option: option.unit_price(amount)):
        reserve = TINY * need.amount if to_the_end else 3 * option.capacity
        index = 0
        while amount > reserve:
            if index == len(cards):
                if not in_stock(option.gpu, used):
                    break
                used[option.gpu.label] += 1
                cards.append(Card(option.gpu))
            carried = min(amount, cards[index].room(option))
            if carried > TINY * need.amount:
                cards[index] = cards[index].plus(option, carried)
                ours.add(index)
                amount -= carried
            else:
                index += 1
        if amount <= reserve:
            break
    return PartialPlan(cards, frozenset(ours), used), amount


def _replicate(before: PartialPlan, options: list[Option], amount: float, count: int) -> PartialPlan | None:
    """Each replica goes to the group's cards, else to others', else to the cheapest new card that is fast enough."""
    cards, ours, used = list(before.cards), set(before.ours), before.used
    each = amount / count
    fast_enough = [option for option in options if option.capacity >= each * (1 - TINY)]
    for _ in range(count):
        others = (index for index in range(len(cards)) if index not in ours)
        if found := best_fit(cards, sorted(ours), fast_enough, each) or best_fit(cards, others, fast_enough, each):
            index, option = found
        elif stocked := [option for option in fast_enough if in_stock(option.gpu, used)]:
            index, option = len(cards), min(stocked, key=lambda option: (option.gpu.price, sum(option.footprint(each))))
            cards.append(Card(option.gpu))
            used = used + Counter([option.gpu.label])
        else:
            return None
        cards[index] = cards[index].plus(option, each)
        ours.add(index)
    return PartialPlan(cards, frozenset(ours), used)
