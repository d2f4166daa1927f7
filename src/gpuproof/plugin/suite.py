"""Loads the shipped checks and fixtures beside a site's own, and gives every check a unique id.

A site may have packages named `tests` and `fixtures` too, so ours are imported under `gpuproof.suite`.
"""

import importlib
import pkgutil
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

import pytest

from gpuproof.core.files import suite_root
from gpuproof.core.shipped import SHIPPED_PREFIX, is_bare_selector, is_shipped, path_in

PACKAGE = "gpuproof.suite"
ROOT = suite_root()
FIXTURE_TYPE = type(pytest.fixture(lambda: None))


class ShippedModule(pytest.Module):
    """A file of shipped checks, which a site's packages, fixtures and naming rules cannot change."""

    def _getobj(self) -> ModuleType:
        parts = self.path.resolve().relative_to(ROOT).with_suffix("").parts
        module = importlib.import_module(".".join([PACKAGE, *parts]))
        if self.config.option.showfixtures:  # pytest cannot sort a list that has one fixture in several files
            return module
        # A fixture in the file itself wins over a namesake in a site's conftest.py.
        for fixtures in fixture_modules():
            for name, value in vars(fixtures).items():
                if isinstance(value, FIXTURE_TYPE):
                    vars(module).setdefault(name, value)
        return module

    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")

    def classnamefilter(self, name: str) -> bool:
        return False


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """This is the first hook that pytest calls, so the fixtures come before any that a site defines."""
    for module in fixture_modules():
        pluginmanager.register(module)
    # Our conftest.py only loads this plugin. Importing it would put our `tests` on sys.path, ahead of a site's.
    if not pluginmanager.has_plugin(conftest := str(ROOT / "conftest.py")):
        pluginmanager.register(ModuleType("conftest"), conftest)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """pytest has chosen its rootdir and configuration file by now, from the site's paths alone."""
    early = early_config.known_args_namespace
    early.file_or_dir = [_located(selector) for selector in early.file_or_dir]


def pytest_configure(config: pytest.Config) -> None:
    config.args = [_located(selector) for selector in config.args]


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if is_shipped(path, ROOT):  # not a Package, which would import `tests`
        return pytest.Dir.from_parent(parent, path=path)
    if path.resolve() == ROOT:  # straight under the session, or -k would match the folders that we are installed in
        return pytest.Dir.from_parent(parent.session, path=path)
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, Sequence[pytest.Collector], Sequence[pytest.Collector]]:
    collectors = yield
    if not is_shipped(parent.path, ROOT):
        return collectors
    if not file_path.match("test_*.py"):
        return []
    return [ShippedModule.from_parent(parent, path=file_path, nodeid=file_id(file_path, parent.config))]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    """Make pytest's id the check's id, so that --lf and --deselect tell namesakes apart too."""
    name, rootdir = file_id(module_path, parent.config), parent.config.rootpath
    if module_path.is_relative_to(rootdir) and name == str(module_path.relative_to(rootdir)):
        return None
    return pytest.Module.from_parent(parent, path=module_path, nodeid=name)


def file_id(file: Path, config: pytest.Config) -> str:
    """It depends on where the file is, never on what else the run has selected."""
    if is_shipped(file.parent, ROOT):
        return str(file.resolve().relative_to(ROOT))
    project = config.rootpath if config.inipath else config.invocation_params.dir
    if not file.is_relative_to(project):
        return str(file)
    name = str(file.relative_to(project))
    return f"./{name}" if is_bare_selector(name) and (ROOT / name).exists() else name


def check_id(node: pytest.Item | pytest.Collector) -> str:
    _, separator, name = node.nodeid.partition("::")
    return file_id(node.path, node.config) + separator + name


def selector_of(item: pytest.Item) -> str:
    """What selects this check from any folder."""
    return check_id(item) if is_shipped(item.path.parent, ROOT) else f"{item.path}::{item.nodeid.partition('::')[2]}"


def _located(selector: str) -> str:
    """To pytest, a path that exists here keeps its usual meaning."""
    path = path_in(selector)
    if selector.startswith(SHIPPED_PREFIX) or (
        is_bare_selector(selector) and not path.exists() and (ROOT / path).exists()
    ):
        return f"{ROOT}/{selector.removeprefix(SHIPPED_PREFIX)}"
    return selector


def fixture_modules() -> list[ModuleType]:
    """Import every file in the shipped `fixtures` folder."""
    if PACKAGE not in sys.modules:
        spec = ModuleSpec(PACKAGE, None, is_package=True)
        spec.submodule_search_locations = [str(ROOT)]
        sys.modules[PACKAGE] = module_from_spec(spec)
    found = pkgutil.iter_modules([str(ROOT / "fixtures")], f"{PACKAGE}.fixtures.")
    return [importlib.import_module(module.name) for module in found]
