"""Faults by name. Each is a function that edits the world before it starts; its docstring describes the cluster."""

import inspect
from collections.abc import Callable

from gpuproof.sandbox.faults import (
    autoscaling,
    gpus,
    launching,
    monitoring,
    nuisances,
    platforms,
    queues,
    tenants,
    waste,
)
from gpuproof.sandbox.world.settings import World

FAULTS: dict[str, Callable[[World], None]] = {
    name.replace("_", "-"): function
    for module in (launching, autoscaling, gpus, monitoring, nuisances, platforms, queues, tenants, waste)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
}
