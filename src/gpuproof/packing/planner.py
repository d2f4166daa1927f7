"""From a demand to a checked plan."""

import math
from collections import defaultdict

from gpuproof.core.outcome import InputError
from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.cards import Card, Load, card_of, cost_of, goodput_of
from gpuproof.packing.checker import violations
from gpuproof.packing.demand import Demand, device_name
from gpuproof.packing.exact import plan_exactly, size_of
from gpuproof.packing.heuristic import plan_heuristically
from gpuproof.packing.layouts import layouts
from gpuproof.packing.options import SHARED, Infeasible, Need, needs_of
from gpuproof.packing.plan import Plan, PlannedGpu, Prediction, Tenant

PLANNERS = ("auto", "heuristic", "exact")
MOST_CHOICES = {"auto": 3000, "exact": 100_000}  # for the exact planner


class BrokenPlan(Exception):
    """A planner made a plan that the checker refuses."""


def make_plan(demand: Demand, planner: str = "auto", seconds: float = 30) -> Plan:
    """The heuristic always runs: it bounds the exact planner's search, and stands in when that runs out of time."""
    needs = needs_of(demand)
    try:
        found, failure = {"heuristic": plan_heuristically(needs)}, None
    except Infeasible as error:
        found, failure = {}, error
    optimal, bound = False, None
    if planner != "heuristic":
        whole_demand = sum(each.rate for each in demand.workloads) * (1 - 1e-9)
        budget = min(
            (cost_of(cards) for cards in found.values() if goodput_of(cards) >= whole_demand), default=math.inf
        )
        if (size := size_of(needs, budget)) <= MOST_CHOICES[planner if found else "exact"]:
            solution = plan_exactly(needs, demand.goal, budget, seconds)
            optimal, bound = solution.optimal, solution.bound
            if solution.cards:
                found = {"exact": _trimmed(solution.cards)} | ({} if optimal else found)
        elif planner == "exact":
            raise InputError(
                f"the exact planner takes at most {MOST_CHOICES['exact']} choices, and this demand has {size}; "
                "use --planner heuristic"
            )
    if not found:
        raise failure or AssertionError
    best = min(found, key=lambda name: cost_of(found[name]) if demand.goal == "cost" else -goodput_of(found[name]))
    plan = as_plan(demand, found[best], best, optimal, bound)
    if broken := violations(demand, plan):
        raise BrokenPlan(f"the checker refused the {best} plan, which is a defect in gpuproof: {'; '.join(broken[:5])}")
    return plan


def _trimmed(cards: list[Card]) -> list[Card]:
    """Scales each workload's replicas down to its demand, and places no more notebooks than a class has."""
    offered: dict[Need, float] = defaultdict(float)
    for option, amount in (load for card in cards for load in card.loads):
        offered[option.need] += amount
    unplaced = {need: need.amount for need in offered}

    def trim(load: Load) -> Load:
        need = load.option.need
        if not need.is_class:
            return load._replace(amount=load.amount * min(need.amount / offered[need], 1))
        placed = min(load.amount, unplaced[need])
        unplaced[need] -= placed
        return load._replace(amount=placed)

    trimmed = (card_of(card.gpu, [load for load in map(trim, card.loads) if load.amount]) for card in cards)
    return [card for card in trimmed if card.loads]


def as_plan(demand: Demand, cards: list[Card], planner: str, optimal: bool, bound: float | None) -> Plan:
    served: dict[str, float] = defaultdict(float)
    sources = set()
    for option, amount in (load for card in cards for load in card.loads):
        served[option.need.name] += amount
        if profile := option.profile:
            sources.add(f"{profile.model} on {device_name(profile.gpu, profile.slice)}: {profile.source}")
    gpus = sorted(
        (_planned(card, demand.utilization) for card in cards),
        key=lambda gpu: (gpu.gpu, gpu.slice, gpu.share, [(each.slice or "", each.name) for each in gpu.tenants]),
    )
    return Plan.model_validate(
        {
            "goal": demand.goal,
            "planner": planner,
            "optimal": optimal,
            "bound": bound,
            "cost": cost_of(cards),
            "goodput": goodput_of(cards),
            "workloads": [Prediction(**each.model_dump(), goodput=served[each.name]) for each in demand.workloads],
            "classes": demand.classes,
            "gpus": gpus,
            "sources": sorted(sources),
        }
    )


def _planned(card: Card, utilization: float) -> PlannedGpu:
    gpu, loads = card.gpu, sorted(card.loads, key=lambda load: (load.option.place, load.option.need.name))
    is_cut = loads[0].option.place not in (WHOLE, SHARED)
    starts = layouts(gpu.name)[tuple(load.option.place for load in loads)] if is_cut else [None] * len(loads)
    tenants = []
    for (option, amount), start in zip(loads, starts, strict=True):
        tenant = Tenant(
            name=option.need.name, memory=option.memory, slice=option.place if is_cut else None, start=start
        )
        if option.profile:
            work = {"batch": option.batch, "rate": amount, "wait": option.wait, "width": option.profile.width}
            tenants.append(tenant.model_copy(update=work | {"compute": option.compute(amount) * utilization}))
        else:
            tenants += [tenant] * round(amount)
    return PlannedGpu(
        gpu=gpu.name, slice=gpu.slice, share=gpu.share, price=gpu.price, memory=gpu.bytes, tenants=tenants
    )
