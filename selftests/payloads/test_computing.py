import itertools
import os
from types import SimpleNamespace

import pytest
import torch

from gpuproof.payload import all_reduce, burn, matmul, product, wide_deep
from gpuproof.payload.compute import runs_on
from gpuproof.payload.product import TOLERANCES, Product
from gpuproof.payload.protocol import PayloadError
from gpuproof.workloads.bundle import Payload
from selftests.payloads import needs_cuda, on_each_device, shipped

SMALL_TRAINING = {"rows": 4096, "batch": 512, "epochs": 3, "width": 64}


@on_each_device
def test_matmul_reports_a_verified_figure(device):
    result = matmul.run(device, size=256, products=2, repeats=3)

    assert result["computed_on"]["type"] == device
    assert result["figures"]["fp32"]["value"] > 0
    assert 0 < result["relative_errors"]["fp32"] < TOLERANCES["fp32"]


@on_each_device
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("damage", [100.0, float("nan"), float("inf")])
def test_one_wrong_element_is_caught(device, precision, damage):
    damaged = Product(128, torch.device(device), precision)
    damaged.multiply()
    damaged.verify()
    damaged.result[77, 5] += damage

    with pytest.raises(PayloadError, match="off by"):
        damaged.verify()


@needs_cuda
def test_a_product_in_less_than_the_asked_precision_is_caught():
    rounded = Product(1024, torch.device("cuda"), "bf16")
    rounded.multiply()
    rounded.precision = "fp32"

    with pytest.raises(PayloadError, match="off by"):
        rounded.verify()


@on_each_device
def test_an_error_that_comes_and_goes_is_caught(device, monkeypatch):
    multiply, scales = Product.multiply, iter([1, 1, 1, 1.01, 1])
    monkeypatch.setattr(Product, "multiply", lambda self, times: (multiply(self), self.result.mul_(next(scales))))

    with pytest.raises(PayloadError, match="off by"):
        matmul.run(device, size=64, products=1, repeats=3)


@on_each_device
def test_wide_deep_must_learn(device, monkeypatch):
    result = wide_deep.run(device, **SMALL_TRAINING)
    assert result["untrained_accuracy"] < 0.65 < 0.85 < result["accuracy"]

    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    with pytest.raises(PayloadError, match="accuracy"):
        wide_deep.run(device, **SMALL_TRAINING)


@on_each_device
@pytest.mark.parametrize(("later_seconds", "decay"), [(1.0, 0.0), (2.0, 0.5)])
def test_burn_reports_decay(device, later_seconds, decay, monkeypatch):
    timings = itertools.chain([1.0] * 4, itertools.repeat(later_seconds))
    monkeypatch.setattr(product, "seconds_for", lambda work, *_: (work(), next(timings))[1])

    assert burn.run(device, seconds=0, size=64, products=1)["decay"] == pytest.approx(decay)


def test_burn_reports_its_warm_up_but_leaves_it_out_of_the_decay(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)

    def stretch(*_):
        clock.now += 10
        return 200.0 if clock.now <= 100 else 100.0  # the first is before the burn, and 90 s of it are the warm-up

    monkeypatch.setattr(burn, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Product, "tflops", stretch)

    assert burn.run("cpu", seconds=900, size=64, products=1)["decay"] == 0
    assert '{"seconds": 10.0, "tflops": 200.0}' in capsys.readouterr().out


@on_each_device
def test_all_reduce_checks_its_sum(device, monkeypatch):
    result = all_reduce.run(device, mebibytes=1, sums=2, repeats=2)
    assert result["ranks"] == (2 if device == "cpu" else torch.cuda.device_count())
    assert result["figures"]["sum"]["value"] > 0

    monkeypatch.setattr(all_reduce, "seconds_for", lambda work, _: 1.0)
    with pytest.raises(PayloadError, match="wrong sum"):
        all_reduce.run(device, mebibytes=1)


@pytest.mark.parametrize(
    ("architecture", "capability", "runs"),
    [
        ("sm_80", (8, 6), True),
        ("sm_86", (8, 0), False),
        ("sm_75", (7, 0), False),
        ("sm_80", (9, 0), False),
        ("sm_90a", (9, 0), True),
        ("sm_100a", (10, 3), False),
        ("sm_100", (10, 3), True),
        ("compute_90", (12, 0), True),
        ("compute_120", (9, 0), False),
    ],
)
def test_which_builds_run_on_which_gpus(architecture, capability, runs):
    assert runs_on(architecture, capability) == runs


@pytest.mark.parametrize("name", ["probe", "matmul", "wide-deep", "burn", "memory-fill", "health", "staged-load"])
def test_no_payload_falls_back_to_the_cpu(name):
    with pytest.raises(PayloadError) as failure:
        shipped(Payload(name), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})

    assert failure.value.cause == "no-cuda"
