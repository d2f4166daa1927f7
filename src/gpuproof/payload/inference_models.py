"""The models that are profiled and served, each with seeded requests whose answers are known."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import nn

from . import census
from .protocol import PayloadError
from .wide_deep import WideAndDeep

DISTINCT_REQUESTS = 17  # a prime, so that no batch size lines up with it
TOKENS, VOCABULARY, LAYERS = 64, 4096, 3
TOLERANCE = 1e-3  # of a typical answer; fp32 rounding stays a hundred times below


class Encoder(nn.Module):
    """A small transformer. Nearly all of its time goes into matrix products."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.Sequential(*(_Layer(width) for _ in range(LAYERS)))
        self.head = nn.Linear(width, 8)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.layers(self.embedding(tokens)).mean(dim=1))
        return scores


class _Layer(nn.Module):
    """One transformer layer: attention, then a feed-forward network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.project(states).chunk(3, dim=2)
        attention = (torch.bmm(queries, keys.transpose(1, 2)) * states.shape[2] ** -0.5).softmax(dim=2)
        states = states + torch.bmm(attention, values)
        fed: torch.Tensor = states + self.feed(states)
        return fed


Picker = Callable[[torch.Tensor], Any]  # the requests with these numbers, as one batch on the host


def _wide_deep(width: int) -> tuple[nn.Module, Picker]:
    rows = census.generate(DISTINCT_REQUESTS, seed=0)
    return WideAndDeep(width), lambda numbers: census.Rows(*(column[numbers] for column in rows))


def _encoder(width: int) -> tuple[nn.Module, Picker]:
    tokens = torch.randint(VOCABULARY, (DISTINCT_REQUESTS, TOKENS))
    return Encoder(width), lambda numbers: tokens[numbers]


MODELS = {"wide-deep": _wide_deep, "encoder": _encoder}


class Server:
    """Takes a batch from the host to the device and its answers back, and compares each with the CPU's."""

    def __init__(self, model: str, width: int, device: torch.device) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)  # idle threads spin, and would use up the pod's CPU limit
        torch.backends.cuda.matmul.allow_tf32 = False
        network, self._pick = MODELS[model](width)
        network.eval().requires_grad_(False)
        self._known = network(self._pick(torch.arange(DISTINCT_REQUESTS)))
        self._typical = float(self._known.square().mean().sqrt())
        self.network, self.device = network.to(device), device
        self._batches: list[tuple[Any, torch.Tensor]] = []
        self._turn = 0

    def warm_up(self, batch: int) -> None:
        """Each batch differs from the one before, so that a stale answer is a wrong one."""
        picks = ((torch.arange(batch) + first) % DISTINCT_REQUESTS for first in range(DISTINCT_REQUESTS))
        self._batches = [(self._pick(numbers), self._known[numbers]) for numbers in picks]
        for _ in range(3):
            self.answer_batch()

    def answer_batch(self) -> None:
        self._turn += 1
        requests, expected = self._batches[self._turn % DISTINCT_REQUESTS]
        self.answers: torch.Tensor = self.network(requests.to(self.device))
        error = float((self.answers.cpu() - expected).abs().max()) / self._typical
        if not error <= TOLERANCE:  # written so that NaN fails
            raise PayloadError("wrong-results", f"an answer is off by {error:.2g}; rounding explains {TOLERANCE:.2g}")
