"""One verified product in TensorFlow or JAX. Both fall back to the CPU without an error, so it is placed by hand."""

from __future__ import annotations

import json
import os
from typing import Any

from .errors import cause_at_start
from .protocol import Json, PayloadError

SIZE = 128


def with_tensorflow(kind: str) -> tuple[Json, int]:
    """Return where it computed, and on how many devices."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or it takes all the memory of a shared GPU
    import tensorflow as tf  # type: ignore[import-untyped]

    wanted, name = "GPU" if kind == "cuda" else "CPU", f"tensorflow {tf.__version__}"
    if not (devices := tf.config.list_logical_devices(wanted)):
        why = "it finds no GPU, or cannot load its CUDA libraries" if tf.test.is_built_with_cuda() else "a CPU build"
        raise PayloadError("no-cuda", f"{name} would use the CPU: {why}")
    tf.config.set_soft_device_placement(False)
    left, right = _inputs()
    for device in devices:
        with tf.device(device.name):
            result = tf.matmul(tf.constant(left), tf.constant(right))
        _verify(name, result.numpy(), left, right)
        used = tf.DeviceSpec.from_string(result.backing_device).device_type
        if used != wanted:
            raise PayloadError("no-cuda", f"{name} computed on {result.backing_device}, not on {device.name}")
    return {"type": kind, "tensorflow": str(tf.__version__)}, len(devices)


def with_jax(kind: str) -> tuple[Json, int]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax  # type: ignore[import-not-found]

    wanted, name = "gpu" if kind == "cuda" else "cpu", f"jax {jax.__version__}"
    try:
        devices = jax.devices(wanted)
    except RuntimeError as error:
        cause = cause_at_start(str(error))
        is_absent = "Unknown backend" in str(error)  # as without its CUDA plugin
        raise PayloadError("no-cuda" if is_absent else cause, f"{name} would use the CPU: {error}") from None
    if kind == "cuda" and jax.default_backend() != wanted:
        raise PayloadError("no-cuda", f"{name} sees a GPU, but is set to use the {jax.default_backend()}")
    left, right = _inputs()
    for device in devices:
        result = jax.device_put(left, device) @ jax.device_put(right, device)
        _verify(name, jax.device_get(result), left, right)
        if result.devices() != {device}:
            raise PayloadError("no-cuda", f"{name} computed on {result.devices()}, not on {device}")
    return {"type": kind, "jax": str(jax.__version__)}, len(devices)


def keras_backend() -> str:
    """As Keras chooses it, without the wait for its import."""
    try:
        with open(os.path.join(os.environ.get("KERAS_HOME", os.path.expanduser("~/.keras")), "keras.json")) as file:
            configured = json.load(file).get("backend")
    except (OSError, ValueError):
        configured = None
    return str(os.environ.get("KERAS_BACKEND") or configured or "tensorflow")


def _inputs() -> Any:
    """Small whole numbers, whose product is exact even in the TF32 that both use by default."""
    import numpy

    return numpy.random.default_rng(0).integers(-8, 9, (2, SIZE, SIZE)).astype("float32")


def _verify(name: str, result: Any, left: Any, right: Any) -> None:
    if wrong := int((result != left.astype("int64") @ right.astype("int64")).sum()):
        raise PayloadError("wrong-results", f"{wrong} elements of a product in {name} are wrong")
