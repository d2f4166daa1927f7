"""The planners' targets, on seeded demands."""

import math
import random
import statistics
import time

from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.cards import cost_of
from gpuproof.packing.demand import Demand
from gpuproof.packing.options import needs_of
from gpuproof.packing.planner import make_plan
from gpuproof.packing.usher import first_plan

# Invented figures: price and relative speed.
GPUS = {"Tesla-T4": (1.0, 1.0), "NVIDIA-L40S": (2.9, 3.2), "NVIDIA-A100-SXM4-80GB": (4.3, 4.4)}
INSTANCES, ROUNDS = 100, 3


def seeded_demand(seed, size):
    """Each workload has a model of its own, and takes from a tenth of the smallest GPU to two of them."""
    chance = random.Random(seed)
    workloads, profiles = [], []
    for number in range(size):
        name = f"model-{number}"
        fixed, each = chance.uniform(0.001, 0.004), 10 ** chance.uniform(-4, -2.7)
        weights, activations = chance.uniform(500, 11000), chance.uniform(2, 60)
        for gpu, (_, speed) in GPUS.items():
            slope = each / speed / chance.uniform(0.8, 1.25)
            points = [
                {
                    "batch": batch,
                    "throughput": batch / (fixed + slope * batch),
                    "p99": 1.1 * (fixed + slope * batch),
                    "memory": f"{weights + activations * batch:.0f}Mi",
                }
                for batch in (2, 4, 8, 16, 32, 64, 128)
            ]
            profiles.append({"model": name, "gpu": gpu, "source": "seeded", "points": points})
        rate = 10 ** chance.uniform(-1, 0.3) * 16 / (fixed + 16 * each)
        workloads.append({"name": name, "model": name, "rate": rate, "latency": chance.choice([0.1, 0.2, 0.5])})
    gpus = [{"name": gpu, "price": price, "share": 4} for gpu, (price, _) in GPUS.items()]
    return Demand.model_validate({"gpus": gpus, "workloads": workloads, "profiles": profiles})


def one_gpu_for_each_replica(needs):
    return sum(
        min(math.ceil(need.amount / each.capacity) * each.gpu.price for each in need.options if each.place == WHOLE)
        for need in needs
    )


def optimality():
    gaps = {"the heuristic": [], "its first plan, before repacking": [], "one GPU for each replica": []}
    unproven = 0
    for seed in range(INSTANCES):
        demand = seeded_demand(seed, 4 + seed % 5)
        needs, best = needs_of(demand), make_plan(demand, "exact", seconds=120)
        unproven += not best.optimal
        first = first_plan({need: need.amount for need in needs})
        costs = make_plan(demand, "heuristic").cost, cost_of(first), one_gpu_for_each_replica(needs)
        for found, cost in zip(gaps.values(), costs, strict=True):
            found.append(100 * (cost / best.bound - 1))
    for name, found in gaps.items():
        print(f"{name}: {statistics.mean(found):.1f}% above the optimum on average, {max(found):.1f}% at worst")
    yield "demands whose optimum was not proven", unproven, 0
    yield "the heuristic's mean cost above the optimum, %", statistics.mean(gaps["the heuristic"]), 5


def scaling():
    seconds = {100: [], 1000: []}
    for seed in range(ROUNDS):
        for size, times in seconds.items():
            demand, began = seeded_demand(seed, size), time.process_time()
            make_plan(demand, "heuristic")
            times.append(time.process_time() - began)
    few, many = map(statistics.median, seconds.values())
    print(f"100 workloads: {few:.2f}s of CPU; 1,000: {many:.1f}s")
    yield "the heuristic's time, 1,000 workloads / 100", many / few, 15
