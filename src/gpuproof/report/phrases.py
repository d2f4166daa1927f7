"""The sentences that the terminal and the HTML report share."""

from typing import get_args

from gpuproof.core.outcome import Problem, some
from gpuproof.core.records.base import Record
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.records.fabric import NetworkRecord, StorageRecord, XidRecord
from gpuproof.core.records.launching import ClusterRecord, HoldRecord, LaunchRecord, StepsRecord
from gpuproof.core.records.measuring import GpuTimeRecord, IsolationRecord, WorkloadRecord
from gpuproof.core.records.monitoring import AlertRecord, LoadRecord
from gpuproof.report.course_phrases import course_headline
from gpuproof.report.fabric_phrases import network_headline, storage_headline, xid_headline
from gpuproof.report.plots import number
from gpuproof.report.results import Check, Results, Scope, Status
from gpuproof.site.values import show_duration

CLASS_CHECK = "tests/scale/test_notebooks.py::test_whole_class_gets_a_gpu_notebook"
COURSE_CHECK = "tests/scale/test_courses.py::test_course_works_in_its_slot"
STORAGE_CHECKS = "tests/perf/test_storage.py::"


def tally(results: Results) -> str:
    counts = ((len(results.with_status(status)), status) for status in get_args(Status))
    return ", ".join(f"{checks} {status}" for checks, status in counts if checks) or "no check ran"


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def sample_of(record: Record) -> str:
    """What a sample took, if it left anything out."""
    match record:
        case WorkloadRecord() if (
            record.sample and record.covered + record.busy + record.missing + record.failed < record.offered
        ):
            return f"{record.covered} of {record.offered} {record.noun}"
        case IsolationRecord() if record.sample:
            return f"{len(record.timings)} {record.noun} on {count(record.nodes, 'node')}"
    return ""


def plain_title(check: Check) -> str:
    """Earlier releases stored "reaches a receiver", whether or not a delivery was seen."""
    alerts = (record for record in check.records if isinstance(record, AlertRecord))
    was_delivered = any(alert.reach and alert.reach.delivered for alert in alerts)
    return check.title if was_delivered else check.title.replace("reaches a receiver", "fires")


def title_of(check: Check, scope: Scope) -> str:
    """A check's title is written before it runs. This adds where the run saw less than the title says."""
    if not check.title:
        return check.id
    title, (_, bracket, parameters) = plain_title(check), check.id.partition("[")
    limits = [f"a sample: {sample}" for sample in map(sample_of, check.records) if sample]
    for alert in (record for record in check.records if isinstance(record, AlertRecord)):
        if not (alert.reach and alert.reach.delivered):
            limits.append("delivery was not seen" if alert.reach else "neither routing nor delivery was seen")
        limits += ["a shortened copy of the rule"] * alert.quick
    limits += ["it has no lab" for record in check.records if isinstance(record, CourseRecord) and not record.lab]
    if scope.device == "cpu" and any(isinstance(record, LaunchRecord) for record in check.records):
        limits.append("computed on the CPU")
    if scope.nodes and check.status != "not applicable":
        limits.append(f"only {some(scope.nodes, 2)}")
    if check.waived:
        limits.append(f"except for the waived {some(dict.fromkeys(each.problem.cause for each in check.waived))}")
    title = f"{title.removesuffix('.')} ({'; '.join(limits)})." if limits else title
    return f"{title} {bracket}{parameters}".strip()


def duration_of(check: Check) -> str:
    waited = f", after waiting {show_duration(check.waited_seconds)} for devices" * (check.waited_seconds >= 1)
    return show_duration(check.seconds) + waited


def waived_lines(check: Check) -> list[str]:
    return [f"Waived: {waiver}" for waiver in dict.fromkeys(str(one) for each in check.waived for one in each.waivers)]


def gpu_minutes(results: Results) -> tuple[float, float] | None:
    """Those that the run held, and those of them that were work."""
    records = results.records(GpuTimeRecord)
    return (sum(each.held_minutes for each in records), sum(each.work_minutes for each in records)) if records else None


def gpu_time(results: Results) -> str:
    minutes = gpu_minutes(results)
    rounded = [number(round(each, 2)) for each in minutes or ()]
    return "{} GPU-minutes held, {} of them work".format(*rounded) if minutes else ""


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


def class_launches(results: Results) -> list[Check]:
    """The checks that time a launch at scale. Those of storage launch as many notebooks, but without GPUs."""
    return [
        check
        for check in results.checks
        if check.is_at_scale and check.records and not check.id.startswith(STORAGE_CHECKS)
    ]


def measured_lines(results: Results) -> list[str]:
    at_scale = (record for check in class_launches(results) for record in _without_a_course_launch(check))
    records: list[Record] = [
        record for record in at_scale if isinstance(record, LaunchRecord | HoldRecord | CourseRecord)
    ]
    kinds = (WorkloadRecord, IsolationRecord, NetworkRecord, StorageRecord, XidRecord, AlertRecord)
    records += [record for kind in kinds for record in results.records(kind)]
    return [line for line in [*map(headline, records), gpu_time(results)] if line]


def _without_a_course_launch(check: Check) -> list[Record]:
    """A course's own line names it, and the line of its launch would not."""
    return [record for record in check.records if isinstance(record, CourseRecord)] or check.records


def headline(record: Record) -> str | None:
    """One line for what a check measured."""
    match record:
        case LaunchRecord():
            ready = record.phases.get("ready")
            times = f", p90 {show_duration(ready.p90)}, slowest {show_duration(ready.max)}" if ready else ""
            return f"{record.ready} of {record.size} {record.noun} ready{times}"
        case CourseRecord():
            return course_headline(record)
        case HoldRecord():
            return (
                f"{record.size} computed and saved together for {show_duration(record.seconds)}, "
                f"the slowest at {record.least_speed:.0%} of the speed expected"
            )
        case WorkloadRecord():
            sampled = f", sampled {record.sample} of each kind" if record.sample else ""
            not_measured = {"busy": record.busy, "missing": record.missing, "failed": record.failed}
            missed = "".join(f"; {devices} {why}" for why, devices in not_measured.items() if devices)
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
        case NetworkRecord():
            return network_headline(record)
        case StorageRecord():
            return storage_headline(record)
        case XidRecord():
            return xid_headline(record)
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
            restarts = count(sum(record.restarts.values()), "controller restart")
            seen = restarts if record.controllers_watched else "no controller was watched"
            return f"the API server answered within {record.api_latency.max:.2f}s; {seen}"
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
