"""`gpuproof run`: becomes pytest, on the suite that is installed with this package."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.cli.options import Faults, Fleet, Overrides, Platform
from gpuproof.core.files import suite_root
from gpuproof.core.outcome import InputError

# pytest options whose value can look like a path but selects nothing.
TAKE_A_VALUE = (
    "-k",
    "-m",
    "-n",
    "-o",
    "-p",
    "-W",
    "--deselect",
    "--ignore",
    "--ignore-glob",
    "--junitxml",
    "--junit-xml",
    "--basetemp",
)


def run(
    context: typer.Context,
    site: Annotated[str | None, typer.Option(metavar="FILE", help="The site file of the cluster to check.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Check a local, simulated cluster.")] = False,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="How much to check: smoke, nightly or semester.")
    ] = None,
    faults: Faults = None,
    fleet: Fleet = None,
    platform: Platform = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: a new folder under reports/.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the run's objects, for timeouts.keep.")] = False,
) -> None:
    """Run the checks. Other arguments go to pytest: tests/scale, -k matmul, -n 4."""
    if (site is not None) == sandbox:
        raise InputError("give either --site FILE or --sandbox")
    values = {"site": site, "preset": preset, "fleet": fleet, "platform": platform, "out": out}
    ours = [f"--{name}={value}" for name, value in values.items() if value is not None]
    ours += [f"--fault={name}" for name in faults or []] + [f"--set={assignment}" for assignment in overrides or []]
    ours += ["--sandbox"] * sandbox + ["--keep"] * keep
    root = suite_root()
    anchored = ["-c", str(root / "pytest.ini"), f"--rootdir={root}", f"--confcutdir={root}"]
    pytest = [sys.executable, "-P", "-m", "gpuproof.plugin"]
    os.execv(sys.executable, [*pytest, *anchored, *ours, *under_root(context.args, root)])


def under_root(arguments: list[str], root: Path) -> list[str]:
    """`tests/...` means the suite's own, wherever we are called from. With no selector, all of it runs."""
    resolved: list[str] = []
    selects = False
    for before, argument in zip(["", *arguments], arguments, strict=False):
        flag = "--ignore=" if argument.startswith("--ignore=") else ""
        value = argument.removeprefix(flag)
        is_selector = not argument.startswith("-") and before not in TAKE_A_VALUE
        if (is_selector or flag or before == "--ignore") and Path(value).parts[:1] == ("tests",):
            path = root / value.partition("::")[0]
            if not path.exists():
                raise InputError(f"the suite has no {value}; gpuproof run --sandbox --collect-only lists its files")
            value, selects = str(root / value), selects or is_selector
        elif is_selector and _holds_checks(Path(value.partition("::")[0])):
            selects = True
        resolved.append(flag + value)
    # pytest loads only the conftest.py above what it is given, and a site's own checks lie elsewhere.
    return [str(root / ("conftest.py" if selects else "tests")), *resolved]


def _holds_checks(path: Path) -> bool:
    """A bare word can also be the value of a plugin's option."""
    return path.suffix == ".py" or (os.path.isdir(path) and any(path.rglob("test_*.py")))
