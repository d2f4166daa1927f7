"""The two planners, and the checker that judges them."""

import ast
import itertools
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from benchmarks.packing import seeded_demand
from gpuproof.packing import checker, planner
from gpuproof.packing.checker import violations
from gpuproof.packing.demand import Demand
from gpuproof.packing.hardware import KNOWN
from gpuproof.packing.layouts import full_layouts, layouts
from gpuproof.packing.options import Infeasible, needs_of
from gpuproof.packing.plan import Plan
from gpuproof.packing.planner import BrokenPlan, make_plan
from gpuproof.packing.usher import groups

A100, T4 = "NVIDIA-A100-SXM4-80GB", "Tesla-T4"
# NVIDIA's MIG user guide: the width and allowed starts of each slice.
SLICES = {
    "1g.10gb": (1, range(7)),
    "1g.20gb": (2, (0, 2, 4, 6)),
    "2g.20gb": (2, (0, 2, 4)),
    "3g.40gb": (4, (0, 4)),
    "4g.40gb": (4, (0,)),
    "7g.80gb": (8, (0,)),
}
each_planner = pytest.mark.parametrize("name", ["heuristic", "exact"])


def profile(model, gpu=T4, throughput=1000, memory="1Gi", batch=8, **more):
    point = {"batch": batch, "throughput": throughput, "p99": batch / throughput, "memory": memory}
    return {"model": model, "gpu": gpu, "source": "invented", "points": [point], **more}


def workload(name, rate, latency=1, model=None):
    return {"name": name, "model": model or name, "rate": rate, "latency": latency}


def demand(**keys):
    return Demand.model_validate({"gpus": [{"name": T4, "price": 1, "share": 4}], "utilization": 0.8} | keys)


@st.composite
def demands(draw):
    goal = draw(st.sampled_from(["cost", "goodput"]))
    stocks = st.integers(1, 3) | (st.none() if goal == "cost" else st.nothing())
    gpus = [
        {"name": T4, "price": 1, "share": draw(st.integers(1, 4)), "stock": draw(stocks)},
        {"name": A100, "price": draw(st.floats(1, 6)), "mig": draw(st.booleans()), "stock": draw(stocks)},
    ]
    devices = [(T4, "whole", 1), (A100, "whole", 5), *((A100, name, 0.7 * int(name[0])) for name in SLICES)]
    workloads, profiles = [], []
    for name in "abcd"[: draw(st.integers(1, 4))]:
        each, mebibytes = draw(st.floats(1e-4, 2e-3)), draw(st.integers(200, 15000))
        for gpu, slice_name, speed in devices:
            times = {batch: 0.001 + batch * each / speed for batch in (2, 16, 128)}
            points = [
                {"batch": batch, "throughput": batch / took, "p99": took * 1.2, "memory": f"{mebibytes + 20 * batch}Mi"}
                for batch, took in times.items()
            ]
            profiles.append({"model": name, "gpu": gpu, "slice": slice_name, "source": "drawn", "points": points})
        rate = 10 ** draw(st.floats(-3, 0.6)) / each
        workloads.append(workload(name, rate, draw(st.sampled_from([0.006, 0.03, 0.1, 1]))))
    classes = [
        {"name": name, "notebooks": draw(st.integers(1, 9)), "memory": f"{draw(st.integers(1, 30))}Gi"}
        for name in "xy"[: draw(st.integers(0, 2))]
    ]
    return demand(goal=goal, gpus=gpus, workloads=workloads, profiles=profiles, classes=classes)


def assert_sound(asked, plan):
    """From the demand's own figures, without the checker."""
    models = {each.name: each.model for each in asked.workloads}
    points = {(p.model, p.gpu, p.slice, point.batch): point for p in asked.profiles for point in p.points}
    rates, seats = Counter(), Counter()
    for card in plan.gpus:
        slots = [slot for t in card.tenants if t.slice for slot in range(t.start, t.start + SLICES[t.slice][0])]
        assert len(slots) == len(set(slots))
        assert all(tenant.start in SLICES[tenant.slice][1] for tenant in card.tenants if card.is_cut)
        assert sum(int(tenant.slice[0]) for tenant in card.tenants if tenant.slice) <= 7
        for tenants in [[tenant] for tenant in card.tenants] if card.is_cut else [card.tenants]:
            cut = tenants[0].slice
            served = [(t, points[models[t.name], card.gpu, cut or "whole", t.batch]) for t in tenants if t.rate]
            memory = KNOWN[card.gpu].slices[cut].memory if cut else KNOWN[card.gpu].memory
            assert sum(tenant.rate / point.throughput for tenant, point in served) <= 0.80001
            assert sum(point.memory for _, point in served) <= 0.90001 * memory
            assert sum(tenant.memory for tenant in tenants) <= memory
        for tenant in card.tenants:
            rates[tenant.name] += tenant.rate or 0
            seats[tenant.name] += 1
    owed = 1 if asked.goal == "cost" else asked.least_share
    assert all(owed * 0.9999 <= rates[each.name] / each.rate <= 1.0001 for each in asked.workloads)
    assert all(seats[each.name] == each.notebooks for each in asked.classes)
    assert all(sum(card.gpu == gpu.name for card in plan.gpus) <= (gpu.stock or 1e9) for gpu in asked.gpus)


