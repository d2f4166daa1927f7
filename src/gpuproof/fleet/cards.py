"""How much of a card a MIG slice takes, and whether a node's cards can hold all that it offers."""

import math
import re
from collections import Counter
from fractions import Fraction

from gpuproof.fleet.clouds import CloudGpus
from gpuproof.fleet.devices import Pool

PROFILE = re.compile(r"((?P<part>\d+)c\.)?(?P<compute>\d+)g\.(?P<gigabytes>\d+)gb")
MEMORY_UNITS = 8
USUAL_COMPUTE_UNITS = 7
FEWER_COMPUTE_UNITS = {r"\bA30X?\b": 4, r"RTX-PRO-6000": 4, r"RTX-PRO-5000": 2}

Labels = dict[str, str]  # without the prefix nvidia.com/


def nvidia_labels(labels: dict[str, str]) -> Labels:
    return {key.removeprefix("nvidia.com/"): text for key, text in labels.items()}


def compute_units_of_card(model: str) -> int:
    return next((units for name, units in FEWER_COMPUTE_UNITS.items() if re.search(name, model)), USUAL_COMPUTE_UNITS)


def compute_units_of_slice(profile: str) -> int:
    """A 3g.20gb has 3, and its part 1c.3g.20gb has 1. An unknown name has 0."""
    named = PROFILE.match(profile)
    return int(named["part"] or named["compute"]) if named else 0


def counts_cards(labels: Labels, pools: list[Pool]) -> bool:
    """Whether the node uses the mixed strategy, under which gpu.count is its cards, whole or partitioned.

    Under the single strategy a partitioned node's gpu.count is its slices, and nothing tells how many cards it has.
    """
    is_mixed = labels.get("mig.strategy") == "mixed" or any(_name(pool).startswith("mig-") for pool in pools)
    return is_mixed and labels.get("gpu.count", "").isdecimal() and "-MIG-" not in labels.get("gpu.product", "")


def unexplained_replicas(labels: Labels, cloud: CloudGpus, pool: Pool, pools: list[Pool]) -> tuple[int, int]:
    """The whole cards and the shares of each, if the pool is an exact multiple of them that no label explains."""
    cards = _number(labels, "gpu.count") if "gpu.count" in labels else cloud.cards
    if pool.kind.is_slice or labels.get("gpu.replicas") == "0":
        return 0, 0
    whole = cards - _partitioned(labels, pools)[0]
    # As many as all its cards is the mark of a device plugin that also offers the partitioned ones.
    is_explained = pool.capacity <= whole * pool.replicas or pool.capacity == cards * pool.replicas
    is_multiple = whole > 0 and pool.capacity % whole == 0 and not is_explained
    return (whole, pool.capacity // whole) if is_multiple else (0, 0)


def against_the_cloud(cloud: CloudGpus, pools: list[Pool]) -> str | None:
    """What is wrong, if the node offers what its machine cannot have. A cloud's count does not fall with a lost GPU."""
    for pool in pools:
        devices, rest = divmod(pool.capacity, pool.replicas)
        offered = f"{pool.capacity} {pool.kind.resource} are offered"
        if rest and cloud.replicas:
            return f"the cloud's labels share each GPU {pool.replicas} ways, but {offered}"
        if not cloud.cards or len(pools) > 1:
            continue
        if pool.kind.is_slice:
            slices = Counter({pool.kind.profile: devices})
            is_possible = _fewest_cards(slices, compute_units_of_card(pool.kind.model), 0) <= cloud.cards
        else:
            is_possible = devices == cloud.cards
        if not is_possible:
            return f"the cloud's labels count {_count(cloud.cards, 'card')}, but {offered}"
    return None


def more_than_the_cards_hold(labels: Labels, pools: list[Pool]) -> str | None:
    """What is wrong, if the node offers devices that cannot exist."""
    if not counts_cards(labels, pools):
        return None
    cards, (partitioned, slices) = int(labels["gpu.count"]), _partitioned(labels, pools)
    whole = sum(_devices(pool) for pool in pools if not pool.kind.is_dra and not pool.kind.is_slice)
    listed = ", ".join(f"{count} x {profile}" for profile, count in sorted(slices.items()))
    if partitioned > cards:
        return f"the node has {_count(cards, 'card')}, but its slices ({listed}) need at least {partitioned}"
    if whole > cards - partitioned:
        taken = f" and its slices ({listed}) take {partitioned}" if slices else ""
        return f"the node has {_count(cards, 'card')}{taken}, so it cannot have the {_offer(whole)}"
    if whole and labels.get("gpu.replicas") == "0":  # GPU Feature Discovery's way to say that no card is whole
        return f"MIG is enabled on every card of the node, so it cannot have the {_offer(whole)}"
    return None


def _partitioned(labels: Labels, pools: list[Pool]) -> tuple[int, Counter[str]]:
    """The fewest cards that the node's slices take, and those slices by profile."""
    model, slices = labels.get("gpu.product", "").removesuffix("-SHARED"), Counter[str]()
    for pool in (pool for pool in pools if pool.kind.is_slice and not pool.kind.is_dra):
        # On a node with two models, gpu.count counts only the one that gpu.product names.
        if labels.get(f"{_name(pool)}.product", model).partition("-MIG-")[0] == model:
            slices[pool.kind.profile] += _devices(pool)
    return _fewest_cards(slices, compute_units_of_card(model), _number(labels, "gpu.memory")), slices


def _devices(pool: Pool) -> int:
    return math.ceil(pool.capacity / pool.replicas)


def _fewest_cards(slices: Counter[str], compute_units: int, card_mebibytes: int) -> int:
    """A lower bound, so that no possible layout is refused. Memory can run out first, as with 1g.20gb on 80 GB."""
    compute, memory, fewest = Fraction(0), Fraction(0), 0
    for profile, count in slices.items():
        if not (named := PROFILE.match(profile)):
            continue
        # A slice's name rounds its memory, which is really a whole number of eighths of the card.
        eighths = round(MEMORY_UNITS * int(named["gigabytes"]) * 1024 / card_mebibytes) if card_mebibytes else 0
        instances = Fraction(count * compute_units_of_slice(profile), max(int(named["compute"]), 1))
        compute_share, memory_share = Fraction(int(named["compute"]), compute_units), Fraction(eighths, MEMORY_UNITS)
        compute += instances * compute_share
        memory += instances * memory_share
        if largest := max(compute_share, memory_share):  # a slice cannot span two cards
            fewest = max(fewest, math.ceil(instances / max(1 // largest, 1)))
    return max(fewest, math.ceil(compute), math.ceil(memory))


def _name(pool: Pool) -> str:
    return pool.kind.resource.removeprefix("nvidia.com/").removesuffix(".shared")


def _number(labels: Labels, key: str) -> int:
    return int(labels[key]) if labels.get(key, "").isdecimal() else 0


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _offer(whole: int) -> str:
    return f"{_count(whole, 'whole GPU')} that it offers"
