"""Trains a wide-and-deep classifier, then checks on unseen rows that it has learned."""

from __future__ import annotations

import torch
from torch import nn

from . import adult, census
from .compute import describe, figure, open_device, seconds_for
from .protocol import Json, PayloadError

LEAST_ACCURACY = 0.75
LEAST_ADULT_ACCURACY = 0.8  # always answering "no" scores 0.76 there
TEST_ROWS = 2048
EMBEDDING_WIDTH = 8


class WideAndDeep(nn.Module):
    """The Wide & Deep model: a linear part over crossed columns, and a network over embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide = _Tables(census.CROSS_SIZES, 1)
        self.embeddings = _Tables(census.VOCABULARIES, EMBEDDING_WIDTH)
        inputs = census.NUMERIC_COLUMNS + EMBEDDING_WIDTH * len(census.VOCABULARIES)
        self.deep = nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, 1)
        )

    def forward(self, rows: census.Rows) -> torch.Tensor:
        features = torch.cat([rows.numeric, self.embeddings(rows.categories).flatten(1)], dim=1)
        logits: torch.Tensor = self.wide(rows.crosses).sum(dim=(1, 2)) + self.deep(features).squeeze(1)
        return logits


class _Tables(nn.Module):
    """One embedding table for each column, stored end to end for a single look-up."""

    offsets: torch.Tensor

    def __init__(self, sizes: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(sum(sizes), width)
        nn.init.normal_(self.table.weight, std=0.05)
        self.register_buffer("offsets", torch.tensor((0, *sizes[:-1])).cumsum(0))

    def forward(self, columns: torch.Tensor) -> torch.Tensor:
        vectors: torch.Tensor = self.table(columns + self.offsets)
        return vectors


def run(
    device: str = "cuda",
    rows: int = 262144,
    batch: int = 16384,
    epochs: int = 20,
    width: int = 1024,
    adult_folder: str | None = None,
) -> Json:
    target = open_device(device)
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    if adult_folder:
        data, unseen = (part.to(target) for part in adult.load(adult_folder))
        rows, least = len(data.labels), LEAST_ADULT_ACCURACY
    else:
        data = census.generate(rows + TEST_ROWS, seed=0).to(target)
        unseen, least = data.part(rows, rows + TEST_ROWS), LEAST_ACCURACY
    batches = [data.part(start, min(start + batch, rows)) for start in range(0, rows, batch)]
    model = WideAndDeep(width).to(target)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    def train_one_epoch() -> None:
        for part in batches:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(part), part.labels).backward()
            optimizer.step()

    untrained = _accuracy(model, unseen)
    train_one_epoch()  # warm-up
    seconds = [seconds_for(train_one_epoch, target) for _ in range(epochs)]
    accuracy = _accuracy(model, unseen)
    if accuracy < least:
        raise PayloadError("wrong-results", f"training reached an accuracy of {accuracy:.3f}, below {least}")
    return {
        "computed_on": describe(next(model.parameters())),
        "figures": {"training": figure([rows / epoch for epoch in seconds], "samples/s")},
        "seconds": sum(seconds),
        "accuracy": accuracy,
        "untrained_accuracy": untrained,
    }


def _accuracy(model: WideAndDeep, rows: census.Rows) -> float:
    with torch.no_grad():
        return float(((model(rows) > 0).float() == rows.labels).float().mean())
