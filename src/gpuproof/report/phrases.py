"""The sentences that the terminal and the HTML report share."""

from typing import get_args

from gpuproof.core.outcome import Problem, some
from gpuproof.core.records.base import Record
from gpuproof.core.records.launching import ClusterRecord, HoldRecord, LaunchRecord, StepsRecord
from gpuproof.core.records.measuring import FleetRecord, IsolationRecord, WorkloadRecord
from gpuproof.core.records.monitoring import AlertRecord, LoadRecord
from gpuproof.report.results import Check, Results, Status
from gpuproof.site.values import show_duration

CLASS_CHECK = "tests/scale/test_notebooks.py::test_whole_class_gets_a_gpu_notebook"


def tally(results: Results) -> str:
    counts = ((len(results.with_status(status)), status) for status in get_args(Status))
    return ", ".join(f"{count} {status}" for count, status in counts if count) or "no check ran"


def is_partial(results: Results) -> bool:
    return bool(results.scope.left_out)


def checks_and_the_run(results: Results) -> list[Check]:
    """For formats that know only test cases: whatever else decided the verdict becomes one."""
    checks = list(results.checks)
    if results.leftovers:
        commands = "\n".join(leftover.remove_with for leftover in results.leftovers)
        problem = Problem("leftover", "objects were left behind", commands)
        checks.append(Check(id="run::leaves_nothing_behind", status="failed", problems=[problem]))
    if results.unfinished or not results.with_status("passed") + results.with_status("failed"):
        checks.append(Check(id="run::finishes", reasons=[results.unfinished or "nothing was verified"]))
    if results.scope.reductions:
        checks.append(Check(id="run::is_whole", reasons=results.scope.reductions))
    return checks


def scope_lines(results: Results) -> list[str]:
    scope = results.scope
    lines = {
        f"Preset: {scope.preset}": scope.preset,
        **{f"Not a whole {scope.preset} run: {reduction}": True for reduction in scope.reductions},
        f"Partial run: {len(scope.left_out)} checks were left out": scope.left_out,
        f"Class size: {scope.class_size}": scope.class_size and CLASS_CHECK not in scope.left_out,
        f"Overrides: {', '.join(scope.overrides)}": scope.overrides,
        f"Excluded nodes: {some(scope.excluded_nodes)}": scope.excluded_nodes,
        **{f"Not tested: {nodes}": True for nodes in scope.not_tested},
        **{f"Note on {remark}": True for record in results.records(FleetRecord) for remark in record.remarks},
        **{f"Known limit of {limit}": True for limit in scope.known_limits},
        "Workloads ran on the CPU, as the site file asks": scope.device == "cpu",
        f"Objects were kept; remove them with gpuproof cleanup --run {results.run_id} --site FILE": scope.kept,
    }
    return [line for line, applies in lines.items() if applies]


def measured_lines(results: Results) -> list[str]:
    at_scale = (record for check in results.checks if check.is_at_scale for record in check.records)
    records: list[Record] = [record for record in at_scale if isinstance(record, LaunchRecord | HoldRecord)]
    records += [record for kind in (WorkloadRecord, IsolationRecord, AlertRecord) for record in results.records(kind)]
    return [headline(record) or "" for record in records]


def headline(record: Record) -> str | None:
    """One line for what a check measured."""
    match record:
        case LaunchRecord():
            ready = record.phases.get("ready")
            times = f", p90 {show_duration(ready.p90)}, slowest {show_duration(ready.max)}" if ready else ""
            return f"{record.ready} of {record.size} {record.noun} ready{times}"
        case HoldRecord():
            return (
                f"{record.size} computed and saved together for {show_duration(record.seconds)}, "
                f"the slowest at {record.least_speed:.0%} of the speed expected"
            )
        case WorkloadRecord():
            sampled = f", sampled {record.sample} of each kind" if record.sample else ""
            not_measured = {"busy": record.busy, "missing": record.missing, "failed": record.failed}
            missed = "".join(f"; {count} {why}" for why, count in not_measured.items() if count)
            covered = f"{record.covered} of {record.offered} {record.noun}"
            return f"{record.name}: {covered}{sampled}{missed}{_share_filled(record)}"
        case IsolationRecord():
            worst = max(1 - each.together / each.alone for each in record.timings)
            nodes = "one node" if record.nodes == 1 else f"{record.nodes} nodes"
            sampled = f", sampled {record.sample} of each layout" if record.sample else ""
            return (
                f"isolation: {len(record.timings)} {record.noun} on {nodes}{sampled}; "
                f"at most {max(worst, 0):.0%} slower beside busy neighbours"
            )
        case AlertRecord():
            return _alert_headline(record)
        case LoadRecord():
            errors = [
                abs(seen - stage.busy_percent)
                for stage in record.stages
                for seen in stage.seen.values()
                if seen is not None
            ]
            accuracy = f"read within {max(errors):.1f} points" if errors else "not read"
            return f"{len(record.stages)} stages of load on {record.hardware}, {accuracy}"
        case StepsRecord():
            stop = f"; at {record.stopped_at}: {record.reason.splitlines()[0]}" if record.reason else ""
            return f"the largest class that works is {record.largest}{stop}"
        case ClusterRecord() if record.api_latency:
            return (
                f"the API server answered within {record.api_latency.max:.2f}s; "
                f"{sum(record.restarts.values())} controller restarts"
            )
    return None


def _share_filled(record: WorkloadRecord) -> str:
    fills = [each for each in record.readings if each.get("total_mebibytes") and "verified_mebibytes" in each]
    shares = sorted(each["verified_mebibytes"] / each["total_mebibytes"] for each in fills)
    ends = (f"{share:.0%}" if share >= 0.01 else "under 1%" for share in shares[:1] + shares[-1:])
    return f"; filled {' to '.join(dict.fromkeys(ends))} of each device's memory" if shares else ""


def _alert_headline(record: AlertRecord) -> str:
    idle = [pod.seconds_until for pod in record.pods if pod.is_idle]
    fired, reach = [links["firing"] for links in idle if "firing" in links], record.reach
    name = f"a shortened copy of {record.name}" if record.quick else record.name
    parts = [f"{name} fired for {len(fired)} of {len(idle)} idle pods"]
    if fired:
        parts[0] += f" within {show_duration(max(fired))}"
    if reach:
        seen = "delivery was seen" if reach.delivered else "only routing was seen, not delivery"
        parts.append(f"routed to {some(reach.receivers)}; {seen}")
    elif fired:
        parts.append("neither routing nor delivery was seen")
    if record.quick:
        parts.append("this proves only the pipeline, not the site's rule")
    return "; ".join(parts)
