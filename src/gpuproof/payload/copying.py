"""Timed, verified copies."""

from __future__ import annotations

import torch

from .compute import seconds_for
from .protocol import PayloadError

WORD_BYTES = 8


def random_words(size_bytes: int, device: torch.device) -> torch.Tensor:
    torch.manual_seed(0)
    return torch.empty(size_bytes // WORD_BYTES, dtype=torch.int64, device=device).random_()


def copy_speeds(
    source: torch.Tensor, copy: torch.Tensor, timed: torch.device, copies: int, repeats: int
) -> list[float]:
    """In GB/s, after one timing that warms up."""

    def work() -> None:
        for _ in range(copies):
            copy.copy_(source, non_blocking=True)

    return [source.numel() * WORD_BYTES * copies / seconds_for(work, timed) / 1e9 for _ in range(1 + repeats)][1:]


def require_equal(source: torch.Tensor, copy: torch.Tensor, where: str) -> None:
    if not torch.equal(source, copy):
        raise PayloadError("wrong-results", f"{int((source != copy).sum())} words changed in a copy {where}")
