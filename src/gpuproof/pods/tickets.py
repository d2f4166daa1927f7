"""What a vendor's support ticket needs to know about the cards that a problem concerns."""

from collections.abc import Iterable
from dataclasses import replace

from gpuproof.core.outcome import Problem
from gpuproof.kube.kinds import Object

FACTS = {"model": "card_name", "PCI address": "pci_address", "serial number": "serial", "VBIOS": "vbios"}
MOST_CARDS = 16


def with_ticket(problem: Problem, devices: Iterable[tuple[str, Object]], *, whole_cards: bool = False) -> Problem:
    """`devices` are NVML's descriptions, each with its node. With `whole_cards`, no slice is to blame."""
    uuids: list[str] = []
    cards = {}
    for node, device in devices:
        card = str(device.get("card_uuid", device["uuid"]))
        uuids += [card] if whole_cards else [card, device["uuid"]]
        cards[card] = node, {label: str(device[key]) for label, key in FACTS.items() if device.get(key)}
    if len(cards) == 1:
        ((card, (_, facts)),) = cards.items()
        rows = {"card": card, **facts}
    else:
        rows = {
            card: ", ".join([f"on {node}", *(f"{label} {fact}" for label, fact in facts.items())])
            for card, (node, facts) in list(cards.items())[:MOST_CARDS]
        }
    return replace(problem, devices=list(dict.fromkeys(uuids)), details=problem.details | rows)
