"""One seeded matrix product that can be repeated, timed and verified."""

from __future__ import annotations

import functools
import math
from typing import Callable

import torch

from .compute import seconds_for
from .protocol import PayloadError

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Several times the worst row's rounding error at size 8192, relative to a typical element.
TOLERANCES = {"fp32": 5e-5, "tf32": 5e-3, "fp16": 3e-3, "bf16": 2e-2}
PROBES = 8
MATRICES = 4  # two inputs, the result and its verified copy


class Product:
    """A matrix product that can be repeated, timed and checked against the CPU."""

    def __init__(self, size: int, device: torch.device, precision: str = "fp32", seed: int = 0) -> None:
        self.size, self.device, self.precision = size, device, precision
        self._random = torch.Generator().manual_seed(seed + 1)
        self._inputs = [matrix.to(DTYPES[precision]) for matrix in random_pair(size, seed)]
        self._left, self._right = (matrix.to(device) for matrix in self._inputs)
        self.result = torch.zeros_like(self._left)
        self.relative_error = math.nan
        self._verified: torch.Tensor | None = None

    def multiply(self, times: int = 1) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        for _ in range(times):
            torch.mm(self._left, self._right, out=self.result)

    def count_for(self, seconds: float) -> int:
        """How many products take about that long."""
        self.multiply()  # the first starts the library
        return math.ceil(seconds * 4 / seconds_for(lambda: self.multiply(4), self.device))

    def tflops(self, times: int, meanwhile: Callable[[], None] | None = None) -> float:
        """Time some products, and check the last, so that an error which comes and goes is caught too."""
        seconds = seconds_for(lambda: self.multiply(times), self.device, meanwhile)
        if self._verified is None or not torch.equal(self.result, self._verified):
            self.relative_error = self.verify()
            self._verified = self.result.clone()
        return 2 * self.size**3 * times / seconds / 1e12

    def verify(self) -> float:
        """Freivalds' test on the CPU in double precision: it covers every element without a second product."""
        probes = torch.randint(0, 2, (self.size, PROBES), generator=self._random).double() * 2 - 1
        expected = _times(self._inputs[0], _times(self._inputs[1], probes))
        residual = _times(self.result.cpu(), probes) - expected
        error = float(residual.square().mean(dim=1).sqrt().max() / expected.square().mean().sqrt())
        tolerance = TOLERANCES[self.precision]
        if not error <= tolerance:  # written so that NaN fails
            raise PayloadError(
                "wrong-results", f"a {self.precision} product is off by {error:.2g}; rounding explains {tolerance:.2g}"
            )
        return error


def fitted_size(device: torch.device) -> int:
    """Large enough to fill the device's multiprocessors, and the same for all devices of a kind."""
    if device.type == "cpu":
        return 1024
    size = 8192 if torch.cuda.get_device_properties(device).multi_processor_count >= 64 else 4096
    while MATRICES * 4 * size**2 > torch.cuda.mem_get_info(device)[1] / 2:
        size //= 2
    return size


@functools.lru_cache(maxsize=1)
def random_pair(size: int, seed: int) -> list[torch.Tensor]:
    """Random, since zeros draw less power and run faster than real data."""
    random = torch.Generator().manual_seed(seed)
    return [torch.randn(size, size, generator=random) for _ in range(2)]


def _times(matrix: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    """In blocks, so that no double-precision copy of a whole matrix counts against the pod's memory."""
    return torch.cat([block.double() @ vectors for block in matrix.split(512)])
