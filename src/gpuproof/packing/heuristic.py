"""The heuristic planner: Usher's first plan, then seeded attempts to repack a few cards at a time for less."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress

from gpuproof.packing.cards import TINY, Card, Load, best_fit, card_of, cost_of, count_types, in_stock
from gpuproof.packing.options import SHARED, Infeasible, Need, Option
from gpuproof.packing.usher import first_plan

ATTEMPTS_FOR_EACH_NEED = 20
FEWEST_ATTEMPTS = 600


def plan_heuristically(needs: list[Need]) -> list[Card]:
    if any(need.least < need.amount for need in needs):
        with suppress(Infeasible):
            return _cheapest({need: need.amount for need in needs})
    return _top_up(_cheapest({need: need.least for need in needs}), needs)


def _cheapest(amounts: dict[Need, float]) -> list[Card]:
    attempts = max(ATTEMPTS_FOR_EACH_NEED * len(amounts), FEWEST_ATTEMPTS)
    return _repack(_repack(first_plan(amounts), attempts, _scattered_room), attempts // 2, _replicas)


def _repack(cards: list[Card], attempts: int, tie_break: Callable[[Card], float]) -> list[Card]:
    def rank(some: list[Card]) -> tuple[float, float]:
        return round(cost_of(some), 9), round(sum(map(tie_break, some)), 9)

    chance, used = random.Random(0), count_types(cards)
    for _ in range(attempts):
        picked = sorted(chance.sample(range(len(cards)), min(chance.randint(1, 4), len(cards))), reverse=True)
        old = [cards[index] for index in picked]
        amounts: dict[Need, float] = defaultdict(float)
        for option, amount in (load for card in old for load in card.loads):
            amounts[option.need] += amount
        new: list[Card] = []
        then_used, budget = used - count_types(old), cost_of(old) * (1 + TINY)
        if all(
            _spread(new, need, amounts[need], then_used, chance, budget) == 0
            for need in chance.sample(list(amounts), len(amounts))
        ) and rank(new) < rank(old):
            for index in picked:
                cards[index] = cards[-1]
                cards.pop()
            cards += new
            used = then_used
    return cards


def _scattered_room(card: Card) -> float:
    """Room that is gathered on few cards is better: the next attempt may free one."""
    return -card.gpu.price * ((1 - card.compute) ** 2 + (1 - card.memory) ** 2)


def _replicas(card: Card) -> float:
    return len(card.loads)


def _spread(
    cards: list[Card], need: Need, amount: float, used: Counter[str], chance: random.Random, budget: float
) -> float:
    """Place what fits, in replicas of any size, on these cards and new ones. Returns what is left."""
    fills_gaps = chance.random() < 0.5
    while amount > TINY * need.amount:
        if found := best_fit(cards, range(len(cards)), need.options, amount):
            cards[found[0]] = cards[found[0]].plus(found[1], amount)
            break
        spare = budget - cost_of(cards)
        fresh = [option for option in need.options if option.gpu.price <= spare and in_stock(option.gpu, used)]
        gap = _best_gap(cards, need) if fills_gaps or not fresh else None
        if gap:
            index, option = gap
        elif fresh:
            index, option = len(cards), min(fresh, key=lambda each: each.unit_price(amount) * chance.uniform(1, 2))
            cards.append(Card(option.gpu))
            used[option.gpu.label] += 1
        else:
            return amount
        carried = min(amount, cards[index].room(option))
        cards[index] = cards[index].plus(option, carried)
        amount -= carried
    return 0


def _best_gap(cards: list[Card], need: Need) -> tuple[int, Option] | None:
    gaps = (
        (card.room(option), index, option)
        for index, card in enumerate(cards)
        if not card.is_full
        for option in need.options
    )
    room, index, option = max(gaps, key=lambda gap: gap[0], default=(0.0, 0, need.options[0]))
    return (index, option) if room > 1e-4 * min(need.amount, option.capacity) else None


def _top_up(cards: list[Card], needs: list[Need]) -> list[Card]:
    """What a fixed fleet has left goes first to the workloads whose requests are cheapest."""
    chance, used = random.Random(0), count_types(cards)
    short = [need for need in needs if need.least < need.amount]
    for need in sorted(short, key=lambda need: min(option.unit_price(need.amount) for option in need.options)):
        wanted = need.amount - need.least
        for index, card in enumerate(cards):
            for place, (option, amount) in enumerate(card.loads):
                if option.need is need:
                    others = cards[index].compute - option.compute(amount) if option.place == SHARED else 0
                    more = max(min(wanted, (1 - others) * option.capacity - amount), 0)
                    loads = list(cards[index].loads)
                    loads[place] = Load(option, amount + more)
                    cards[index], wanted = card_of(card.gpu, loads), wanted - more
        _spread(cards, need, wanted, used, chance, float("inf"))
    return cards
