"""The payloads' accuracy on this machine's GPU, or on its CPU where it has none."""

import statistics
import time

import pynvml
import torch

from gpuproof.payload import matmul as matmul_payload
from gpuproof.payload.compute import seconds_for
from gpuproof.payload.nvml import own_card
from gpuproof.payload.product import DTYPES, Product, fitted_size
from gpuproof.payload.staged_load import hold_share

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
NAME = torch.cuda.get_device_name() if ON_GPU else "CPU"
ROUNDS = 3 if ON_GPU else 15
STAGE_SECONDS = 6


def finish():
    if ON_GPU:
        torch.cuda.synchronize()


def bare_tflops(size, precision):
    """What anyone would write: warm up, then time a loop by the host's clock."""
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    left, right = (torch.randn(size, size, device=DEVICE, dtype=DTYPES[precision]) for _ in range(2))
    for seconds in (0.5, 1.25):
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            for _ in range(20):
                left @ right
            finish()
            count += 20
    return 2 * size**3 * count / (time.perf_counter() - began) / 1e12


def matmul():
    torch.set_num_threads(1)
    for precision in DTYPES if ON_GPU else ["fp32"]:
        ours, bare = [], []
        for _ in range(ROUNDS):
            ours.append(matmul_payload.run(DEVICE.type, precision=precision)["figures"][precision]["value"])
            bare.append(bare_tflops(fitted_size(DEVICE), precision))
        ratio = statistics.median(mine / theirs for mine, theirs in zip(ours, bare, strict=True))
        figures = f"{statistics.median(ours):.4g} against {statistics.median(bare):.4g} TFLOPS"
        yield f"{precision} matmul's distance from a bare loop on {NAME} ({figures})", abs(ratio - 1), 0.03


def product_taking(seconds):
    size = 512
    for _ in range(3):
        size = 16 * round(size * (Product(size, DEVICE).count_for(1000 * seconds) / 1000) ** (1 / 3) / 16)
    return Product(size, DEVICE)


def busy_percents(product, percent):
    """By a clock that the steering does not use: the GPU's own, or the kernel's CPU accounting. Then by NVML."""
    busy, card = [], own_card() if ON_GPU else None

    def work(units):
        used = time.thread_time()
        on_device = seconds_for(lambda: product.multiply(units), DEVICE)
        busy.append(on_device if ON_GPU else time.thread_time() - used)

    began = time.perf_counter()
    stage = hold_share(
        work, percent, STAGE_SECONDS, lambda: pynvml.nvmlDeviceGetUtilizationRates(card).gpu if ON_GPU else None
    )
    return 100 * sum(busy) / (time.perf_counter() - began), stage["nvml_percent"]


def staged_load():
    torch.set_num_threads(1)
    asked = (10, 30, 50, 70, 90)
    for seconds in (0.001, 0.06):
        product = product_taking(seconds)
        unit = 1000 * 2 / product.count_for(2)
        seen = [busy_percents(product, percent) for percent in asked]
        worst = max(abs(percent - busy) for percent, (busy, _) in zip(asked, seen, strict=True))
        stages = ", ".join(f"{busy:.1f}" + (f" [NVML {nvml:.1f}]" if ON_GPU else "") for busy, nvml in seen)
        yield f"worst stage's error in points with {unit:.2g} ms units on {NAME} ({stages})", worst, 3
