"""Finds the bad nodes among many, by all-reduces in pairs. A node is good once it has done well with any partner."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuproof.core.records.fabric import AllReduceTrial

ROUNDS = 3  # every pair of up to four nodes, and at least two partners for each of more
MOST_LINKS_TRIED_AGAIN = 8
FAST_PAIRS = 0.9  # the percentile that the others are compared with, since a bad node slows many of few pairs

Group = tuple[str, ...]
RunTogether = Callable[[list[Group]], list[AllReduceTrial]]  # a group that could not be tried is left out


def rounds_of(nodes: list[str]) -> list[list[Group]]:
    """The first rounds of a round-robin tournament. Of an odd number, one node rests in each."""
    seats: list[str | None] = [*nodes, *[None] * (len(nodes) % 2)]
    rounds: list[list[Group]] = []
    for _ in range(min(ROUNDS, len(seats) - 1)):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        rounds.append([tuple(sorted((one, other))) for one, other in facing if one and other])
        seats = [seats[0], seats[-1], *seats[1:-1]]
    return rounds


@dataclass
class Pairing:
    """Pairs that run at once share uplinks, so nothing is blamed until it has also done badly alone."""

    run: RunTogether
    tolerance: float
    least_speed: Callable[[], float]  # from the site's limit and its baseline, or 0
    trials: list[AllReduceTrial] = field(default_factory=list)
    bad_nodes: dict[str, AllReduceTrial] = field(default_factory=dict)  # each with a good partner
    bad_links: list[AllReduceTrial] = field(default_factory=list)  # between good nodes
    bad_everywhere: AllReduceTrial | None = None
    reference: float | None = None  # the speed of the fast pairs in the first rounds

    @property
    def bound(self) -> float:
        return max(self.least_speed(), (1 - self.tolerance) * (self.reference or 0))

    @property
    def good_nodes(self) -> list[str]:
        """The fastest first."""
        good = sorted((trial for trial in self.trials if not trial.is_bad), key=_speed, reverse=True)
        return list(dict.fromkeys(node for trial in good for node in trial.nodes))

    def search(self, nodes: list[str]) -> None:
        for pairs in rounds_of(nodes):
            self._try(pairs)
            if len(self.trials) >= 3 and all(trial.error for trial in self.trials):
                break  # each further round would wait out the same timeout
        if len(speeds := sorted(filter(None, map(_speed, self.trials)))) > 1:
            self.reference = speeds[math.ceil(FAST_PAIRS * (len(speeds) - 1))]
            self._judge()
        if self.trials and not self.good_nodes:
            again = self._try([tuple(max(self.trials, key=_speed).nodes)])
            self.bad_everywhere = next((trial for trial in again if trial.is_bad), None)
        for node in nodes:
            if self.good_nodes and node not in self.good_nodes:
                self._try_with_a_good_partner(node)
        self._try_links_again()

    def _try_with_a_good_partner(self, node: str) -> None:
        met = {other for trial in self.trials if node in trial.nodes for other in trial.nodes}
        partner = min(self.good_nodes, key=met.__contains__)
        for trial in self._try([tuple(sorted((node, partner)))]):
            if trial.is_bad:
                self.bad_nodes[node] = trial

    def _try_links_again(self) -> None:
        good, latest = set(self.good_nodes), {tuple(trial.nodes): trial for trial in self.trials}
        doubtful = [trial for trial in latest.values() if trial.is_bad and good.issuperset(trial.nodes)]
        for earlier in sorted(doubtful, key=_speed)[:MOST_LINKS_TRIED_AGAIN]:
            self.bad_links += [trial for trial in self._try([tuple(earlier.nodes)]) if trial.is_bad]

    def _try(self, pairs: list[Group]) -> list[AllReduceTrial]:
        self.trials += (new := self.run(pairs))
        self._judge()
        return new

    def _judge(self) -> None:
        bound = self.bound
        for trial in self.trials:
            trial.is_bad = bool(trial.error) or _speed(trial) < bound


def _speed(trial: AllReduceTrial) -> float:
    return trial.bus_bandwidth or 0
