"""The fleets that the sandbox can simulate."""

from collections.abc import Callable

from gpuproof.sandbox.world.hardware import A100, H100, T4, install_cards
from gpuproof.sandbox.world.node import Node

SEVEN_SLICES = ("1g.5gb",) * 7
BALANCED = ("1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb")


def campus() -> list[Node]:
    return [*sliced(nodes=8, cards=4), *_whole(nodes=2, cards=4), *_one_of_each_other_kind(cards=2), *_cpu(2)]


def small() -> list[Node]:
    return [*sliced(nodes=2, cards=1), *_whole(nodes=1, cards=2), *_cpu(1)]


def varied() -> list[Node]:
    """The small fleet, with every other way to offer a GPU."""
    return [*small(), *_one_of_each_other_kind(cards=1)]


FLEETS: dict[str, Callable[[], list[Node]]] = {"campus": campus, "small": small, "varied": varied}


def sliced(nodes: int, cards: int) -> list[Node]:
    return [Node(name, install_cards(name, A100, cards, SEVEN_SLICES)) for name in _names("a100", nodes)]


def _whole(nodes: int, cards: int) -> list[Node]:
    return [Node(name, install_cards(name, H100, cards)) for name in _names("h100", nodes)]


def _cpu(nodes: int) -> list[Node]:
    return [Node(name) for name in _names("cpu", nodes)]


def _one_of_each_other_kind(cards: int) -> list[Node]:
    return [
        Node("mixed-1", install_cards("mixed-1", A100, cards, BALANCED), mig_strategy="mixed"),
        Node("timesliced-1", install_cards("timesliced-1", T4, cards), sharing="time-slicing", replicas=4),
        Node("mps-1", install_cards("mps-1", T4, 1), sharing="mps", replicas=2),
        Node("dra-1", install_cards("dra-1", A100, 2), dra=True),
        Node("dra-2", install_cards("dra-2", A100, 1, BALANCED), dra=True),
    ]


def _names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(1, count + 1)]
