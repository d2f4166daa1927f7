"""Faults between an idle GPU and its alert."""

from gpuproof.sandbox.world import World


def rule_not_loaded(world: World) -> None:
    """stores the rule, but Prometheus never selects it"""
    world.rule_labels = {"app": "gpu-alerts"}
