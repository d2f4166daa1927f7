"""What the inference payloads printed on a real H200, read and judged as a run would."""

import json

import pytest

from gpuproof.packing.demand import Demand
from gpuproof.packing.plan import Prediction
from gpuproof.packing.planner import make_plan
from gpuproof.packing.profiling import points_of
from gpuproof.packing.trial import Replica, shortfall
from gpuproof.site.packing import Packing
from selftests.harness import ROOT

RUNS = [json.loads(line) for line in (ROOT / "selftests/data/h200/inference.jsonl").read_text().splitlines()]


def test_real_profiles_can_be_planned_with():
    profiles = [
        {"model": run["parameters"]["model"], "gpu": run["result"]["computed_on"]["name"], "source": "an H200"}
        | {"points": points_of(run["result"])}
        for run in RUNS
        if run["label"] == "profile"
    ]
    workloads = [
        {"name": "ranker", "model": "wide-deep", "rate": 60000, "latency": "25ms"},
        {"name": "bulk", "model": "encoder", "rate": 3400, "latency": "1s"},
    ]
    gpus = [{"name": "NVIDIA-H200", "price": 1, "share": 4}]
    (card,) = make_plan(Demand(gpus=gpus, workloads=workloads, profiles=profiles)).gpus

    assert [(tenant.batch, tenant.memory >> 20) for tenant in card.tenants] == [(128, 1465), (128, 741)]


@pytest.mark.parametrize("run", [run for run in RUNS if run["label"] != "profile"], ids=lambda run: run["label"])
def test_only_the_overloaded_replica_falls_short(run):
    asked, result = run["parameters"], run["result"]
    workload = Prediction(name="w", model="m", rate=asked["rate"], latency=asked["latency"], goodput=asked["rate"])
    replica = Replica("w", "H200", "n", "GPU-1", asked["batch"], asked["rate"], result["goodput"], result["p99"], 1)

    assert len(shortfall(workload, [replica], Packing().tolerance)) == (run["label"] == "overloaded")
