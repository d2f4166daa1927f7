"""The payloads on a real device: CUDA where there is one, and always the CPU."""

import os
import socket
import subprocess
import sys

import pytest
import torch

from gpuproof.payload import matmul, wide_deep
from gpuproof.payload.product import TOLERANCES, Product
from gpuproof.payload.protocol import RESULT_PREFIX, PayloadError
from gpuproof.web import Web
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import read_result, require_device
from selftests.harness import eventually, gpuproof

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
SMALL_TRAINING = {"rows": 4096, "batch": 512, "epochs": 3, "width": 64}


def shipped(payload, *flags, **options):
    """As a pod gets it. With -S the interpreter has no installed package at all."""
    python, *arguments = payload.from_stdin(sys.executable)
    stdin = f"{payload.bundle}\n{payload.request}\n"
    done = subprocess.run([python, *flags, *arguments], input=stdin, capture_output=True, text=True, **options)
    return read_result(payload.name, done.stdout, done.stderr, done.returncode)


@pytest.mark.parametrize("device", DEVICES)
def test_matmul_reports_a_verified_figure(device):
    result = matmul.run(device, size=256, products=2, repeats=3)

    assert result["computed_on"]["type"] == device
    assert result["figures"]["fp32"]["value"] > 0
    assert 0 < result["relative_errors"]["fp32"] < TOLERANCES["fp32"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("damage", [100.0, float("nan"), float("inf")])
def test_one_wrong_element_is_caught(device, precision, damage):
    product = Product(128, torch.device(device), precision)
    product.multiply()
    product.verify()
    product.result[77, 5] += damage

    with pytest.raises(PayloadError, match="off by"):
        product.verify()


def test_an_error_that_comes_and_goes_is_caught(monkeypatch):
    multiply, scales = Product.multiply, iter([1, 1, 1.01, 1])
    monkeypatch.setattr(Product, "multiply", lambda self, times: (multiply(self), self.result.mul_(next(scales))))

    with pytest.raises(PayloadError, match="off by"):
        matmul.run("cpu", size=64, products=1, repeats=3)


@pytest.mark.parametrize("device", DEVICES)
def test_wide_deep_must_learn(device, monkeypatch):
    result = wide_deep.run(device, **SMALL_TRAINING)
    assert result["untrained_accuracy"] < 0.65 < 0.85 < result["accuracy"]

    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    with pytest.raises(PayloadError, match="accuracy"):
        wide_deep.run(device, **SMALL_TRAINING)


@pytest.mark.parametrize("name", ["probe", "matmul", "wide-deep"])
def test_no_payload_falls_back_to_the_cpu(name):
    with pytest.raises(PayloadError) as failure:
        shipped(Payload(name), env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})

    assert failure.value.cause == "no-cuda"


def test_a_result_from_the_wrong_device_is_refused():
    with pytest.raises(PayloadError, match="computed on cpu"):
        require_device({"computed_on": {"type": "cpu"}}, "cuda")


def test_the_bundle_needs_nothing_installed():
    assert shipped(Payload("probe"), "-S")["computed_on"] is None
    with pytest.raises(PayloadError) as failure:
        shipped(Payload("matmul"), "-S")

    assert failure.value.cause == "no-torch"


GOOD = RESULT_PREFIX + '{"payload": "matmul", "value": 1.5}\n'


def test_noise_around_a_result_is_ignored():
    assert read_result("matmul", f"a warning\n{GOOD}more\n")["value"] == 1.5


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        ("", 0, "no-result"),
        (GOOD[:-8], 0, "no-result"),
        (GOOD * 2, 0, "no-result"),
        (GOOD.replace("1.5", "NaN"), 0, "no-result"),
        (GOOD.replace("matmul", "probe"), 0, "no-result"),
        (GOOD, 139, "payload-crashed"),
        ("", 137, "payload-killed"),
    ],
)
def test_anything_but_one_whole_result_is_a_named_failure(output, status, cause):
    with pytest.raises(PayloadError) as failure:
        read_result("matmul", output, "", status)

    assert failure.value.cause == cause


def test_a_real_jupyter_kernel_runs_the_probe(tmp_path):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    base = "/notebook/course/student"
    flags = {"ip": "127.0.0.1", "port": port, "port_retries": 0, "token": "''", "base_url": base, "allow_root": True}
    command = [sys.executable, "-m", "jupyter_server", *(f"--ServerApp.{key}={value}" for key, value in flags.items())]

    def in_kernel(code):
        return shipped(Payload("jupyter", {"base_url": base, "port": port, "code": code, "timeout": 120}), "-S")

    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}) as server:
        try:
            eventually(lambda: Web(None, 5).get(f"http://127.0.0.1:{port}{base}/api").status == 200)
            output = in_kernel(Payload("probe", {"device": DEVICES[-1]}).as_cell())["output"]
            assert read_result("probe", output)["computed_on"]["type"] == DEVICES[-1]
            with pytest.raises(PayloadError, match="ZeroDivisionError"):
                in_kernel("1 / 0")
            with pytest.raises(PayloadError, match="kernel died"):
                in_kernel("import os; os._exit(1)")
        finally:
            server.terminate()


def test_a_workload_runs_on_this_machine():
    done = gpuproof("workload", "matmul", "--set", "device=cpu", "--set", "perf.matmul.size=64")

    assert read_result("matmul", done.stdout, done.stderr, done.returncode)["computed_on"]["type"] == "cpu"
