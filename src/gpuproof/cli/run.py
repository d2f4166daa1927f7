"""`gpuproof run`: replaces itself with pytest, on the shipped checks, a site's own, or both."""

import os
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.cli.options import Faults, Fleet, Overrides, Platform
from gpuproof.core.files import suite_root
from gpuproof.core.outcome import InputError
from gpuproof.core.shipped import SHIPPED_PREFIX, holds_checks, is_bare_selector, is_shipped, path_in

# pytest options whose value can look like a path but selects nothing.
TAKE_A_VALUE = (
    *("-c", "-k", "-m", "-n", "-o", "-p", "-W"),
    *("--deselect", "--ignore", "--ignore-glob", "--rootdir", "--confcutdir", "--config-file", "--basetemp"),
    *("--junitxml", "--junit-xml", "--alluredir", "--log-file"),
)


def run(
    context: typer.Context,
    site: Annotated[str | None, typer.Option(metavar="FILE", help="The site file of the cluster to check.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Check a local, simulated cluster.")] = False,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="How much to check: smoke, nightly, semester or node.")
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NAME", help="Check only this node, cordoned or not. Repeat it for more."),
    ] = None,
    rerun: Annotated[
        str | None, typer.Option(metavar="DIR", help="Repeat what failed or was not verified in that run.")
    ] = None,
    faults: Faults = None,
    fleet: Fleet = None,
    platform: Platform = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under the site's history, or reports/.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the run's objects, for timeouts.keep.")] = False,
) -> None:
    """Run the checks. Other arguments go to pytest: tests/scale, ./tests, -k matmul, -m smoke, -n 4, -v."""
    if (site is not None) == sandbox and (sandbox or rerun is None):
        raise InputError("give either --site FILE or --sandbox")
    values = {"site": site, "preset": preset, "fleet": fleet, "platform": platform, "out": out, "rerun": rerun}
    ours = [f"--{name}={value}" for name, value in values.items() if value is not None]
    ours += [f"--fault={name}" for name in faults or []] + [f"--set={assignment}" for assignment in overrides or []]
    ours += [f"--node={name}" for name in nodes or []]
    ours += ["--sandbox"] * sandbox + ["--keep"] * keep
    ours += ["-v"] * context.find_root().params["verbose"]
    arguments = pytest_arguments(context.args if rerun is None else with_checks_of(rerun, context.args))
    os.execv(sys.executable, [sys.executable, "-P", "-m", "gpuproof.plugin", *ours, *arguments])


def with_checks_of(earlier_run: str, arguments: list[str]) -> list[str]:
    """pytest finds a site's own checks only in the files that it is given. The plugin picks among them."""
    from gpuproof.report.results import load_run_to_repeat

    selectors = [check.selector for check in load_run_to_repeat(earlier_run).unpassed]
    own = {path_in(selector) for selector in selectors if not is_bare_selector(selector)}
    names_checks = any(
        _selects(before, argument) or (_is_positional(before, argument) and _in_the_suite(argument, suite_root()))
        for before, argument in pairwise(["", *arguments])
    )
    if names_checks:
        return arguments
    files = sorted(str(file.absolute()) for file in own if file.is_file())
    return [*files, *[f"{SHIPPED_PREFIX}tests"] * any(map(is_bare_selector, selectors)), *arguments]


def pytest_arguments(arguments: list[str]) -> list[str]:
    """With a site's own checks, pytest looks for the site's configuration. Without, nothing of this folder is read."""
    root = suite_root()
    resolved = under_root(arguments, root)
    if any(_selects(before, argument) for before, argument in pairwise(["", *resolved])):
        return ["-p", "gpuproof.plugin", *resolved]
    # pytest's own choice for its cache would be inside the installed package.
    cache = Path(".pytest_cache").absolute() if os.access(".", os.W_OK) else os.path.expanduser("~/.cache/gpuproof")
    settings = ["-c", str(root / "pytest.ini"), f"--rootdir={root}", f"--confcutdir={root}"]
    if not any(argument.endswith("no:cacheprovider") for argument in arguments):
        settings += ["-o", f"cache_dir={cache}"]
    return ["-p", "gpuproof.plugin", *settings, *resolved]


def under_root(arguments: list[str], root: Path) -> list[str]:
    """Mark the arguments that name shipped checks. If no argument names any check, add all the shipped ones."""
    resolved: list[str] = []
    selects = False
    for before, argument in pairwise(["", *arguments]):
        flag = "--ignore=" if argument.startswith("--ignore=") else ""
        if flag or before == "--ignore":
            shipped = _in_the_suite(argument.removeprefix(flag), root)
            argument = f"{flag}{root / shipped}" if shipped else argument
        elif _is_positional(before, argument) and (shipped := _in_the_suite(argument, root)):
            path = path_in(argument)
            if is_bare_selector(argument) and _is_here(path, root) and f"./{path}" not in arguments:
                print(f"{path} means gpuproof's own checks. For those in this folder, write ./{path}", file=sys.stderr)
            argument, selects = SHIPPED_PREFIX + shipped, True
        elif _selects(before, argument):
            selects = True
        resolved.append(argument)
    return resolved if selects else [f"{SHIPPED_PREFIX}tests", *resolved]


def _in_the_suite(selector: str, root: Path) -> str | None:
    """Return the selector as it reads from the suite's root, or None if it names no shipped checks."""
    selector = selector.removeprefix(SHIPPED_PREFIX)
    path, (_, separator, name) = path_in(selector), selector.partition("::")
    if not is_bare_selector(selector):
        return f"{path.resolve().relative_to(root)}{separator}{name}" if is_shipped(path, root) else None
    if not os.path.exists(root / path):
        if _is_here(path, root):
            return None
        raise InputError(
            f"neither the suite nor this folder has {selector}; gpuproof run --sandbox --collect-only lists the checks"
        )
    return selector


def _is_here(path: Path, root: Path) -> bool:
    return os.path.exists(path) and not is_shipped(path, root)


def _is_positional(before: str, argument: str) -> bool:
    return not argument.startswith("-") and before not in TAKE_A_VALUE


def _selects(before: str, argument: str) -> bool:
    """Whether it names a site's own checks. After a long option that we do not know, it may be that option's value."""
    if not _is_positional(before, argument) or argument.startswith(SHIPPED_PREFIX):
        return False
    path, may_be_a_value = path_in(argument), before.startswith("--") and "=" not in before
    if not os.path.isdir(path):
        return path.suffix == ".py"
    return holds_checks(path) or not may_be_a_value
