"""Faults of the GPUs. One that strikes a single device strikes the fourth of a100-2."""

from gpuproof.sandbox.hardware import Device
from gpuproof.sandbox.world import World


def slow_gpu(world: World) -> None:
    """has one slow device"""
    _victim(world).speed *= 0.6


def _victim(world: World) -> Device:
    return world.node("a100-2").devices[3]
