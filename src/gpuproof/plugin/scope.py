"""What a run was asked to cover, and what it left out."""

import ast
import shlex
from argparse import Namespace
from pathlib import Path

from gpuproof.report.results import Scope
from gpuproof.site import Site
from gpuproof.site.presets import find_preset


def open_scope(options: Namespace, site: Site, site_file: Path) -> Scope:
    preset = find_preset(options.preset)
    return Scope(
        preset=preset.name or None,
        reductions=preset.reductions(site_file, site, options.overrides),
        class_size=site.scale.notebooks,
        device=site.device,
        overrides=options.overrides,
        excluded_nodes=site.limits.exclude_nodes,
        kept=options.keep,
    )


def close_scope(scope: Scope, root: Path, collected: list[str]) -> None:
    names = {check_id.partition("[")[0] for check_id in collected}
    scope.left_out = [name for name in checks_in(root) if name not in names]
    if scope.left_out and find_preset(scope.preset).must_be_whole:
        scope.reductions.append("not every check was selected")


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
