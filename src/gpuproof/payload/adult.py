"""Reads the UCI Adult files, `adult.data` and `adult.test`, into the rows that the model trains on."""

from __future__ import annotations

import csv
import math
import os

import torch

from .census import CROSSES, VOCABULARIES, Rows
from .protocol import PayloadError

NUMERIC = (0, 2, 4, 10, 11, 12)
CATEGORICAL = (1, 3, 5, 6, 7, 8, 9, 13)
LABELS = {"<=50k": 0.0, ">50k": 1.0}
MOST_BYTES = 64 << 20

Record = tuple[list[float], list[str], float]


def load(folder: str) -> tuple[Rows, Rows]:
    """The training rows and the unseen ones, both scaled by the former's statistics."""
    training, unseen = (_read(os.path.join(folder, name)) for name in ("adult.data", "adult.test"))
    codes = [_codes({record[1][column] for record in training + unseen}, column) for column in range(len(CATEGORICAL))]
    known = torch.tensor([record[0] for record in training])

    def as_rows(records: list[Record]) -> Rows:
        numeric = (torch.tensor([record[0] for record in records]) - known.mean(0)) / known.std(0).clamp(min=1e-6)
        categories = torch.tensor([[code[word] for code, word in zip(codes, record[1])] for record in records])
        crosses = [categories[:, left] * VOCABULARIES[right] + categories[:, right] for left, right in CROSSES]
        return Rows(numeric, categories, torch.stack(crosses, 1), torch.tensor([record[2] for record in records]))

    return as_rows(training), as_rows(unseen)


def _codes(words: set[str], column: int) -> dict[str, int]:
    if len(words) > VOCABULARIES[column]:
        raise PayloadError(
            "bad-data", f"column {CATEGORICAL[column] + 1} has {len(words)} values; Adult's has {VOCABULARIES[column]}"
        )
    return {word: code for code, word in enumerate(sorted(words))}


def _read(path: str) -> list[Record]:
    try:
        if os.path.getsize(path) > MOST_BYTES:
            raise PayloadError("bad-data", f"{path} is larger than {MOST_BYTES >> 20} MiB")
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = [[field.strip().lower() for field in fields] for fields in csv.reader(file)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise PayloadError("bad-data", f"cannot read {path}: {error}") from None
    records = [
        _record(fields, f"{path}, line {number}")
        for number, fields in enumerate(lines, 1)
        if any(fields) and fields[0] != "age" and not fields[0].startswith("|")  # a heading, or adult.test's comment
    ]
    if len(records) < 2:
        raise PayloadError("bad-data", f"{path} holds {len(records)} rows")
    return records


def _record(fields: list[str], place: str) -> Record:
    try:
        numbers = [float(fields[column]) for column in NUMERIC]
        if len(fields) == 15 and all(map(math.isfinite, numbers)):
            return numbers, [fields[column] for column in CATEGORICAL], LABELS[fields[14].rstrip(".")]
    except (ValueError, IndexError, KeyError):
        pass
    raise PayloadError("bad-data", f"{place} is not a row of 15 Adult columns")
