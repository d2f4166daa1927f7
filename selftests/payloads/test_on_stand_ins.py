"""What the payloads do on GPUs that are not at hand. CUDA's and NVML's answers are given; the CPU does the work."""

from types import SimpleNamespace

import pynvml
import pytest
import torch

from gpuproof.payload import compute, memory_fill, nvml, probe, product, sensors
from gpuproof.payload.protocol import PayloadError

BRAKE = 0x80


@pytest.fixture
def fill_on(monkeypatch):
    def fill(free, total, integrated=False, nvml_has_memory=True, **parameters):
        def free_and_total(device):
            if not free:
                raise RuntimeError("CUDA error: out of memory")
            return free << 20, total << 20

        def memory_info(card):
            if not nvml_has_memory:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return SimpleNamespace(total=total << 20)

        properties = SimpleNamespace(name="GPU", multi_processor_count=48, total_memory=total << 20)
        vars(properties).update({"is_integrated": 1} if integrated else {})
        monkeypatch.setattr(torch.cuda, "mem_get_info", free_and_total)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory_info)
        monkeypatch.setattr(nvml, "_is_partitioned", lambda card: False)
        monkeypatch.setattr(memory_fill, "visible_cards", lambda: ["card"])
        monkeypatch.setattr(memory_fill, "open_device", torch.device)
        monkeypatch.setattr(memory_fill, "_fill", lambda target, wanted: wanted)
        return memory_fill.run(**parameters)

    return fill


@pytest.mark.parametrize(
    ("gpu", "filled", "limited_by"),
    [
        ({"free": 80000}, 72000, "free memory"),
        ({"free": 80000, "mebibytes": 100}, 100, "request"),
        ({"free": 500, "mebibytes": 1000}, 372, "free memory"),
        ({"free": 0}, 0, "free memory"),
        ({"free": 80000, "integrated": True}, 1024, "pod limit"),
        ({"free": 80000, "nvml_has_memory": False, "pod_mebibytes": 8192}, 2048, "pod limit"),
        ({"free": 80000, "integrated": True, "mebibytes": 50000}, 1024, "pod limit"),
    ],
)
def test_memory_fill_takes_no_more_than_it_may_and_says_why(fill_on, gpu, filled, limited_by):
    result = fill_on(total=81000, **gpu)

    assert (result["verified_mebibytes"], result["total_mebibytes"]) == (filled, 81000)
    assert (result["limited_by"], result["unified"]) == (limited_by, limited_by == "pod limit")


@pytest.mark.parametrize(("prefix", "seen", "is_refused"), [("GPU", 1, True), ("MIG", 1, False)])
def test_the_probe_compares_what_cuda_and_nvml_see(prefix, seen, is_refused, monkeypatch):
    devices = [{"uuid": f"{prefix}-a"}, {"uuid": f"{prefix}-b"}]
    monkeypatch.setattr(probe, "visible_devices", lambda: devices)
    monkeypatch.setattr(compute, "open_device", lambda kind: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: seen)

    if is_refused:
        with pytest.raises(PayloadError, match="claimed 2 GPUs, but CUDA sees 1"):
            probe.run()
    else:
        assert probe.run()["devices"] == devices


def test_sensors_are_read_while_the_gpu_works_and_outside_its_timing(monkeypatch):
    calls = []
    event = SimpleNamespace(record=lambda: calls.append("event"), elapsed_time=lambda end: 250)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: calls.append("wait"))

    seconds = product.seconds_for(lambda: calls.append("work"), torch.device("cuda"), lambda: calls.append("read"))

    assert (seconds, calls) == (0.25, ["wait", "event", "work", "event", "read", "wait"])


@pytest.mark.parametrize(
    ("masks", "shares"),
    [
        ([], None),
        ([0] * 60, {}),
        ([0] * 40 + [BRAKE] * 20, {"power brake": 1}),
        ([0] * 30 + [BRAKE] * 2 + [0] * 28, {"power brake": 0.1}),
        ([BRAKE] + [0] * 4, {"power brake": 0.2}),
    ],
)
def test_a_late_slowdown_counts_in_full_and_a_brief_one_does_not(masks, shares):
    assert sensors.slowdown_shares(masks) == shares
