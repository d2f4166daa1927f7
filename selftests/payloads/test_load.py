from types import SimpleNamespace

import pytest

from gpuproof.payload import staged_load
from gpuproof.workloads.bundle import Payload
from selftests.payloads import needs_cuda, on_each_device, shipped


@pytest.mark.parametrize("unit_seconds", [0.001, 0.06])
@pytest.mark.parametrize("percent", [10, 50, 90, 100])
def test_steering_holds_a_share_whatever_a_unit_takes(unit_seconds, percent, monkeypatch):
    clock = SimpleNamespace(now=0.0, worked=0.0)

    def oversleep(seconds):
        clock.now += seconds + 0.003

    def work(units):
        clock.now += units * unit_seconds
        clock.worked += units * unit_seconds

    monkeypatch.setattr(staged_load, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=oversleep))
    stage = staged_load.hold_share(work, percent, 60, lambda: None)

    assert 100 * clock.worked / clock.now == pytest.approx(percent, abs=0.2)
    assert stage == {"busy_percent": pytest.approx(100 * clock.worked / clock.now), "nvml_percent": None}


@on_each_device
def test_stages_follow_one_another(device):
    result = shipped(Payload("staged-load", {"device": device, "percents": [20, 80], "seconds": 0.3, "size": 128}))
    first, second = result["stages"]

    assert (first["percent"], second["percent"]) == (20, 80)
    assert first["start"] + 0.3 <= first["end"] <= second["start"]


@needs_cuda
def test_health_is_read_under_load():
    health = shipped(Payload("health", {"seconds": 1}))["health"]

    assert 0 < health["celsius"] < 120
    assert health["slowdowns"] is not None


@on_each_device
def test_a_neighbour_obeys_each_order(device):
    result = shipped(Payload("neighbour", {"device": device, "size": 128}), more_input="time\nwork\ntime\nrest\n\n")

    assert len(result["timings"]) == 2
    assert min(result["timings"]) > 0


@needs_cuda
def test_the_busy_control_works_on_the_gpu():
    assert shipped(Payload("busy", {"seconds": 0.5}))["computed_on"]["type"] == "cuda"


@needs_cuda
def test_an_idle_pod_holds_device_memory():
    assert shipped(Payload("idle", {"seconds": 0.1, "work_seconds": 0.2}))["computed_on"]["type"] == "cuda"
