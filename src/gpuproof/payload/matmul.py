"""Dense matrix multiplication, in each precision that the device has hardware for."""

from __future__ import annotations

import torch

from .compute import describe, figure, open_device
from .product import Product
from .protocol import Json

LEAST_CAPABILITY = {"fp32": (0, 0), "fp16": (7, 0), "tf32": (8, 0), "bf16": (8, 0)}


def run(device: str = "cuda", size: int = 4096, products: int = 10, repeats: int = 5) -> Json:
    target = open_device(device)
    capability = torch.cuda.get_device_capability(target) if target.type == "cuda" else (0, 0)
    figures, errors = {}, {}
    for precision in (name for name, least in LEAST_CAPABILITY.items() if capability >= least):
        product = Product(size, target, precision)
        product.tflops(products)  # warm-up: library start and clock ramp
        figures[precision] = figure([product.tflops(products) for _ in range(repeats)], "TFLOPS")
        errors[precision] = product.verify()
    return {"computed_on": describe(product.result), "figures": figures, "relative_errors": errors}
