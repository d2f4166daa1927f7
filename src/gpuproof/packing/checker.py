"""Checks a plan against its demand. It works everything out anew, and uses none of the planners' code."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from gpuproof.packing.demand import Demand, Gpu, Point, Workload
from gpuproof.packing.plan import Plan, PlannedGpu, Tenant

ROUNDING = 1 + 1e-5


def violations(demand: Demand, plan: Plan) -> list[str]:
    return list(_Checker(demand).check(plan))


class _Checker:
    """Finds every way in which a plan breaks its demand's limits."""

    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._types = {(gpu.name, gpu.slice, gpu.share): gpu for gpu in demand.gpus}
        self._workloads = {workload.name: workload for workload in demand.workloads}
        self._classes = {course.name: course for course in demand.classes}
        self._points = {(*profile.key, point.batch): point for profile in demand.profiles for point in profile.points}

    def check(self, plan: Plan) -> Iterator[str]:
        counts = Counter((card.gpu, card.slice, card.share) for card in plan.gpus)
        tenants = [tenant for card in plan.gpus for tenant in card.tenants]
        unknown = {tenant.name for tenant in tenants} - self._workloads.keys() - self._classes.keys()
        if unknown := unknown | {key[0] for key in counts.keys() - self._types.keys()}:
            yield f"the demand has no {min(unknown)}"
            return
        for key, count in counts.items():
            if (stock := self._types[key].stock) is not None and count > stock:
                yield f"it uses {count} {key[0]}, and the stock is {stock}"
        if not math.isclose(plan.cost, cost := sum(self._types[key].price * count for key, count in counts.items())):
            yield f"it costs {cost:g}, not {plan.cost:g}"
        for number, card in enumerate(plan.gpus, 1):
            yield from (f"GPU {number}: {fault}" for fault in self._card(card))
        yield from self._service(plan, tenants)

    def _service(self, plan: Plan, tenants: list[Tenant]) -> Iterator[str]:
        placed, rates = Counter(tenant.name for tenant in tenants), defaultdict[str, float](float)
        for tenant in tenants:
            rates[tenant.name] += tenant.rate or 0
        for course in self._classes.values():
            if placed[course.name] != course.notebooks:
                yield f"{course.name} has {placed[course.name]} of {course.notebooks} notebooks"
        predicted = {each.name: each.goodput for each in plan.workloads}
        owed = 1 if self._demand.goal == "cost" else self._demand.least_share
        for name, workload in self._workloads.items():
            if rates[name] * ROUNDING < owed * workload.rate:
                yield f"{name} is starved: it gets {rates[name]:g} of {workload.rate:g} requests a second"
            if predicted.get(name, math.inf) > min(rates[name], workload.rate) * ROUNDING:
                yield f"the goodput of {name} is overstated"
        if plan.goodput > sum(predicted.values()) * ROUNDING:
            yield "the total goodput is overstated"

    def _card(self, card: PlannedGpu) -> Iterator[str]:
        gpu = self._types[card.gpu, card.slice, card.share]
        if not card.is_cut:
            if len(card.tenants) > gpu.share:
                yield f"it has {len(card.tenants)} tenants, and may have {gpu.share}"
            yield from self._device(gpu, gpu.slice, gpu.bytes, card.tenants)
        elif any(tenant.slice not in gpu.slices or tenant.start is None for tenant in card.tenants):
            yield "it has a MIG slice that the GPU does not offer"
        else:
            yield from _placement(gpu, card.tenants)
            for tenant in card.tenants:
                yield from self._device(gpu, str(tenant.slice), gpu.slices[str(tenant.slice)].memory, [tenant])

    def _device(self, gpu: Gpu, slice_name: str, memory: int, tenants: list[Tenant]) -> Iterator[str]:
        if notebooks := [self._classes[tenant.name] for tenant in tenants if tenant.name in self._classes]:
            if len({tenant.name for tenant in tenants}) > 1:
                yield "a class shares a device with others"
            if sum(course.memory for course in notebooks) > memory:
                yield "its notebooks exceed its memory"
            for course in {course.name: course for course in notebooks}.values():
                if course.slice not in (None, slice_name) or gpu.label not in (course.gpus or [gpu.label]):
                    yield f"{course.name} is on a device that it does not claim"
            return
        busy = held = 0.0
        for tenant in tenants:
            workload = self._workloads[tenant.name]
            point = self._points.get((workload.model, gpu.name.lower(), slice_name, tenant.batch or 0))
            if not point or not tenant.rate:
                yield f"{tenant.name} has no profile at batch {tenant.batch}"
                return
            if _is_late(workload, tenant, point, len(tenants)):
                yield f"{tenant.name} breaks its latency limit"
            gathered = min(point.batch, math.floor(tenant.rate * tenant.wait) + 1)
            busy += tenant.rate / gathered * point.batch / point.throughput
            held += point.memory
        if busy > self._demand.utilization * ROUNDING:
            yield f"its compute is exceeded: {busy:.1%} busy"
        if held > memory * self._demand.memory_utilization * ROUNDING:
            yield f"its memory is exceeded: {held / memory:.1%} full"


def _is_late(workload: Workload, tenant: Tenant, point: Point, tenants: int) -> bool:
    turn = tenants * max(point.p99, point.batch / point.throughput) + 0.002 * (tenants - 1)
    return tenant.wait + 2 * turn > workload.latency * ROUNDING


def _placement(gpu: Gpu, tenants: list[Tenant]) -> Iterator[str]:
    """The rules behind NVIDIA's table of starts, which the planners read."""
    slots = max(shape.width for shape in gpu.slices.values())
    engines = min(slots, 7)
    covered: Counter[int] = Counter()
    for tenant in tenants:
        name, start = str(tenant.slice), tenant.start or 0
        width, compute = gpu.slices[name].width, int(name.partition("g")[0])
        if start < 0 or start % width or start + width > slots or start + compute > engines:
            yield f"a {name} slice cannot start at {start}"
        covered.update(range(start, start + width))
    if max(covered.values()) > 1:
        yield "its MIG slices overlap"
    if sum(int(str(tenant.slice).partition("g")[0]) for tenant in tenants) > engines:
        yield "its MIG slices exceed its compute"
