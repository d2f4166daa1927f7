"""`gpuproof plan`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuproof.core.outcome import InputError

if TYPE_CHECKING:
    from gpuproof.packing.demand import Demand


def plan(
    demand_file: Annotated[
        Path | None, typer.Argument(metavar="[DEMAND.yaml]", help="Optional if the site file has courses.")
    ] = None,
    profiles: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="More profiles, such as a run's profiles.yaml; repeatable."),
    ] = None,
    site: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plan on the devices that this cluster offers now, with its courses."),
    ] = None,
    slot: Annotated[str | None, typer.Option(metavar="NAME", help="Plan only this slot's courses.")] = None,
    planner: Annotated[str, typer.Option(metavar="NAME", help="auto, heuristic or exact.")] = "auto",
    time_limit: Annotated[str, typer.Option(metavar="DURATION", help="For the exact planner.")] = "30s",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets plan.json, plan.svg and mig-parted.yaml.")
    ] = None,
) -> None:
    """Pack workloads and classes onto GPUs. Changes nothing in any cluster."""
    from gpuproof.core.files import write_atomically
    from gpuproof.packing.demand import unusable_profiles
    from gpuproof.packing.mig_parted import as_mig_parted
    from gpuproof.packing.options import Infeasible
    from gpuproof.packing.picture import as_svg
    from gpuproof.packing.planner import PLANNERS, BrokenPlan, make_plan
    from gpuproof.packing.table import as_table
    from gpuproof.report.terminal import printable

    if planner.lower() not in PLANNERS:
        raise InputError(f"there is no planner {planner!r}; choose from {', '.join(PLANNERS)}")
    seconds = _seconds(time_limit)
    demands, notes = _demands(demand_file, profiles or [], site, slot)
    demand, plans = next(iter(demands.values())), {}
    for note in notes + unusable_profiles(demand):
        print(printable(f"Note: {note}"), file=sys.stderr)
    statuses = []
    for name, each in demands.items():
        of_slot = f" for {name}" * (len(demands) > 1)
        try:
            if site and not each.gpus:
                raise Infeasible("the cluster offers no device to plan on")
            plans[name] = make_plan(each, planner.lower(), seconds)
        except (Infeasible, BrokenPlan) as error:
            print(printable(f"NO PLAN{of_slot}: {error}."), file=sys.stderr)
            statuses.append(1 if isinstance(error, Infeasible) else 3)
        else:
            table = as_table(plans[name])
            print(printable(f"The plan{of_slot}\n\n{table}\n" if of_slot else table))
    if statuses:
        raise typer.Exit(max(statuses))
    dearest = max(plans, key=lambda name: plans[name].cost)
    made = plans[dearest]
    if out and len(plans) > 1:
        print(printable(f"The files are for {dearest}, which costs most. Choose another with --slot."))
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


def _demands(
    demand_file: Path | None, profiles: list[Path], site_file: Path | None, slot: str | None
) -> tuple[dict[str, "Demand"], list[str]]:
    """One for each slot, with notes for the administrator."""
    from gpuproof.packing.demand import load_demand
    from gpuproof.packing.from_courses import courses_to_plan, demands_by_slot
    from gpuproof.packing.offered import gpus_on_offer
    from gpuproof.site import load_site

    site = load_site(site_file) if site_file else None
    courses = courses_to_plan(site.courses if site else [], slot)
    if not (demand_file or courses):
        raise InputError("there is nothing to plan; give a demand file, or --site with courses that claim GPUs")
    demand = load_demand(demand_file, profiles, may_be_empty=bool(courses))
    if not site:
        return {"": demand}, []
    from gpuproof.cluster import Cluster

    fleet = Cluster.connect(site).read_fleet()
    gpus, notes = gpus_on_offer(fleet, demand.gpus)
    demands, more = demands_by_slot(demand.model_copy(update={"gpus": gpus}), courses, site.scale.claim, fleet)
    return demands, notes + more


def _seconds(time_limit: str) -> float:
    from gpuproof.site.values import parse_duration

    try:
        return float(parse_duration(time_limit))
    except ValueError as error:
        raise InputError(f"--time-limit {time_limit}: {error}") from None
