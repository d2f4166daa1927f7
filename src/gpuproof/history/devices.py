"""The fleet as the runs last saw it, and when each of its devices was last verified."""

import datetime
import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from gpuproof.history.failures import Failure
from gpuproof.history.run import Run


@dataclass
class Device:
    """A GPU or a slice."""

    uuid: str
    card: str
    node: str = ""
    last_seen: int = 0  # the run, by its place in the history
    offered_then: int = 0  # by its node
    verified: datetime.datetime | None = None
    is_failing: bool = False

    @property
    def is_slice(self) -> bool:
        return self.uuid != self.card


@dataclass
class Card:
    """A card, with the devices of its present layout that a run has seen."""

    uuid: str
    devices: list[Device]
    verified: datetime.datetime | None  # any part of it, in any layout


@dataclass
class Node:
    """A GPU node."""

    name: str
    offered: int  # 0 if no run has counted its devices
    is_excluded: bool
    cards: list[Card] = field(default_factory=list)

    @property
    def devices(self) -> list[Device]:
        return [device for card in self.cards for device in card.devices]

    @property
    def unseen(self) -> int:
        """Devices that no run has held, so that their UUIDs are unknown. A node without a count has at least one."""
        return max(max(self.offered, 1) - len(self.devices), 0)

    @property
    def verified(self) -> list[datetime.datetime | None]:
        """For each of its devices, seen or not, except those that are failing."""
        return [device.verified for device in self.devices if not device.is_failing] + [None] * self.unseen

    @property
    def failing(self) -> int:
        return sum(device.is_failing for device in self.devices)

    @property
    def size(self) -> int:
        return len(self.devices) + self.unseen


@dataclass
class Fleet:
    """What is there now, and the names of the nodes and cards that have gone."""

    nodes: list[Node]
    gone: list[str]


def fleet_of(runs: list[Run], failures: list[Failure]) -> Fleet:
    failing_since = _failing_cards(runs, failures)
    offered: dict[str, int] = {}
    devices: dict[str, Device] = {}
    card_verified: dict[str, datetime.datetime] = {}
    for number, run in enumerate(runs):
        offered |= {node: count or offered.get(node, 0) for node, count in run.offered.items()}
        for seen in run.devices:
            device = devices.get(seen.uuid) or devices.setdefault(seen.uuid, Device(seen.uuid, seen.card))
            device.node, device.last_seen, device.offered_then = seen.node, number, offered.setdefault(seen.node, 0)
            state = "failed" if number >= failing_since.get(seen.card, len(runs)) else seen.state
            if state == "verified":
                device.verified = card_verified[seen.card] = run.started
            if state != "not judged":
                device.is_failing = state == "failed"
    for device in devices.values():
        device.is_failing |= device.card in failing_since
    excluded = runs[-1].excluded_nodes
    present = _present_nodes(runs) | excluded
    by_number = sorted(present, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    nodes = {name: Node(name, offered.get(name, 0), name in excluded) for name in by_number}
    on_node = defaultdict(list)
    for card in _cards(devices, card_verified):
        on_node[card.devices[0].node].append(card)
    for node in nodes.values():
        node.cards = _in_the_present_layout(on_node[node.name], node.offered)
    cards = {card.uuid for node in nodes.values() for card in node.cards}
    gone = sorted({device.card for device in devices.values() if device.node in present} - cards)
    return Fleet(list(nodes.values()), sorted(offered.keys() - present) + gone)


def _failing_cards(runs: list[Run], failures: list[Failure]) -> dict[str, int]:
    """Each with the run that found it. Passing one workload does not clear a card that has failed another."""
    card_of = {each.uuid: each.card for run in runs for each in run.devices}
    latest_first = sorted(failures, key=lambda each: -each.began)
    return {card_of.get(uuid, uuid): failure.began for failure in latest_first for uuid in failure.devices}


def _present_nodes(runs: list[Run]) -> set[str]:
    """A node that a run did not find may only be broken. It has gone if that run missed nothing."""
    present: set[str] = set()
    for run in runs:
        if run.offered and not run.is_partial and not run.missing:
            blamed = {finding.node for check in run.checks.values() for finding in check.findings}
            present &= blamed | run.excluded_nodes
        present |= run.offered.keys() | {device.node for device in run.devices}
    return present


def _cards(devices: dict[str, Device], verified: dict[str, datetime.datetime]) -> list[Card]:
    """Each is where it was last seen, and either whole or in slices as it was then."""
    on_card = defaultdict(list)
    for device in sorted(devices.values(), key=lambda each: -each.last_seen):
        on_card[device.card].append(device)
    return [
        Card(uuid, [e for e in seen if (e.node, e.is_slice) == (seen[0].node, seen[0].is_slice)], verified.get(uuid))
        for uuid, seen in sorted(on_card.items())
    ]


def _in_the_present_layout(cards: list[Card], offered: int) -> list[Card]:
    """The devices that were seen last, as many as the node offers. Older ones were replaced or laid out anew."""
    possible = [each for card in cards for each in card.devices if not each.is_slice or each.offered_then == offered]
    kept: set[str] = set()
    for _, group in itertools.groupby(sorted(possible, key=lambda e: -e.last_seen), key=lambda e: e.last_seen):
        room = offered - len(kept) if offered else len(possible)
        # Of whole cards that were last seen together, nothing tells which one has gone.
        kept |= {each.uuid for place, each in enumerate(group) if room > (place if each.is_slice else 0)}
    is_full = len(kept) >= max(offered, 1)
    for card in cards:
        card.devices = sorted((each for each in card.devices if each.uuid in kept), key=lambda each: each.uuid)
    return [card for card in cards if card.devices or not is_full]
