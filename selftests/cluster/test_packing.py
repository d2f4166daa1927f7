"""Profile, plan and trial, in turn, as an administrator runs them."""

import json
from collections import defaultdict

import pytest
import yaml

from selftests.harness import gpuproof, settings

CHECKS = "tests/perf/test_packing.py"


@pytest.fixture(scope="module")
def profiles(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiled")
    keys = settings(packing={"profile": ["wide-deep", "encoder"], "width": 16, "each_batch": "1ms"})
    with shared.healthy() as sandbox:
        sandbox.run(folder, CHECKS, *keys).expect("passed")
    return yaml.safe_load((folder / "profiles.yaml").read_text())["profiles"]


def make_plan(folder, profiles, *arguments, **demand):
    (folder / "profiles.yaml").write_text(yaml.safe_dump({"profiles": profiles}))
    (folder / "demand.yaml").write_text(yaml.safe_dump(demand))
    done = gpuproof("plan", "demand.yaml", "--profiles", "profiles.yaml", "--out", "plan", *arguments, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "plan/plan.json").read_text())


def try_plan(sandbox, folder, *more):
    keys = settings(packing={"plan": str(folder / "plan/plan.json"), "duration": "200ms"})
    return sandbox.run(folder / "run", CHECKS, *keys, *more)


def only(profiles, **keys):
    return [profile for profile in profiles if keys.items() <= profile.items()]


def fastest(profiles, **keys):
    return max(point["throughput"] for profile in only(profiles, **keys) for point in profile["points"])


def test_each_model_is_profiled_on_each_kind_of_device(profiles):
    assert len({(each["model"], each["gpu"], each["slice"]) for each in profiles}) == len(profiles) == 12
    assert all(each["source"].startswith("simulated in run") for each in profiles)
    assert {tuple(point["batch"] for point in each["points"]) for each in profiles} == {(2, 4, 8, 16, 32, 64, 128)}
    assert fastest(profiles, model="encoder", slice="3g.20gb") > 1.5 * fastest(
        profiles, model="encoder", slice="1g.5gb"
    )


def test_a_plan_for_the_sites_fleet_holds(healthy, profiles, tmp_path):
    """The T4 is the cheapest card, so the two small workloads share it."""
    workloads = [
        {"name": "search", "model": "encoder", "rate": fastest(profiles, model="encoder", slice="1g.5gb")},
        {"name": "ranker", "model": "wide-deep", "rate": 5000},
        {"name": "rare", "model": "wide-deep", "rate": 3},
    ]
    plan = make_plan(
        tmp_path,
        only(profiles, model="encoder", slice="1g.5gb") + only(profiles, model="wide-deep", gpu="Tesla-T4"),
        f"--site={healthy.site}",
        workloads=[each | {"latency": "100ms"} for each in workloads],
        classes=[{"name": "vision", "notebooks": 2, "memory": "18Gi"}],
    )
    outcome = try_plan(healthy, tmp_path).expect("passed")

    assert plan["cost"] == pytest.approx(2 / 7 + 1 + 2 * 3 / 7)
    sharers = defaultdict(list)
    for replica in outcome.records("trial")[0]["replicas"]:
        sharers[replica["device"]].append(replica["workload"])
    assert sorted(map(sorted, sharers.values())) == [["ranker", "rare"], ["search"], ["search"]]
    assert "6 tenants hold 5 devices" in outcome.output
    assert outcome.output.count("slowdown against running alone") == 3


def test_an_overstated_profile_fails_the_trial(healthy, profiles, tmp_path):
    (honest,) = only(profiles, model="encoder", slice="1g.5gb")
    overstated = honest | {"points": [each | {"throughput": 2 * each["throughput"]} for each in honest["points"]]}
    search = {"name": "search", "model": "encoder", "rate": 1.15 * fastest([honest]), "latency": "100ms"}
    make_plan(tmp_path, [overstated], f"--site={healthy.site}", workloads=[search])
    (problem,) = try_plan(healthy, tmp_path).expect("failed").collected("problems")

    assert (problem["cause"], problem["summary"].split()[0]) == ("goodput-short", "search")
    assert problem["subjects"][0].startswith("MIG-")


def test_a_model_that_we_cannot_run_leaves_the_plan_unverified(healthy, profiles, tmp_path):
    (ours,) = only(profiles, model="encoder", slice="1g.5gb")
    chat = {"name": "chat", "model": "llm", "rate": 5, "latency": "1s"}
    make_plan(tmp_path, [ours | {"model": "llm"}], f"--site={healthy.site}", workloads=[chat])

    assert "chat held devices but served nothing" in try_plan(healthy, tmp_path).expect("incomplete").output


CRAMPED = """
from gpuproof.workloads.bundle import Payload

def test_cramped(launch_plan, monkeypatch):
    trial = launch_plan()
    trial.assert_placed()
    cramp = "import torch; torch.bmm = lambda *_: exec('raise RuntimeError(words)', {'words': 'CUDA out of memory'})"
    command = ["python3", "-c", f"{cramp}; exec({Payload('serving').from_stdin('python3')[2]!r})"]
    monkeypatch.setattr(Payload, "from_stdin", lambda *_: command)
    trial.assert_goodput_as_predicted()
"""


def test_a_replica_that_runs_out_of_memory_fails_the_trial(healthy, profiles, tmp_path):
    """The sandbox's memory never runs out, so torch is made to say that it has."""
    search = {"name": "search", "model": "encoder", "rate": 5, "latency": "1s"}
    make_plan(tmp_path, only(profiles, slice="1g.5gb"), f"--site={healthy.site}", workloads=[search])
    (tmp_path / "test_cramped.py").write_text(CRAMPED)
    outcome = try_plan(healthy, tmp_path, tmp_path / "test_cramped.py", "-k", "test_cramped").expect("failed")
    (problem,) = outcome.collected("problems")

    assert (problem["cause"], "profile again" in problem["advice"]) == ("device-memory", True)
