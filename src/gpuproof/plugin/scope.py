"""What a run was asked to cover, and what it left out."""

import ast
import shlex
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import pytest

from gpuproof.core.files import suite_root
from gpuproof.report.results import Scope
from gpuproof.site import Site
from gpuproof.site.presets import find_preset


def open_scope(options: Namespace, site: Site, site_file: Path) -> Scope:
    preset = find_preset(options.preset)
    return Scope(
        preset=preset.name or None,
        reductions=preset.reductions(site_file, site, options.overrides)
        + ["--keep leaves the clean-up untested"] * (options.keep and preset.must_be_whole),
        class_size=site.scale.notebooks,
        device=site.device,
        overrides=options.overrides,
        excluded_nodes=site.limits.exclude_nodes,
        kept=options.keep,
    )


def close_scope(scope: Scope, collected: list[str]) -> None:
    """Against the shipped checks, wherever pytest was started."""
    names = {check_id.partition("[")[0] for check_id in collected}
    scope.left_out = [name for name in checks_in(suite_root()) if name not in names]
    if scope.left_out and find_preset(scope.preset).must_be_whole:
        scope.reductions.append("not every check was selected")


def selector_of(item: pytest.Item) -> str:
    """A shipped check is named from the suite's root, and a site's own by its whole path."""
    file, root = item.path.resolve(), suite_root()
    shown = file.relative_to(root) if file.is_relative_to(root / "tests") else item.path
    return f"{shown}::{item.nodeid.partition('::')[2]}"


def unique_ids(items: list[pytest.Item]) -> dict[pytest.Item, str]:
    """A site's own check keeps pytest's id, unless another check has that too."""
    selectors = {item: selector_of(item) for item in items}
    owners = defaultdict(set, {name: {name} for name in checks_in(suite_root())})
    for item, selector in selectors.items():
        owners[item.nodeid.partition("[")[0]].add(selector.partition("[")[0])
    ambiguous = {name for name, checks in owners.items() if len(checks) > 1}
    return {
        item: selector if selector.startswith("tests/") or item.nodeid.partition("[")[0] in ambiguous else item.nodeid
        for item, selector in selectors.items()
    }


def checks_in(root: Path) -> list[str]:
    """Every check of the suite, whatever pytest was told to collect."""
    return [
        f"{file.relative_to(root)}::{node.name}"
        for file in sorted(root.glob("tests/**/test_*.py"))
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    ]


def rerun_command(options: Namespace) -> str:
    """With no preset that must be whole, under which one check alone could never pass."""
    preset = find_preset(options.preset)
    values = {"site": options.site, "fleet": options.fleet, "platform": options.platform}
    flags = [] if options.site else ["--sandbox"]
    flags += [f"--{name}={value}" for name, value in values.items() if value]
    flags += [f"--preset={preset.name}"] * bool(preset.name and not preset.must_be_whole)
    flags += [f"--fault={name}" for name in options.fault] + [f"--set={each}" for each in options.overrides]
    return shlex.join(["gpuproof", "run", *flags])
