"""One file for each product. Each lists its `NotebookPlatform` classes in `PLATFORMS`, and is found by that."""

import importlib
import pkgutil

from gpuproof.core.outcome import CheckFailed, NotApplicable, Problem
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NOTEBOOK
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.site import Site


def all_platforms() -> dict[str, type[NotebookPlatform]]:
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {platform.name: platform for module in modules for platform in module.PLATFORMS}


def detect_platform(client: Client) -> str:
    return next((name for name, platform in all_platforms().items() if platform.is_installed(client)), "none")


def find_platform(client: Client, site: Site) -> NotebookPlatform:
    named = "jupyterhub" if site.notebooks.used_hub else site.notebooks.platform
    if named == "none":
        raise NotApplicable("the site file says that this cluster has no notebooks")
    if not (platform := all_platforms().get(detect_platform(client) if named == "auto" else named)):
        raise CheckFailed(Problem("no-notebooks", f"the cluster does not serve {NOTEBOOK.api_version} Notebooks"))
    return platform.open(client, site)
