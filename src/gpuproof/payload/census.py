"""Seeded census-like rows whose label needs both halves of a wide-and-deep model."""

from __future__ import annotations

from typing import NamedTuple

import torch

NUMERIC_COLUMNS = 6
VOCABULARIES = (9, 16, 7, 15, 6, 5, 2, 42)  # the sizes of UCI Adult's categorical columns
CROSSES = ((1, 3), (2, 4), (0, 6))
CROSS_SIZES = tuple(VOCABULARIES[left] * VOCABULARIES[right] for left, right in CROSSES)


class Rows(NamedTuple):
    """Census records as tensors."""

    numeric: torch.Tensor
    categories: torch.Tensor
    crosses: torch.Tensor
    labels: torch.Tensor

    def part(self, start: int, stop: int) -> Rows:
        return Rows(*(column[start:stop] for column in self))

    def to(self, device: torch.device) -> Rows:
        return Rows(*(column.to(device) for column in self))


def generate(count: int, seed: int) -> Rows:
    """Half of the labels are 1, so guessing scores 0.5."""
    random = torch.Generator().manual_seed(seed)
    numeric = torch.randn(count, NUMERIC_COLUMNS, generator=random)
    columns = [torch.randint(size, (count,), generator=random) for size in VOCABULARIES]
    crosses = [columns[left] * VOCABULARIES[right] + columns[right] for left, right in CROSSES]

    score = 1.5 * numeric[:, 0] - numeric[:, 1] + numeric[:, 2].abs() + 0.3 * torch.randn(count, generator=random)
    for values, size in zip(columns + crosses, VOCABULARIES + CROSS_SIZES):
        score += 0.3 * torch.randn(size, generator=random)[values]
    return Rows(numeric, torch.stack(columns, 1), torch.stack(crosses, 1), (score > score.median()).float())
