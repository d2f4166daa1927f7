"""Our markers, the checks that a preset takes, and the checks that a run leaves out."""

from collections.abc import Generator
from fnmatch import fnmatch
from pathlib import Path

import pytest

from gpuproof.core.shipped import holds_checks, is_shipped
from gpuproof.plugin.options import node_names
from gpuproof.plugin.rerun import REPEAT
from gpuproof.plugin.suite import ROOT, check_id, file_id
from gpuproof.site.presets import ALL_PRESETS, find_preset, presets_taking

MARKERS = {
    **{preset.name: preset.marker_help for preset in ALL_PRESETS.values()},
    "whole_fleet": "the check waits for the others to give back their devices, and then has the fleet to itself.",
    "at_scale": "the check launches as many pods or notebooks as a class has students. --node leaves it out.",
    "across_nodes": "the check needs several nodes together. A single --node leaves it out; --rerun gives it all.",
    "runs_last": "the check begins once all the others have ended, even under -n.",
    "needs_jupyter": "the check launches notebooks, so it needs a notebook platform. The marker itself skips nothing.",
    "needs_prometheus": "the check reads the cluster's Prometheus. The marker itself skips nothing.",
}


class Selection:
    """Applies the preset, --node and --rerun, and remembers what pytest found, to tell which checks were left out."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._found: dict[str, None] = {}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Add the wider presets' markers, so that `-m nightly` selects what `--preset nightly` does."""
        written = markers_of(item)
        for name in presets_taking(written):
            if name not in written:
                item.add_marker(name)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if others := [item for item in items if not self._takes(item)]:
            self._config.hook.pytest_deselected(items=others)
            items[:] = [item for item in items if self._takes(item)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Selecting one check by its id deselects nothing, but pytest finds the rest of its file here."""
        report = yield
        if isinstance(collector, pytest.File | pytest.Class):
            self._found.pop(check_id(collector), None)  # a class stands for its checks until they are found
            self._found |= dict.fromkeys(map(check_id, report.result))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, bool | None]:
        is_ignored = yield
        if is_ignored and self._hides_checks(collection_path):
            self._found[file_id(collection_path, self._config)] = None
        return is_ignored

    def left_out(self, items: list[pytest.Item]) -> list[str]:
        selected = set(map(check_id, items))
        return [name for name in self._found if name not in selected]

    def _takes(self, item: pytest.Item) -> bool:
        """A class is never shrunk to fit a few nodes, so --node leaves its checks out."""
        option, markers, repeat = self._config.option, markers_of(item), self._config.stash.get(REPEAT, None)
        nodes = len(node_names(option))
        needs_more_nodes = (nodes and "at_scale" in markers) or (nodes == 1 and "across_nodes" in markers)
        is_asked_for = find_preset(option.preset).includes(markers) and (not repeat or repeat.includes(item))
        return is_asked_for and not needs_more_nodes

    def _hides_checks(self, path: Path) -> bool:
        """Whether --ignore or --ignore-glob takes a site's checks out of a folder that the run was given."""
        option, here = self._config.option, self._config.invocation_params.dir
        ignored = [(here / each).resolve() for each in option.ignore or []]
        patterns = [str(here / each) for each in option.ignore_glob or []]
        folders = [(here / selector).resolve() for selector in self._config.args]
        return (
            (path.resolve() in ignored or any(fnmatch(str(path), pattern) for pattern in patterns))
            and any(path.resolve().is_relative_to(folder) for folder in folders)
            and not is_shipped(path, ROOT)  # those are counted from their source
            and holds_checks(path)
        )


SELECTION = pytest.StashKey[Selection]()


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {description}")
    config.stash[SELECTION] = Selection(config)
    config.pluginmanager.register(config.stash[SELECTION])


def markers_of(item: pytest.Item) -> list[str]:
    """The names of our markers on a check."""
    return [name for name in MARKERS if item.get_closest_marker(name)]
