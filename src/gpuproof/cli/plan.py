"""`gpuproof plan`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.core.outcome import InputError


def plan(
    demand_file: Annotated[Path, typer.Argument(metavar="DEMAND.yaml")],
    profiles: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="More profiles, such as a run's profiles.yaml; repeatable."),
    ] = None,
    site: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plan on the devices that this cluster offers now.")
    ] = None,
    planner: Annotated[str, typer.Option(metavar="NAME", help="auto, heuristic or exact.")] = "auto",
    time_limit: Annotated[str, typer.Option(metavar="DURATION", help="For the exact planner.")] = "30s",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets plan.json, plan.svg and mig-parted.yaml.")
    ] = None,
) -> None:
    """Pack workloads and classes onto GPUs. Changes nothing in any cluster."""
    from gpuproof.core.files import write_atomically
    from gpuproof.packing.demand import load_demand, unusable_profiles
    from gpuproof.packing.mig_parted import as_mig_parted
    from gpuproof.packing.options import Infeasible
    from gpuproof.packing.picture import as_svg
    from gpuproof.packing.planner import PLANNERS, BrokenPlan, make_plan
    from gpuproof.packing.table import as_table
    from gpuproof.report.terminal import printable

    if planner.lower() not in PLANNERS:
        raise InputError(f"there is no planner {planner!r}; choose from {', '.join(PLANNERS)}")
    seconds = _seconds(time_limit)
    demand, notes = load_demand(demand_file, profiles or []), list[str]()
    if site:
        from gpuproof.cluster import Cluster
        from gpuproof.packing.offered import gpus_on_offer
        from gpuproof.site import load_site

        gpus, notes = gpus_on_offer(Cluster.connect(load_site(site)).read_fleet(), demand.gpus)
        demand = demand.model_copy(update={"gpus": gpus})
    for note in notes + unusable_profiles(demand):
        print(printable(f"Note: {note}"), file=sys.stderr)
    try:
        if site and not demand.gpus:
            raise Infeasible("the cluster offers no device to plan on")
        made = make_plan(demand, planner.lower(), seconds)
    except (Infeasible, BrokenPlan) as error:
        print(printable(f"NO PLAN: {error}."), file=sys.stderr)
        raise typer.Exit(1 if isinstance(error, Infeasible) else 3) from None
    print(printable(as_table(made)))
    if not out:
        return print("With --out DIR, it is also written as JSON, as a picture and as a mig-parted configuration.")
    files = {
        "plan.json": made.model_dump_json(indent=1, exclude_none=True) + "\n",
        "plan.svg": as_svg(made),
        "mig-parted.yaml": as_mig_parted(made, demand.gpus),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            write_atomically(out / name, text)
    except OSError as error:
        raise InputError(f"cannot write into {out}: {error.strerror}") from None
    return print(printable(f"Wrote {', '.join(files)} in {out}"))


def _seconds(time_limit: str) -> float:
    from gpuproof.site.values import parse_duration

    try:
        return float(parse_duration(time_limit))
    except ValueError as error:
        raise InputError(f"--time-limit {time_limit}: {error}") from None