@settings(max_examples=60)
@given(demands())
def test_no_plan_exceeds_a_gpu_breaks_a_mig_rule_or_starves_a_workload(asked):
    plans = {}
    for name in ("heuristic", "exact"):
        try:
            plans[name] = make_plan(asked, name, seconds=1)
        except Infeasible:
            continue
        assert_sound(asked, plans[name])
        assert Plan.model_validate_json(plans[name].model_dump_json()).gpus[0].gpu == plans[name].gpus[0].gpu
    event(f"planned by {sorted(plans)}")
    if "heuristic" in plans:
        if asked.goal == "cost":
            assert plans["exact"].cost <= plans["heuristic"].cost + 1e-6
        else:
            assert plans["exact"].goodput >= plans["heuristic"].goodput * 0.9999


def test_layouts_are_those_that_nvidias_rules_allow():
    def fits(cut):
        choices = itertools.product(*(SLICES[name][1] for name in cut))
        covers = (
            [s for name, at in zip(cut, starts, strict=True) for s in range(at, at + SLICES[name][0])]
            for starts in choices
        )
        return any(len(slots) == len(set(slots)) for slots in covers)

    cuts = (cut for size in range(8) for cut in itertools.combinations_with_replacement(SLICES, size))
    small = (cut for cut in cuts if sum(int(n[0]) for n in cut) <= 7 and sum(SLICES[n][0] for n in cut) <= 8)

    assert set(layouts(A100)) == set(filter(fits, small))
    assert (len(layouts(A100)), len(full_layouts(A100))) == (78, 28)


@each_planner
def test_compute_heavy_and_memory_heavy_models_share_cards(name):
    asked = demand(
        workloads=[workload("c1", 600), workload("c2", 600), workload("m1", 100), workload("m2", 100)],
        profiles=[profile("c1"), profile("c2"), profile("m1", memory="11Gi"), profile("m2", memory="11Gi")],
    )
    plan = make_plan(asked, name)

    assert [sorted(tenant.name[0] for tenant in card.tenants) for card in plan.gpus] == [["c", "m"]] * 2


def test_groups_balance_compute_against_memory():
    names = ["c1", "c2", "c3", "c4", "m1", "m2", "m3", "m4"]
    asked = demand(
        workloads=[workload(name, 600 if "c" in name else 100) for name in names],
        profiles=[profile(name, memory="1Gi" if "c" in name else "11Gi") for name in names],
    )
    found = groups({need: need.amount for need in needs_of(asked)})

    assert ["".join(need.name[0] for need in group) for group in found] == ["cmcm"] * 2


@each_planner
def test_a_workload_is_split_where_that_saves_a_card(name):
    asked = demand(workloads=[workload(each, 520, model="m") for each in "abc"], profiles=[profile("m")])

    assert make_plan(asked, name).cost == 2


@each_planner
def test_the_latency_limit_decides_the_batch_size(name):
    both = profile("m") | {"points": profile("m")["points"] + profile("m", throughput=4000, batch=128)["points"]}
    plans = [make_plan(demand(workloads=[workload("m", 3000, limit)], profiles=[both]), name) for limit in (1, 0.05)]

    assert [(plan.cost, plan.gpus[0].tenants[0].batch) for plan in plans] == [(1, 128), (4, 8)]


@each_planner
def test_classes_are_cut_from_the_fewest_cards(name):
    classes = [{"name": "small", "notebooks": 11, "memory": "8Gi"}, {"name": "big", "notebooks": 1, "memory": "30Gi"}]
    plan = make_plan(demand(gpus=[{"name": A100, "price": 3, "mig": True}], classes=classes), name)

    assert (plan.cost, plan.optimal) == (6, name == "exact")


@each_planner
def test_a_fixed_fleet_favours_cheap_requests_but_starves_no_one(name):
    asked = demand(
        goal="goodput",
        gpus=[{"name": T4, "price": 1, "share": 2, "stock": 1}],
        workloads=[workload("cheap", 5000, 2), workload("dear", 160, 2)],
        profiles=[profile("cheap"), profile("dear", throughput=200)],
        least_share=0.1,
    )

    assert [each.goodput for each in make_plan(asked, name).workloads] == pytest.approx([720, 16], rel=1e-4)


def test_the_exact_planner_reports_its_bound_when_time_runs_out(monkeypatch):
    """Stopped by a count of nodes, which is the same on every machine."""
    import highspy

    run = highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda highs: (highs.setOptionValue("mip_max_nodes", 1), run(highs)))
    plan = make_plan(seeded_demand(1, 6), "exact", seconds=60)

    assert not plan.optimal
    assert 0 < plan.bound < plan.cost


