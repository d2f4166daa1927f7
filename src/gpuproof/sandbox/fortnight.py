"""Fourteen nights of a small cluster: other people's jobs, a driver upgrade, a new MIG layout and a fading card."""

import random

from gpuproof.sandbox.embedded import DEFAULT_PLATFORM
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.sandbox.world.fleets import BALANCED, SEVEN_SLICES
from gpuproof.sandbox.world.hardware import A100, DRIVER, H100, install_cards
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import World

BUSY = {
    1: ("a100-1", "h100-1"),
    2: ("a100-1", "h100-2"),
    3: ("a100-2", "h100-1"),
    12: ("a100-1",),
    13: ("a100-1",),
    14: ("a100-1",),
}
UPGRADE, NEW_LAYOUT, FADING = 6, 8, 6  # the first night of each
NEW_DRIVER = "590.48.01"
# It starts out a little better than its siblings, so that only its own past shows the first of its loss.
FADING_SPEEDS = (*[1.03] * (FADING - 1), 1.01, 0.985, 0.96, 0.95, 0.94, 0.925, 0.885, 0.865, 0.85)
NOISE = 0.004  # from night to night
EVENTS = {
    1: "half of the nodes are busy, others each night",
    4: "the fleet is free",
    UPGRADE: "h100-1 gets a new driver, and a card of h100-2 begins to fade",
    UPGRADE + 1: "the other nodes get that driver too",
    NEW_LAYOUT: "a100-2 gets a new MIG layout",
    12: "a long job takes a100-1",
}


def world_on(night: int) -> World:
    nodes = [
        Node("a100-1", install_cards("a100-1", A100, 1, SEVEN_SLICES)),
        Node("a100-2", install_cards("a100-2", A100, 1, SEVEN_SLICES)),
        Node("h100-1", install_cards("h100-1", H100, 2)),
        Node("h100-2", install_cards("h100-2", H100, 2)),
        Node("cpu-1"),
    ]
    world = World(nodes, DEFAULT_PLATFORM, class_size=10)
    if night >= NEW_LAYOUT:
        _lay_out_anew(world.node("a100-2"))
    world.node("h100-2").devices[1].speed = FADING_SPEEDS[night - 1]
    seeded = random.Random(night)
    for node in nodes:
        for device in node.devices:
            device.speed *= seeded.gauss(1, NOISE)
            device.driver = NEW_DRIVER if night >= UPGRADE + (node.name != "h100-1") else DRIVER
    world.site["gpus.drivers"] = [NEW_DRIVER if night > UPGRADE else DRIVER]
    for name in BUSY.get(night, ()):
        gpus = len(world.node(name).devices)
        world.objects.append(waiting_pod(f"thesis-{name}", "research", gpus=gpus, nodeName=name))
    return world


def _lay_out_anew(node: Node) -> None:
    """The card keeps its UUID, and its slices get new ones."""
    card = node.devices[0].card_uuid
    node.devices, node.mig_strategy = install_cards(f"{node.name} anew", A100, 1, BALANCED), "mixed"
    for device in node.devices:
        device.card_uuid = card
