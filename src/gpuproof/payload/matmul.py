"""Dense matrix multiplication, in each precision that the device has hardware for."""

from __future__ import annotations

import torch

from .compute import describe, figure, open_device
from .product import Product, fitted_size
from .protocol import Json

LEAST_CAPABILITY = {"fp32": (0, 0), "fp16": (7, 0), "tf32": (8, 0), "bf16": (8, 0)}
TIMING_SECONDS = 0.25
WARM_UPS = 2  # a card boosts at first, then settles at its power limit


def run(
    device: str = "cuda",
    size: int | None = None,
    products: int | None = None,
    repeats: int = 5,
    precision: str | None = None,
) -> Json:
    target = open_device(device)
    size = size or fitted_size(target)
    capability = torch.cuda.get_device_capability(target) if target.type == "cuda" else (0, 0)
    offered = [name for name, least in LEAST_CAPABILITY.items() if capability >= least]
    figures, errors = {}, {}
    for name in [precision] if precision else offered:
        product = Product(size, target, name)
        count = products or product.count_for(TIMING_SECONDS)
        speeds = [product.tflops(count) for _ in range(WARM_UPS + repeats)]
        figures[name] = figure(speeds[WARM_UPS:], "TFLOPS")
        errors[name] = product.relative_error
    return {"computed_on": describe(product.result), "figures": figures, "size": size, "relative_errors": errors}
