"""Faults by name. Each is a function that edits the world before it starts; its docstring describes the cluster."""

import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module

from gpuproof.sandbox.world.settings import World

FAULTS: dict[str, Callable[[World], None]] = {
    name.replace("_", "-"): function
    for module in (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
}
