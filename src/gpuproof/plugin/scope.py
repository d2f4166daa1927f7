"""What a run was asked to cover, and what it left out."""

from argparse import Namespace
from pathlib import Path

from gpuproof.core.files import suite_root
from gpuproof.core.outcome import some
from gpuproof.core.shipped import shipped_checks
from gpuproof.plugin.options import node_names
from gpuproof.plugin.rerun import Repeat
from gpuproof.report.results import Scope
from gpuproof.site import Site
from gpuproof.site.presets import find_preset


def open_scope(options: Namespace, site: Site, site_file: Path, repeat: Repeat | None) -> Scope:
    preset, nodes = find_preset(options.preset), node_names(options)
    by_options = {
        "--keep leaves the clean-up untested": options.keep,
        f"--node confines it to {some(nodes)}": nodes,
        "--rerun repeats only a part of an earlier run": repeat,
    }
    return Scope(
        preset=preset.name or None,
        reductions=preset.reductions(site_file, site, options.overrides)
        + [text for text, applies in by_options.items() if applies and preset.must_be_whole],
        class_size=site.scale.notebooks,
        device=site.device,
        overrides=options.overrides,
        excluded_nodes=site.limits.exclude_nodes,
        known_limits=list(map(str, site.perf.known_limits)),
        kept=options.keep,
        nodes=nodes,
        rerun=repeat.scope if repeat else None,
    )


def close_scope(scope: Scope, selected: list[str], deselected: list[str]) -> None:
    """Shipped checks are counted from their source, since pytest may never have been shown their files."""
    begun = set(map(_without_parameters, selected))
    missing = [name for name in checks_in(suite_root()) if name not in begun]
    scope.left_out = missing + [name for name in deselected if _without_parameters(name) not in missing]
    if scope.left_out and find_preset(scope.preset).must_be_whole:
        scope.reductions.append("not every check was selected")


def checks_in(root: Path) -> list[str]:
    """The id of every shipped check, without parameters."""
    return list(shipped_checks(root))


def _without_parameters(check_id: str) -> str:
    return check_id.partition("[")[0]
