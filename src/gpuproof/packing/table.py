"""A plan as text for the terminal."""

import itertools
from collections import Counter, defaultdict

from gpuproof.core.tables import format_table
from gpuproof.packing.demand import device_name
from gpuproof.packing.plan import Plan, PlannedGpu

NUMBERS = ("Rate", "Goodput", "Replicas", "Batch", "Count", "Cost")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def headline(plan: Plan) -> str:
    wanted = sum(workload.rate for workload in plan.workloads)
    parts = [
        f"Cost {number(plan.cost)} for {len(plan.gpus)} devices",
        f"goodput {number(plan.goodput)} of {number(wanted)} requests a second" if plan.workloads else "",
        f"{sum(course.notebooks for course in plan.classes)} notebooks" if plan.classes else "",
    ]
    return "; ".join(filter(None, parts))


def alike_gpus(plan: Plan) -> list[tuple[PlannedGpu, int]]:
    return [(gpu, len(list(run))) for gpu, run in itertools.groupby(plan.gpus)]


def as_table(plan: Plan) -> str:
    replicas: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for gpu in plan.gpus:
        for tenant in gpu.tenants:
            device = device_name(gpu.gpu, tenant.slice or gpu.slice)
            device += ", shared" * (len(gpu.tenants) > 1 and not gpu.is_cut)
            replicas[tenant.name][str(tenant.batch or ""), device] += 1
    figures = {each.name: [number(each.rate), number(each.goodput)] for each in plan.workloads}
    figures |= {each.name: ["", ""] for each in plan.classes}
    tenants = []
    for name, known in figures.items():
        for index, ((batch, device), count) in enumerate(replicas[name].items()):
            tenants.append([*(["", "", ""] if index else [name, *known]), str(count), batch, device])
    gpus = [
        [device_name(gpu.gpu, gpu.slice), str(count), number(gpu.price * count), _contents(gpu)]
        for gpu, count in alike_gpus(plan)
    ]
    sources = "\n".join(["Profiles", *(f"  {source}" for source in plan.sources)]) if plan.sources else ""
    tables = [
        format_table(("Name", "Rate", "Goodput", "Replicas", "Batch", "Device"), tenants, right_aligned=NUMBERS),
        format_table(("Device", "Count", "Cost", "Each holds"), gpus, right_aligned=NUMBERS),
    ]
    return "\n\n".join(filter(None, [*tables, sources, f"{headline(plan)}.\n{_quality(plan)}"]))


def _quality(plan: Plan) -> str:
    if plan.optimal:
        return f"Proven the best {plan.goal} for these profiles, by the exact planner."
    if plan.bound is None:
        return f"The {plan.planner} planner made this plan. A better one may exist."
    limit = "costs less than" if plan.goal == "cost" else "has a goodput above"
    return (
        f"The {plan.planner} planner made this plan. Time ran out before it was proven the best, "
        f"but no plan {limit} {number(plan.bound)}."
    )


def _contents(gpu: PlannedGpu) -> str:
    def label(name: str, slice_name: str | None, compute: float) -> str:
        return " ".join(filter(None, [slice_name, name, f"({compute:.0%} busy)" if compute else ""]))

    counts = Counter(label(tenant.name, tenant.slice, tenant.compute) for tenant in gpu.tenants)
    return ", ".join(f"{count} x {text}" if count > 1 else text for text, count in counts.items())
