"""Our options on pytest's command line, and what they and pytest's own ask for."""

import re
import shlex
from argparse import Namespace
from pathlib import Path

import pytest

from gpuproof.core.outcome import InputError
from gpuproof.site import Site, load_site
from gpuproof.site.presets import find_preset

# With these, pytest only prints something, so no cluster is needed.
ONLY_PRINT = ("help", "version", "markers", "cacheshow")
ONLY_COLLECT = ("collectonly", "showfixtures", "show_fixtures_per_test")
LIKE_THE_SANDBOX = "{context: any, monitoring: {prometheus: {url: 'http://any'}}}"


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("gpuproof").addoption
    option("--site", metavar="FILE", help="the site file of the cluster to check; write it as --site=FILE")
    option("--sandbox", action="store_true", help="check a local, simulated cluster (the default)")
    option("--fault", action="append", default=[], metavar="NAME", help="give the sandbox this fault")
    option("--fleet", metavar="NAME|FILE", help="the sandbox's fleet: campus, small, varied, or =FILE of nodes")
    option(
        "--platform",
        metavar="NAME",
        help="the sandbox's notebooks: openshift-ai-3, -3.3, -2, -2.25, -2.22, kubeflow or jupyterhub",
    )
    option("--preset", metavar="NAME", help="how much to check: smoke, nightly, semester or node")
    option("--node", action="append", default=[], dest="nodes", metavar="NAME", help="check only this node")
    option("--rerun", metavar="DIR", help="repeat what did not pass in that run; write it as --rerun=DIR")
    option("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help="override a site key")
    option("--out", metavar="DIR", help="where to write; by default a new folder under the site's history, or reports/")
    option("--keep", action="store_true", help="leave the run's objects in the cluster, for timeouts.keep")


def has_any(options: Namespace, names: tuple[str, ...]) -> bool:
    return any(getattr(options, name, None) for name in names)


def node_names(options: Namespace) -> list[str]:
    """Also as `kubectl get nodes -o name` prints them, or with commas between."""
    typed = (name for each in options.nodes for name in re.split(r"\s*,\s*|\s+", each.strip()))
    return list(dict.fromkeys(name.lower().removeprefix("node/") for name in typed))


def read_site_offline(options: Namespace) -> Site:
    """Refuse bad options and a bad site file, before any cluster is asked or any sandbox is started."""
    if options.site is not None and (has_any(options, ("sandbox", "fault", "fleet", "platform")) or not options.site):
        raise InputError("--site needs a file, and cannot go with --sandbox, --fault, --fleet or --platform")
    if not all(nodes := node_names(options)):
        raise InputError("--node needs the name of a node")
    if find_preset(options.preset).accepts_nodes and not nodes:
        raise InputError("--preset node needs --node NAME, since it burns every device that it is given")
    if options.site:
        return load_site(Path(options.site), options.overrides)
    return load_site(Path("site.yaml"), options.overrides, text=LIKE_THE_SANDBOX)


def verbosity(config: pytest.Config) -> int:
    """Count -v. pytest subtracts each -q, but one in a site's `addopts` should not hide the log."""
    flags = [each for each in map(str, config.invocation_params.args) if re.fullmatch(r"-[vqsx]+|--verbose", each)]
    return max(int(config.option.verbose), "".join(flags).count("v"))


def quieten(options: Namespace) -> None:
    """We print a line for each check and a summary, so pytest's own would repeat or contradict them."""
    options.verbose = -2
    options.reportchars = "N"
    if options.tbstyle == "auto":
        options.tbstyle = "no"


def rerun_command(options: Namespace) -> str:
    """It leaves out a preset that must be whole, under which one check alone could never pass."""
    preset = find_preset(options.preset)
    values = {"site": options.site, "fleet": options.fleet, "platform": options.platform}
    flags = [] if options.site else ["--sandbox"]
    flags += [f"--{name}={value}" for name, value in values.items() if value]
    flags += [f"--preset={preset.name}"] * bool(preset.name and not preset.must_be_whole)
    flags += [f"--node={name}" for name in node_names(options)]
    flags += [f"--fault={name}" for name in options.fault] + [f"--set={each}" for each in options.overrides]
    return shlex.join(["gpuproof", "run", *flags])
