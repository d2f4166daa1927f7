"""Lists the container's devices and, where torch is installed, computes one verified product."""

from __future__ import annotations

import os

from .nvml import visible_devices
from .protocol import Json, PayloadError
from .visibility import require_cuda_sees_all


def run(device: str = "cuda") -> Json:
    devices = visible_devices()
    try:
        import torch
    except ModuleNotFoundError:
        return {"devices": devices, "computed_on": None}
    from .compute import describe, open_device
    from .product import Product

    first = open_device(device)
    if device == "cuda":
        require_cuda_sees_all(devices, torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    others = [torch.device("cuda", index) for index in range(1, torch.cuda.device_count())] if device == "cuda" else []
    for target in [first, *others]:
        product = Product(128, target)
        product.multiply()
        try:
            product.verify()
        except PayloadError as error:
            raise PayloadError(error.cause, f"on {', '.join(each['uuid'] for each in devices)}, {error}") from None
    return {"devices": devices, "computed_on": describe(product.result)}
