"""The commands that need no cluster."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.cli.options import Faults, Fleet, Overrides, Platform
from gpuproof.core.outcome import InputError
from gpuproof.sandbox.embedded import DEFAULT_FLEET, DEFAULT_PLATFORM, require_extra

baseline = typer.Typer(help="Keep the figures that speeds are judged against.")
sandbox = typer.Typer(help="A local cluster with simulated GPU nodes.")


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    compare: Annotated[Path | None, typer.Option(metavar="DIR", help="Also show what changed since this run.")] = None,
) -> None:
    """Print a run's summary, and write its reports again from results.json."""
    from jinja2 import TemplateError

    from gpuproof.report.comparison import as_text
    from gpuproof.report.folder import write_reports
    from gpuproof.report.results import load_results
    from gpuproof.report.terminal import printable, summary

    results, earlier = load_results(folder), load_results(compare) if compare else None
    try:
        text = summary(results) + (printable(f"\n\n{as_text(earlier, results)}") if earlier else "")
        write_reports(folder, results, earlier)
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from None
    except (LookupError, TypeError, ValueError, ArithmeticError, TemplateError) as error:
        raise InputError(f"{folder / 'results.json'} is damaged: a record is not whole ({error!r})") from None
    print(f"{text.lstrip()}\nReport: {folder / 'report.html'}")


def workload(name: Annotated[str, typer.Argument(metavar="NAME")], overrides: Overrides = None) -> None:
    """Run one of the built-in workloads on this machine's GPU, or with --set device=cpu."""
    from gpuproof.payload.main import run
    from gpuproof.site import load_site
    from gpuproof.workloads import catalog

    if name not in catalog.BUILT_IN:
        raise InputError(f"there is no workload {name!r}; choose from {', '.join(catalog.BUILT_IN)}")
    site = load_site(Path("site.yaml"), overrides or [], text="context: any")
    payload = catalog.PayloadWorkload(name, site).payload
    raise typer.Exit(run(payload.name, payload.parameters))


def schema(name: Annotated[str, typer.Argument(metavar="site|results")]) -> None:
    """Print the JSON Schema of the site file, or of results.json."""
    from gpuproof.report.results import results_schema
    from gpuproof.site.schema import site_schema

    schemas = {"site": site_schema, "results": results_schema}
    if name.lower() not in schemas:
        raise InputError(f"there is no schema {name!r}; choose from {', '.join(schemas)}")
    print(json.dumps(schemas[name.lower()](), indent=2))


@baseline.command()
def record(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Created, or brought up to date.")] = Path("baselines.yaml"),
) -> None:
    """Take baselines from healthy runs."""
    from gpuproof.core.records.measuring import WorkloadRecord
    from gpuproof.perf.baselines import record_baselines
    from gpuproof.report.results import load_results

    runs = {folder: load_results(folder) for folder in folders}
    for folder, results in runs.items():
        if results.verdict == "failed" or results.unfinished or not results.records(WorkloadRecord):
            raise InputError(f"{folder}: a baseline needs a finished run that measured workloads and did not fail")
    kinds = {results.simulated for results in runs.values()}
    if len(kinds) > 1:
        raise InputError("figures from a simulated cluster and from a real one cannot be mixed")
    measurements = [each for results in runs.values() for each in results.unwaived_measurements()]
    measured = sum(len(found.measurements) for results in runs.values() for found in results.records(WorkloadRecord))
    if measured and not measurements:
        raise InputError("every device that was measured has a waiver, and a waived device feeds no baseline")
    try:
        count = record_baselines(out, measurements, simulated=kinds.pop())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    print(f"Recorded {count} baselines in {out}. Review them, and name the file in perf.baselines.")
    if waived := measured - len(measurements):
        print(f"Left out {waived} figures of nodes and devices that have a waiver.")


@sandbox.command()
def up(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Gets kubeconfig and, once ready, site.yaml.")],
    faults: Faults = None,
    fleet: Fleet = None,
    platform: Platform = None,
) -> None:
    """Start a sandbox and stay in the foreground."""
    require_extra()
    from gpuproof.sandbox.server import make_world, serve

    serve(make_world(fleet or DEFAULT_FLEET, platform or DEFAULT_PLATFORM, faults or []), folder.absolute())


@sandbox.command("faults")
def list_faults() -> None:
    """List the faults that a sandbox can have."""
    require_extra()
    from gpuproof.sandbox.faults import FAULTS

    for name, fault in FAULTS.items():
        print(f"{name:<22}{fault.__doc__}")
