"""A plan's MIG layouts as a configuration for NVIDIA's mig-parted. gpuproof never applies it."""

from collections import Counter, defaultdict
from typing import Any

import yaml

from gpuproof.packing.demand import Gpu
from gpuproof.packing.layouts import Layout
from gpuproof.packing.plan import Plan

HEADING = "# Recommended by gpuproof plan, and not applied. Changing a node's layout evicts the work on its GPUs.\n"
HEADING += "# A node with more than one kind of device needs the MIG strategy 'mixed'.\n"


def as_mig_parted(plan: Plan, types: list[Gpu]) -> str:
    """One configuration for each way in which a node's cards are cut."""
    configs: dict[str, Any] = {}
    comments = []
    for gpu in (gpu for gpu in types if gpu.mig):
        cards = [card for card in plan.gpus if (card.gpu, card.slice, card.share) == (gpu.name, gpu.slice, gpu.share)]
        cuts = sorted(
            (tuple(sorted(each.slice for each in card.tenants if each.slice)) for card in cards), reverse=True
        )
        cuts += [()] * (-len(cuts) % gpu.per_node)
        nodes = Counter(tuple(cuts[first : first + gpu.per_node]) for first in range(0, len(cuts), gpu.per_node))
        for node, count in nodes.items():
            name = f"gpuproof-{len(configs) + 1}"
            configs[name] = _entries(node)
            comments.append(f"# {name}: for {count} of the nodes with {gpu.per_node} {gpu.name}\n")
    document = yaml.safe_dump({"version": "v1", "mig-configs": configs}, sort_keys=False, default_flow_style=None)
    return HEADING + ("".join(comments) or "# The plan cuts no card.\n") + document


def _entries(node: tuple[Layout, ...]) -> list[dict[str, Any]]:
    indices = defaultdict(list)
    for index, layout in enumerate(node):
        indices[layout].append(index)
    return [
        {"devices": devices if len(indices) > 1 else "all", "mig-enabled": bool(layout)}
        | ({"mig-devices": dict(Counter(layout))} if layout else {})
        for layout, devices in indices.items()
    ]
