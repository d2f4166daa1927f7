"""Divides nodes into waves, each of which holds no more devices than the run may."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.pods.cohort import MOST_COMMANDS


def devices_in(placements: Iterable[Placement]) -> int:
    return sum(placement.count for placement in placements)


def in_waves(placements: Iterable[Placement], cap: int | None, most_pods: int = MOST_COMMANDS) -> list[list[Placement]]:
    """Whole nodes, each in the first wave that has room. Each pod needs a connection, so pods are limited too."""
    on_node = defaultdict(list)
    for placement in placements:
        on_node[placement.node].append(placement)
    waves: list[list[Placement]] = []

    def has_room(wave: list[Placement], node: list[Placement]) -> bool:
        return len(wave) + len(node) <= most_pods and (not cap or devices_in(wave + node) <= cap)

    for node in on_node.values():
        if wave := next((wave for wave in waves if has_room(wave, node)), None):
            wave += node
        else:
            waves.append(node)
    return waves


def still_free(placements: list[Placement], fleet: Fleet) -> list[Placement]:
    """Other people's pods come and go while earlier waves run."""
    usable = [pool for pool in fleet.intended if not pool.obstacle]
    free = Counter({pool.key: pool.free for pool in usable if not pool.may_share_with_tenants})
    kept = []
    for placement in placements:
        free[placement.pool_key] -= placement.count
        if free[placement.pool_key] >= 0 and any(pool.node == placement.node for pool in usable):
            kept.append(placement)
    return kept
