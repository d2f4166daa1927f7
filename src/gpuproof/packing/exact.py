"""The exact planner: an integer program over MIG layouts and shared cards, solved by HiGHS."""

import itertools
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import highspy

from gpuproof.core.outcome import some
from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.cards import Card, Load, card_of
from gpuproof.packing.demand import Gpu
from gpuproof.packing.layouts import Layout, full_layouts
from gpuproof.packing.options import SHARED, Infeasible, Need, Option

Terms = dict[int, float]  # a coefficient for each variable
SLACK = 1e-7
TIDYING_NODES = 50
Status = highspy.HighsModelStatus


@dataclass
class Solution:
    """The solver's best cards, and how close to the optimum they are proven to be."""

    cards: list[Card] | None  # none if time ran out first
    optimal: bool
    bound: float | None


def shared_cards(needs: list[Need], budget: float) -> dict[Gpu, int]:
    """As many as the best plan could use: never more than if each workload had cards of its own."""
    counts: dict[Gpu, int] = defaultdict(int)
    for need in needs:
        fastest: dict[Gpu, float] = defaultdict(float)
        for option in (option for option in need.options if option.place == SHARED):
            fastest[option.gpu] = max(fastest[option.gpu], option.capacity)
        for gpu, capacity in fastest.items():
            counts[gpu] += math.ceil(need.amount / capacity)
    return {
        gpu: int(min(count, budget / gpu.price + SLACK, math.inf if gpu.stock is None else gpu.stock))
        for gpu, count in counts.items()
    }


def size_of(needs: list[Need], budget: float) -> int:
    """The number of choices, which is what makes a program slow."""
    cards = shared_cards(needs, budget)
    return sum(cards[option.gpu] if option.place == SHARED else 1 for need in needs for option in need.options)


def plan_exactly(needs: list[Need], goal: str, budget: float, seconds: float) -> Solution:
    """`budget` is the cost of a plan that is known to meet the whole demand."""
    program = _Program(time.monotonic() + seconds)
    program.build(needs, budget)
    total = sum(need.amount for need in needs if not need.is_class) or 1
    lost = {share: -need.amount / total for need, share in program.served.items() if not need.is_class}
    status = program.minimise(program.cost if goal == "cost" else lost)
    if status in (Status.kInfeasible, Status.kUnboundedOrInfeasible):
        raise Infeasible(program.shortage())
    bound = program.highs.getInfo().mip_dual_bound * (1 if goal == "cost" else -total)
    if status == Status.kOptimal:
        # Among the best plans, prefer a cheap one with few and small replicas.
        program.highs.setOptionValue("mip_max_nodes", TIDYING_NODES)
        for preference in [program.cost] * (goal != "cost") + [program.replica_penalty]:
            program.hold_objective()
            program.minimise(preference)
    cards = program.cards() if program.values else None
    return Solution(cards, status == Status.kOptimal, bound if math.isfinite(bound) else None)


