"""A run for a job page or a ticket, and for a metrics pipeline."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from gpuproof.core.outcome import some
from gpuproof.core.records.courses import CourseRecord
from gpuproof.report.comparison import medians
from gpuproof.report.opening import opening
from gpuproof.report.phrases import gpu_minutes, measured_lines, tally
from gpuproof.report.problems import problem_groups
from gpuproof.report.results import Results, Status, Verdict, WaiverState
from gpuproof.report.scope import qualifiers, scope_lines, why_not_whole

HELP = {
    "verdict": "1 for the run's verdict, and 0 for the others.",
    "checks": "The number of checks with each status.",
    "checks_left_out": "The number of checks that the run left out.",
    "check_status": "1 for the status of each check.",
    "whole_run": "1 if every check ran to its end on every device, and 0 after any sample or other reduction.",
    "problem": "1 for each cause on each node. Its label waived says whether a waiver kept it from failing the run.",
    "waivers": "The number of the site file's waivers that were used, unused and expired.",
    "waiver_end_timestamp_seconds": "The end of each waiver's last day, in UTC.",
    "gpu_held_seconds": "How long the run held GPUs and slices, summed over them.",
    "gpu_work_seconds": "The part of that time in which a workload ran.",
    "run_duration_seconds": "How long the run took.",
    "run_start_timestamp_seconds": "When the run started.",
    "course_ready_ratio": "The share of each course's students who got a notebook.",
    "figure": "The median of a measured figure on one kind of hardware.",
}


@dataclass
class _Gauges(Collector):
    """Hands finished metrics to prometheus-client."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def markdown(results: Results) -> str:
    heading = ", ".join([results.verdict, *qualifiers(results)])
    sections = {
        f"gpuproof on {results.cluster.get('name')}: {heading}": [
            opening(results),
            tally(results),
            *scope_lines(results),
        ],
        "Problems": [
            f"{'; '.join([group.headline, *group.rest, *group.other_headlines])} "
            f"({some([group.first.cause, *group.first.nodes])}). "
            + "".join(f"{label}: {text}. " for label, text in group.details)
            + f"Next: {group.advice}"
            for group in problem_groups(results)
        ],
        "Left behind": [leftover.remove_with for leftover in results.leftovers],
        "Not verified": [f"{check.id}: {some(check.reasons)}" for check in results.with_status("not verified")],
        "Measured": measured_lines(results),
    }
    return "\n".join(
        f"### {_plain(title)}\n\n" + "".join(f"- {_plain(line)}\n" for line in lines)
        for title, lines in sections.items()
        if lines
    )


def metrics(results: Results) -> str:
    """In Prometheus' text format, as node_exporter's textfile collector and a Pushgateway take it."""
    scope, minutes = results.scope, gpu_minutes(results)
    found = {
        "false": [group.first for group in problem_groups(results)],
        "true": [each.problem for each in results.waived],
    }
    problems = {(each.cause, node, waived) for waived in found for each in found[waived] for node in each.nodes or [""]}
    ends = {
        (each.cause, each.node or "", each.device or ""): each.until
        for each in sorted(scope.waivers, key=lambda each: each.until)
    }
    families: dict[str, list[tuple[dict[str, str], float]]] = {
        "verdict": [({"verdict": each}, each == results.verdict) for each in get_args(Verdict)],
        "checks": [({"status": each}, len(results.with_status(each))) for each in get_args(Status)],
        "checks_left_out": [({}, len(results.scope.left_out))],
        "check_status": [({"check": check.id, "status": check.status}, 1) for check in results.checks],
        "whole_run": [({}, not why_not_whole(results))],
        "problem": [(dict(zip(("cause", "node", "waived"), key, strict=True)), 1) for key in sorted(problems)],
        "waivers": [({"state": state}, len(scope.waivers_that_are(state))) for state in get_args(WaiverState)],
        "waiver_end_timestamp_seconds": [
            (dict(zip(("cause", "node", "device"), key, strict=True)), _timestamp(f"{until}T23:59:59Z")[0])
            for key, until in ends.items()
        ],
        "gpu_held_seconds": [({}, minutes[0] * 60)] if minutes else [],
        "gpu_work_seconds": [({}, minutes[1] * 60)] if minutes else [],
        "run_duration_seconds": [({}, results.seconds)],
        "run_start_timestamp_seconds": [({}, at) for at in _timestamp(results.started)],
        "course_ready_ratio": [
            ({"course": each.name}, each.ready / each.students) for each in results.records(CourseRecord)
        ],
        "figure": [
            (dict(zip(("workload", "hardware", "figure", "unit", "sizing"), key, strict=True)), value)
            for key, value in medians(results).items()
        ],
    }
    common = {"cluster": results.cluster.get("name") or "", "simulated": str(results.simulated).lower()}
    gauges = []
    for name, samples in families.items():
        gauges.append(gauge := Metric(f"gpuproof_{name}", HELP[name], "gauge"))
        for labels, value in samples:
            # A name from the command line can hold bytes that are not UTF-8.
            encodable = {key: text.encode(errors="replace").decode() for key, text in (common | labels).items()}
            gauge.add_sample(gauge.name, encodable, value)
    return generate_latest(_Gauges(gauges)).decode()


def _timestamp(text: str) -> list[float]:
    try:
        return [datetime.fromisoformat(text).timestamp()]
    except ValueError:
        return []


def _plain(text: str) -> str:
    """One line that Markdown shows as it is, with no markup, link or mention."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return re.sub(r"[\\`*_\[\]<>|~&!#$]", r"\\\g<0>", line).replace("@", "@\u200b")
