"""Stand-ins for notebook platforms. A file here adds one by defining a subclass of `Platform` with a name."""

import importlib
import pkgutil

from gpuproof.sandbox.platforms.base import Platform

PLATFORMS: dict[str, type[Platform]] = {
    found.name: found
    for module in pkgutil.iter_modules(__path__)
    for found in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(found, type) and issubclass(found, Platform) and found.name
}
