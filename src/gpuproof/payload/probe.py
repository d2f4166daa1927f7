"""Lists the container's devices and, where torch, TensorFlow or JAX is installed, computes a verified product."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

from .frameworks import keras_backend, with_jax, with_tensorflow
from .nvml import visible_devices
from .protocol import Json, PayloadError
from .visibility import require_cuda_sees_all


def run(device: str = "cuda", frameworks: Sequence[str] = ()) -> Json:
    """With each of `frameworks`, or else with the first that is installed."""
    devices, computed_on = visible_devices(), {}
    for name in _of_keras(frameworks) or [name for name in PRODUCTS if _is_installed(name)][:1]:
        if not _is_installed(name):
            raise PayloadError("no-framework", f"{name} is not installed")
        try:
            described, seen = PRODUCTS[name](device)
        except PayloadError as error:
            if error.cause != "wrong-results":
                raise
            raise PayloadError(error.cause, f"on {', '.join(each['uuid'] for each in devices)}, {error}") from None
        if device == "cuda":
            require_cuda_sees_all(devices, seen, os.environ.get("CUDA_VISIBLE_DEVICES"))
        computed_on.update(described)
    return {"devices": devices, "computed_on": computed_on or None}


def _of_keras(frameworks: Sequence[str]) -> list[str]:
    """With its backend in the place of Keras. On JAX, another framework only loads the data."""
    if "keras" not in frameworks:
        return list(frameworks)
    if (backend := keras_backend()) not in PRODUCTS:
        raise PayloadError("no-cuda", f"Keras is set to use {backend}, and not torch, TensorFlow or JAX")
    return ["jax"] if backend == "jax" else sorted({*frameworks, backend} - {"keras"})


def _is_installed(name: str) -> bool:
    """A mere folder of that name, as in a student's home, has no origin."""
    return bool((spec := find_spec(name)) and spec.origin)


def _with_torch(kind: str) -> tuple[Json, int]:
    import torch

    from .compute import describe, open_device
    from .product import Product

    first = open_device(kind)
    others = [torch.device("cuda", index) for index in range(1, torch.cuda.device_count())] if kind == "cuda" else []
    for target in [first, *others]:
        product = Product(128, target)
        product.multiply()
        product.verify()
    return describe(product.result), 1 + len(others)


PRODUCTS = {"torch": _with_torch, "tensorflow": with_tensorflow, "jax": with_jax}
