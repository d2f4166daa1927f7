"""The least that a healthy GPU gives, from published figures. These catch a fleet that is slow throughout.

Peaks are NVIDIA's datasheet figures without sparsity, as collected in stas00/ml-engineering
(compute/accelerator/README.md) and Lightning-AI/pytorch-lightning (fabric/utilities/throughput.py).
"""

from typing import Any, NamedTuple

from gpuproof.perf.known_limits import NO_LIMITS, Limits

ML_ENGINEERING = "stas00/ml-engineering"
GPU_BENCHMARK = "mag-/gpu_benchmark"
NVIDIA_FORUM = "forums.developer.nvidia.com/t/264462"
LOWEST_ABOVE_T4 = "none found; the lowest share of any model but the T4"
MARGIN = 0.5  # a floor is this share of what healthy cards were seen to reach
LEAST_MATRIX, LEAST_MEBIBYTES = 4096, 128  # smaller work cannot fill a device
# Azure/azurehpc-health-checks demands 21 GB/s of Gen4 x16. Gen5 cards often sit in Gen4 hosts, so they get the same.
HOST_GIGABYTES, FASTEST_GENERATION = 21.0, 4


class Published(NamedTuple):
    """A model's datasheet figures."""

    multiprocessors: int
    fp32: float
    tf32: float | None
    half: float
    gigabytes_per_second: float
    pcie_generation: int
    reached: float  # the share of the 16-bit peak that a matmul was seen to reach
    source: str  # of that share


V100_PCIE = Published(80, 14, None, 112, 900, 3, 0.58, LOWEST_ABOVE_T4)
V100_SXM = Published(80, 15.7, None, 125, 900, 3, 0.58, LOWEST_ABOVE_T4)
MODELS = {
    "Tesla V100-PCIE-16GB": V100_PCIE,
    "Tesla V100-PCIE-32GB": V100_PCIE,
    "Tesla V100-SXM2-16GB": V100_SXM,
    "Tesla V100-SXM2-32GB": V100_SXM,
    "Tesla T4": Published(40, 8.1, None, 65, 300, 3, 0.37, NVIDIA_FORUM),
    "A30": Published(56, 10.3, 82, 165, 933, 4, 0.58, LOWEST_ABOVE_T4),
    "A100-PCIE-40GB": Published(108, 19.5, 156, 312, 1555, 4, 0.81, ML_ENGINEERING),
    "A100 80GB PCIe": Published(108, 19.5, 156, 312, 1940, 4, 0.81, ML_ENGINEERING),
    "A100-SXM4-40GB": Published(108, 19.5, 156, 312, 1555, 4, 0.86, GPU_BENCHMARK),
    "A100-SXM4-80GB": Published(108, 19.5, 156, 312, 2000, 4, 0.86, GPU_BENCHMARK),
    "L4": Published(58, 30.3, 60, 121, 300, 4, 0.76, GPU_BENCHMARK),
    "L40S": Published(142, 91.6, 183, 362, 864, 4, 0.70, GPU_BENCHMARK),
    "H100 PCIe": Published(114, 51.2, 378, 756, 2000, 5, 0.66, GPU_BENCHMARK),
    "H100 NVL": Published(132, 60, 417.5, 835.5, 3900, 5, 0.58, GPU_BENCHMARK),
    "H100 80GB HBM3": Published(132, 67, 494.5, 989, 3350, 5, 0.80, ML_ENGINEERING),
    "H200": Published(132, 67, 494.5, 989, 4800, 5, 0.80, ML_ENGINEERING),
    "B200": Published(148, 80, 1125, 2250, 7700, 5, 0.58, LOWEST_ABOVE_T4),
}
# Ada's fp32 peak counts two pipes for each core, of which a power-limited matmul keeps about one busy.
HALVED_FP32 = ("L4", "L40S")


def floor_for(
    workload: str, figure: str, result: dict[str, Any], limits: Limits = NO_LIMITS
) -> tuple[float, float] | None:
    """The peak and the floor for a payload's result. Both follow a slice's share of the multiprocessors."""
    device = result.get("computed_on", {})
    name = device.get("name", "").partition(" MIG ")[0].removeprefix("NVIDIA ")
    if not (model := MODELS.get(name)) or not limits.has_floor(workload):
        return None
    part = device["multiprocessors"] / model.multiprocessors
    if workload in ("matmul", "burn") and result["size"] >= LEAST_MATRIX:
        peak = {"fp32": model.fp32, "tf32": model.tf32}.get(figure, model.half)
        margin = MARGIN / 2 if figure == "fp32" and name in HALVED_FP32 else MARGIN
        return (peak * part, peak * part * model.reached * margin) if peak else None
    if workload == "memory-bandwidth" and result["mebibytes"] >= LEAST_MEBIBYTES:
        return model.gigabytes_per_second * part, model.gigabytes_per_second * part * MARGIN
    if workload == "host-bandwidth" and result["mebibytes"] >= LEAST_MEBIBYTES:
        generation, width = limits.link(result.get("slot_generation"), result.get("slot_width"))
        generation = min(generation or model.pcie_generation, model.pcie_generation, FASTEST_GENERATION)
        peak = HOST_GIGABYTES / 2 ** (FASTEST_GENERATION - generation) * min(width or 16, 16) / 16
        return peak, peak * MARGIN
    return None