class _Program:
    """The integer program: its variables, its constraints and its latest solution."""

    def __init__(self, deadline: float) -> None:
        self.highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        self.served: dict[Need, int] = {}
        self.values: list[float] = []
        self.cost: Terms = {}
        self.replica_penalty: Terms = {}
        self._deadline = deadline
        self._objective: Terms = {}
        self._carried: dict[Need, Terms] = defaultdict(dict)  # in shares of its demand
        self._opened: dict[Gpu, Terms] = defaultdict(dict)
        self._replicas: dict[Option, int] = {}
        self._layouts: list[tuple[Gpu, Layout, int]] = []
        self._shared: list[tuple[Gpu, dict[Option, tuple[int, int]]]] = []

    def build(self, needs: list[Need], budget: float) -> None:
        settings = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0, "mip_feasibility_tolerance": SLACK}
        for name, value in settings.items():
            self.highs.setOptionValue(name, value)
        options = defaultdict(list)
        for option in (option for need in needs for option in need.options):
            options[option.gpu, option.place == SHARED].append(option)
        counts = shared_cards(needs, budget)
        for (gpu, is_shared), alike in options.items():
            if is_shared:
                self._add_shared(gpu, alike, counts[gpu])
            else:
                self._add_exclusive(gpu, alike)
        for gpu, opened in self._opened.items():
            self._at_most(opened, math.inf if gpu.stock is None else gpu.stock)
        self.served = {need: self._variable(1, lowest=need.least / need.amount, whole=False) for need in needs}
        for need, share in self.served.items():
            self._at_most({share: 1} | {index: -part for index, part in self._carried[need].items()}, 0)

    def minimise(self, objective: Terms) -> Any:
        count = self.highs.getNumCol()
        self._objective = objective
        self.highs.changeColsCost(count, range(count), [objective.get(index, 0) for index in range(count)])
        self.highs.setOptionValue("time_limit", max(self._deadline - time.monotonic(), 0.01))
        if self.values:
            self.highs.setSolution(count, range(count), self.values)
        self.highs.run()
        if self.highs.getInfo().primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible:
            self.values = list(self.highs.getSolution().col_value)
        return self.highs.getModelStatus()

    def hold_objective(self) -> None:
        self._at_most(self._objective, sum(self.values[index] * each for index, each in self._objective.items()))

    def shortage(self) -> str:
        """Serves as much as the stock allows, to see who goes short."""
        for need, share in self.served.items():
            self.highs.changeColBounds(share, 0, need.least / need.amount)
        self._deadline = max(self._deadline, time.monotonic() + 2)
        self.minimise({share: -need.amount / need.least for need, share in self.served.items()})
        gets = {need: self.values[share] * need.amount if self.values else 0 for need, share in self.served.items()}
        short = sorted(gets, key=lambda need: gets[need] / need.least)
        worst, *others = [need for need in short if gets[need] < need.least * (1 - 10 * SLACK)] or short[:1]
        stock = {f"{option.gpu.stock} {option.gpu.label}" for option in worst.options}
        return (
            f"{worst.name} hits the stock limit of {some(sorted(stock))}: after the others, there is room for "
            f"{gets[worst]:,.6g} of its {worst.least:,.6g} {'notebooks' if worst.is_class else 'requests a second'}"
            + (f". Also short: {some(need.name for need in others)}" if others else "")
        )

    def cards(self) -> list[Card]:
        """Replicas that have a device to themselves are given at their full capacity."""
        waiting: dict[tuple[Gpu, str], list[Load]] = defaultdict(list)
        for option, index in self._replicas.items():
            waiting[option.gpu, option.place] += [Load(option, option.capacity)] * round(self.values[index])
        cards = [
            card_of(gpu, [waiting[gpu, place].pop() for place in layout if waiting[gpu, place]])
            for gpu, layout, index in self._layouts
            for _ in range(round(self.values[index]))
        ]
        for gpu, choices in self._shared:
            loads = (
                Load(option, self.values[share] * option.need.amount)
                for option, (chosen, share) in choices.items()
                if round(self.values[chosen]) and self.values[share] > SLACK
            )
            cards.append(card_of(gpu, loads))
        return [card for card in cards if card.loads]

    def _add_exclusive(self, gpu: Gpu, options: list[Option]) -> None:
        places: dict[str, Terms] = defaultdict(dict)
        for option in options:
            need = option.need
            index = self._replicas[option] = self._variable(math.ceil(need.amount / option.capacity))
            self._carried[need][index] = min(option.capacity / need.amount, 1)
            self.replica_penalty[index] = 1 + sum(option.footprint(option.capacity))
            places[option.place][index] = 1
        for layout in [(WHOLE,), *(full_layouts(gpu.name) if gpu.mig else [])]:
            index = self._open(gpu, math.inf)
            self._layouts.append((gpu, layout, index))
            for place in places.keys() & layout:
                places[place][index] = -layout.count(place)
        for terms in places.values():
            self._at_most(terms, 0)

    def _add_shared(self, gpu: Gpu, options: list[Option], count: int) -> None:
        opened = [self._open(gpu, 1) for _ in range(count)]
        for earlier, later in itertools.pairwise(opened):  # alike cards open in order
            self._at_most({later: 1, earlier: -1}, 0)
        for card in opened:
            choices, compute, memory, tenants = {}, {card: -1.0}, {card: -1.0}, {card: -float(gpu.share)}
            batches: dict[Need, Terms] = defaultdict(dict)
            for option in options:
                chosen, share, busy = self._variable(1), self._variable(1, whole=False), self._variable(1, whole=False)
                choices[option] = chosen, share
                self._at_most({share: 1, chosen: -min(option.capacity / option.need.amount, 1)}, 0)
                self._at_most({share: option.need.amount / option.capacity, busy: -1}, 0)
                self._at_most({chosen: option.least_compute, busy: -1}, 0)
                compute[busy], memory[chosen], tenants[chosen] = 1, option.memory_share, 1
                batches[option.need][chosen] = self._carried[option.need][share] = self.replica_penalty[chosen] = 1
            for terms in (compute, memory, tenants, *(each | {card: -1} for each in batches.values())):
                self._at_most(terms, 0)
            self._shared.append((gpu, choices))

    def _open(self, gpu: Gpu, most: float) -> int:
        index = self._variable(most)
        self.cost[index], self._opened[gpu][index] = gpu.price, 1
        return index

    def _variable(self, highest: float, lowest: float = 0, *, whole: bool = True) -> int:
        self.highs.addVar(lowest, highest)
        index: int = self.highs.getNumCol() - 1
        if whole:
            self.highs.changeColIntegrality(index, highspy.HighsVarType.kInteger)
        return index

    def _at_most(self, terms: Terms, limit: float) -> None:
        self.highs.addRow(-math.inf, limit, len(terms), list(terms), list(terms.values()))