def test_no_time_at_all_still_gives_a_plan():
    plan = make_plan(seeded_demand(1, 20), "exact", seconds=0)

    assert (plan.optimal, plan.planner) == (False, "heuristic")


def test_a_large_shared_demand_goes_to_the_heuristic_and_is_repeatable():
    first, second = (make_plan(seeded_demand(0, 50)) for _ in range(2))

    assert (first.planner, first.bound, first) == ("heuristic", None, second)


@each_planner
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"workloads": [workload("m", 10, 0.01)]}, "m hits its latency limit of 10ms: .* 16ms, at batch 8 on Tesla-T4"),
        ({"profiles": [profile("m", memory="14Gi")]}, "m hits the memory limit: .* 14 GiB .* of 13.5 usable"),
        ({"classes": [{"name": "c", "notebooks": 1, "memory": "16Gi"}]}, "c hits the memory limit: .* has 15 GiB"),
        ({"gpus": [{"name": T4, "price": 1, "stock": 2}]}, "m hits the stock limit.*Tesla-T4"),
    ],
)
def test_an_infeasible_demand_names_the_workload_and_the_limit(name, keys, words):
    with pytest.raises(Infeasible, match=words):
        make_plan(demand(**{"workloads": [workload("m", 2000)], "profiles": [profile("m")]} | keys), name)


@pytest.fixture(scope="module")
def sound():
    asked = demand(
        gpus=[{"name": T4, "price": 1, "share": 2, "stock": 1}, {"name": A100, "price": 3, "mig": True}],
        workloads=[workload("a", 400), workload("b", 300)],
        profiles=[profile("a", memory="6Gi"), profile("b", memory="6Gi")],
        classes=[{"name": "c", "notebooks": 2, "memory": "30Gi"}],
    )
    return asked, make_plan(asked)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda plan, cut, shared: shared[0].update(rate=600), "compute is exceeded"),
        (lambda plan, cut, shared: shared[0].update(wait=0), "compute is exceeded"),
        (lambda plan, cut, shared: shared[0].update(wait=0.99), "a breaks its latency limit"),
        (lambda plan, cut, shared: shared[0].update(rate=300), "a is starved"),
        (lambda plan, cut, shared: shared[0].update(batch=16), "no profile at batch 16"),
        (lambda plan, cut, shared: shared.append(shared[0]), "memory is exceeded"),
        (lambda plan, cut, shared: shared.append(shared[0]), "it has 3 tenants"),
        (lambda plan, cut, shared: shared.append(cut.pop() | {"slice": None}), "a class shares"),
        (lambda plan, cut, shared: cut[0].update(start=cut[1]["start"]), "overlap"),
        (lambda plan, cut, shared: cut[0].update(slice="3g.40gb", start=2), "cannot start at 2"),
        (lambda plan, cut, shared: cut[0].update(slice="4g.40gb", start=4), "cannot start at 4"),
        (lambda plan, cut, shared: cut[0].update(slice="1g.10gb", start=7), "cannot start at 7"),
        (lambda plan, cut, shared: [each.update(slice="4g.40gb") for each in cut], "slices exceed its compute"),
        (lambda plan, cut, shared: cut[0].update(slice="1g.20gb"), "notebooks exceed its memory"),
        (lambda plan, cut, shared: cut[0].update(slice="1g.5gb"), "does not offer"),
        (lambda plan, cut, shared: cut.pop(), "c has 1 of 2 notebooks"),
        (lambda plan, cut, shared: plan["gpus"].append(plan["gpus"][1]), "the stock is 1"),
        (lambda plan, cut, shared: plan["gpus"][1].update(gpu="NVIDIA-L4"), "the demand has no NVIDIA-L4"),
        (lambda plan, cut, shared: plan.update(cost=3), "it costs 4"),
        (lambda plan, cut, shared: plan.update(goodput=701), "total goodput is overstated"),
        (lambda plan, cut, shared: plan["workloads"][0].update(goodput=401), "goodput of a is overstated"),
    ],
)
def test_the_checker_refuses_each_kind_of_damage(sound, damage, words):
    asked, plan = sound
    data = plan.model_dump()
    damage(data, *(card["tenants"] for card in data["gpus"]))

    assert violations(asked, plan) == []
    assert words in "; ".join(violations(asked, Plan.model_validate(data)))


def test_a_planners_mistake_never_reaches_the_user(sound, monkeypatch):
    plan_heuristically = planner.plan_heuristically
    monkeypatch.setattr(planner, "plan_heuristically", lambda needs: plan_heuristically(needs) * 2)

    with pytest.raises(BrokenPlan, match="the stock is 1"):
        make_plan(sound[0], "heuristic")


def test_the_checker_imports_only_the_two_file_formats():
    nodes = ast.walk(ast.parse(Path(checker.__file__).read_text()))
    ours = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("gpuproof")}

    assert ours == {"gpuproof.packing.demand", "gpuproof.packing.plan"}
