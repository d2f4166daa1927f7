"""What release c3e4cab wrote is still read, and means the same."""

import json
import shutil
from datetime import UTC, datetime

import pytest
import yaml

from gpuproof.audit.data import Finding
from gpuproof.audit.review import Review, Section
from gpuproof.audit.warnings import WarningLog
from gpuproof.packing.demand import load_demand
from gpuproof.packing.plan import load_plan
from gpuproof.perf.baselines import load_baselines
from gpuproof.report.audit import as_json
from gpuproof.report.results import load_results
from gpuproof.site import load_site
from selftests.harness import ROOT, gpuproof

A100, H100 = "NVIDIA-A100-SXM4-40GB", "NVIDIA-H100-80GB-HBM3"


@pytest.fixture
def released(tmp_path):
    """A copy, since commands write beside what they read."""
    folder = shutil.copytree(ROOT / "selftests/data/release-c3e4cab", tmp_path / "released")
    for name in ("kubeconfig", "site-ingress-ca.crt"):
        (folder / name).touch()
    return folder


def cut_to(stored, read):
    """What was read, without the keys that later releases have added."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return {key: cut_to(stored[key], value) for key, value in read.items() if key in stored}
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return list(map(cut_to, stored, read))
    return read


def test_the_site_file(released):
    site = load_site(released / "site.yaml")

    assert (site.kubeconfig, site.context, site.simulated) == (released / "kubeconfig", "gpuproof-sandbox", True)
    assert [(group.product, group.nodes, group.resources) for group in site.inventory] == [
        (f"{A100}-MIG-1g.5gb", ["a100-1", "a100-2"], {"nvidia.com/gpu": 7}),
        (H100, ["h100-1"], {"nvidia.com/gpu": 2}),
    ]
    assert [(each.key, each.operator) for each in site.tolerations] == [("nvidia.com/gpu.product", "Exists")]
    assert (site.gpus.operator, site.gpus.drivers) == (True, ["580.126.20"])
    assert (site.notebooks.platform, site.notebooks.ca_file) == ("openshift-ai-3", released / "site-ingress-ca.crt")
    assert (site.scale.notebooks, site.scale.claim.product, site.scale.claim.profile) == (10, A100, "1g.5gb")
    assert (site.scale.ready_p90, site.scale.hold.save_size) == (180, "16Ki")
    assert (site.perf.baselines, site.perf.burn.duration) == (released / "baselines.yaml", 0.2)
    assert (site.monitoring.prometheus.url, site.monitoring.idle_alert) == ("https://127.0.0.1:41249", "GPUIdle")
    assert (site.monitoring.notify_receivers, site.monitoring.load.percents) == (True, (10, 50, 90))
    assert (site.audit.rehearsal, site.limits.requests_per_second, site.timeouts.ready) == (6, 0, 300)


def test_the_baselines(released):
    baselines = load_baselines(released / "baselines.yaml", simulated=True)
    stored = yaml.safe_load((released / "baselines.yaml").read_text())["baselines"]

    assert cut_to(stored, [each.model_dump() for each in baselines.values()]) == stored
    assert baselines[H100, "host-bandwidth", "device=cuda mebibytes=1", "to_device"].value == 46.42


def test_new_baselines_from_an_old_run_join_the_old_ones(released):
    done = gpuproof("baseline", "record", "passed", cwd=released)
    baselines = load_baselines(released / "baselines.yaml", simulated=True)

    assert (done.returncode, done.stdout.split(" in ")[0], len(baselines)) == (0, "Recorded 4 baselines", 18)
    assert baselines[H100, "solver-card", "recipe=48d95644", "step"].value == 12.5


@pytest.mark.parametrize(("run", "verdict"), [("passed", "passed"), ("failed", "failed"), ("trial", "passed")])
def test_results_are_read_whole(run, verdict, released):
    stored = json.loads((released / run / "results.json").read_text())
    results = load_results(released / run)

    assert results.verdict == verdict
    assert cut_to(stored, results.model_dump(mode="json")) == stored


@pytest.mark.parametrize(
    ("run", "says"),
    [
        ("passed", ["PASSED", "2 of 2 notebooks ready, p90 2.4s", "GPUIdle fired for 4 of 4 idle pods within 7.2s"]),
        ("failed", ["FAILED", "the driver is 550.54.15", "cannot pull registry.example/courses/cfd:2", "gp-cxaay85m"]),
        ("trial", ["PASSED", "5 tenants hold 5 devices", "search: goodput 50.0 a second"]),
    ],
)
def test_reports_are_made_from_results(run, says, released):
    done = gpuproof("report", run, "--compare", "passed", cwd=released)
    page = (released / run / "report.html").read_text()

    assert done.returncode == 0, done.stderr
    assert f"Verdict: {says[0]}, simulated cluster" in done.stdout
    assert [text for text in says[1:] if text not in page] == []


def test_the_warning_log(released):
    entries = WarningLog(released / "warnings.jsonl", "sandbox").entries()

    assert [(each.user, each.kind, each.to) for each in entries] == [
        ("idle", "idle-gpu", ["idle@campus.example"]),
        ("inefficient", "low-efficiency", ["inefficient@campus.example"]),
        ("small-model", "low-efficiency", ["small-model@campus.example"]),
        ("inefficient-cpu", "low-efficiency", ["inefficient-cpu@campus.example"]),
        ("memory", "unused-memory", ["memory@campus.example"]),
        ("(administrators)", "report", ["root@campus.example"]),
    ]
    assert {(each.at, each.announces_stop) for each in entries} == {
        (datetime(2026, 12, 26, 19, 33, 35, 270000, UTC), False)
    }


def keys_and_types(value, place=""):
    if isinstance(value, dict):
        return {(place, dict)}.union(*(keys_and_types(item, f"{place}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {(place, list)}.union(*(keys_and_types(item, f"{place}[]") for item in value))
    return {(place, type(value))}


def test_the_audit_still_writes_the_released_keys_and_types(released):
    stored = json.loads((released / "audit.json").read_text())
    finding = Finding("idle", "Pod idle/notebook", "idle for 12 h", 12.0, "GPU-hours")
    section = Section("idle-gpu", "Idle", False, [finding], cannot_tell={"Pod thin-data/train": "too little data"})
    written = json.loads(as_json(Review("sandbox", True, 0.0, 1.0, sections=[section], actions=["Mailed idle."])))

    assert keys_and_types(stored) - keys_and_types(written) == set()
    assert written["version"] == stored["version"] == 1


def test_the_demand_and_its_profiles(released):
    demand = load_demand(released / "demand.yaml", [released / "profiles.yaml"])

    assert [(gpu.name, gpu.price, gpu.stock, gpu.mig) for gpu in demand.gpus] == [
        (A100, 1.1, 2, True),
        (H100, 3.5, 2, False),
    ]
    assert [(each.name, each.notebooks, each.memory) for each in demand.classes] == [("intro", 3, 4 << 30)]
    assert [(each.name, each.model, each.rate, each.latency) for each in demand.workloads] == [
        ("search", "encoder", 50, 0.1),
        ("feedback", "encoder", 50, 1.5),
    ]
    assert [(each.model, each.gpu, each.slice, each.width, len(each.points)) for each in demand.profiles] == [
        ("encoder", A100, "1g.5gb", 16, 7),
        ("encoder", H100, "whole", 16, 7),
    ]
    last = demand.profiles[0].points[-1]
    assert (last.batch, last.throughput, last.p99, last.memory) == (128, 207231.064, pytest.approx(0.00062), 2 << 20)


def test_the_plan(released):
    stored = json.loads((released / "plan.json").read_text())
    plan = load_plan(released / "plan.json")

    assert cut_to(stored, plan.model_dump(mode="json")) == stored
    assert (plan.cost, plan.workloads[1].latency, plan.gpus[0].tenants[0].wait) == (1.1, 1.5, 0.749889)
