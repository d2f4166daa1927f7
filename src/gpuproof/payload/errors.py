"""Names the cause of an error from torch, CUDA or NVML."""

from __future__ import annotations

from .protocol import PayloadError

# In each table the first text that is found counts.
OF_THE_DRIVER = {
    "driver version is insufficient": "driver-too-old",
    "driver on your system is too old": "driver-too-old",
    "unsupported display driver / cuda driver combination": "driver-mismatch",
    "forward compatibility was attempted": "driver-mismatch",
    "Driver/library version mismatch": "driver-mismatch",
    "NVML/RM version mismatch": "driver-mismatch",
    "system not yet initialized": "no-fabric-manager",
    "uncorrectable ECC error": "ecc-errors",
    "no CUDA-capable device": "no-cuda",
    "Found no NVIDIA driver": "no-cuda",
    "No CUDA GPUs are available": "no-cuda",
    "not compiled with CUDA": "no-cuda",
    "libcuda.so.1: cannot open": "no-cuda",  # the container toolkit puts it into the container
}
OF_THE_WORK = {
    "no kernel image is available": "no-kernel-image",
    "out of memory": "device-memory",
    "NVML_SUCCESS == r": "device-memory",  # how torch reports it on a MIG slice
    "cannot open shared object file": "broken-image",
    "undefined symbol": "broken-image",
}


def cause_of(error: Exception) -> str:
    if isinstance(error, PayloadError):
        return _look_up(str(error), OF_THE_DRIVER, error.cause) if error.cause == "nvml-error" else error.cause
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return "no-torch"
    return _look_up(str(error), {**OF_THE_DRIVER, **OF_THE_WORK}, "payload-crashed")


def cause_at_start(words: str) -> str:
    """`words` is what torch said when it found CUDA unavailable."""
    return _look_up(words, OF_THE_DRIVER, "cuda-init" if words else "no-cuda")


def _look_up(words: str, causes: dict[str, str], otherwise: str) -> str:
    return next((cause for text, cause in causes.items() if text in words), otherwise)
