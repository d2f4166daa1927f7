"""report.html: one file, with no script and nothing to fetch."""

import statistics
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuproof.core.outcome import Problem, some
from gpuproof.core.records import KINDS
from gpuproof.core.records.launching import LaunchRecord, Percentiles
from gpuproof.core.records.measuring import Measurement, WorkloadRecord
from gpuproof.core.records.monitoring import LoadRecord
from gpuproof.report import phrases
from gpuproof.report.comparison import changes, software
from gpuproof.report.fleet_map import MARKS, causes_by_node, fleet_map
from gpuproof.report.results import Results
from gpuproof.site.values import show_duration

WIDTH, HEIGHT = 600, 140
SLOWEST_NODES = 5


def report_html(results: Results, earlier: Results | None = None) -> str:
    comparison = {"earlier": earlier, "changes": changes(earlier, results) if earlier else []}
    nodes = {"fleet": fleet_map(results), "marks": MARKS, "causes": causes_by_node(results)}
    page = templates().get_template("report.html")
    return page.render(results=results, phrases=phrases, software=software(results), kinds=KINDS, **nodes, **comparison)


def templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=show_duration,
        some=some,
        headline=phrases.headline,
        curve=_curve,
        load_plot=_load_plot,
        rows=_rows,
        distinct_problems=_distinct_problems,
        slowest_nodes=_slowest_nodes,
        never_ready=_never_ready,
        number=_number,
    )
    return environment


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _distinct_problems(results: Results) -> list[tuple[Problem, list[str], list[str]]]:
    """One fault fails many checks. Each comes with the others' summaries, and the checks that found it."""
    alike = defaultdict(list)
    for check in results.with_status("failed"):
        for problem in check.problems:
            alike[problem.cause, *(problem.nodes or [problem.summary])].append((problem, check.id))
    return [
        (first, [other.summary for other, _ in rest], list(dict.fromkeys([found_by, *(check for _, check in rest)])))
        for (first, found_by), *rest in alike.values()
    ]


def _slowest_nodes(launch: LaunchRecord) -> list[tuple[str, Percentiles]]:
    ready = [(node, phases["ready"]) for node, phases in launch.nodes.items() if "ready" in phases]
    return sorted(ready, key=lambda entry: -entry[1].max)[:SLOWEST_NODES]


def _never_ready(launch: LaunchRecord) -> list[str]:
    counts = Counter(member.node or "no node" for member in launch.members if "ready" not in member.marks)
    return [f"{count} on {node}" for node, count in counts.most_common()]


def _curve(launch: LaunchRecord) -> dict[str, Any]:
    """The count of ready members over time, as the points of a step line."""
    times = sorted(member.marks["ready"] for member in launch.members if "ready" in member.marks)
    end = max([*times, 0.1])
    points = [(0.0, 0), *((at, count + step) for count, at in enumerate(times) for step in (0, 1))]
    line = " ".join(f"{at / end * WIDTH:.1f},{HEIGHT - count / launch.size * HEIGHT:.1f}" for at, count in points)
    return {"points": line, "end": end}


def _load_plot(load: LoadRecord) -> dict[str, Any]:
    asked = [(edge, stage.percent) for stage in load.stages for edge in (stage.start, stage.end)]
    samples = [sample for series in load.samples.values() for sample in series if sample[0] >= 0]
    end = max(at for at, _ in [*asked, *samples])

    def place(at: float, percent: float) -> tuple[float, float]:
        return round(at / end * WIDTH, 1), round(HEIGHT - percent / 100 * HEIGHT, 1)

    line = " ".join("{},{}".format(*place(*point)) for point in asked)
    return {"asked": line, "samples": [place(*sample) for sample in samples], "end": end}


def _rows(workload: WorkloadRecord) -> list[dict[str, Any]]:
    """One row for each kind of hardware and figure, with its slowest device."""
    alike = defaultdict(list)
    for measured in workload.measurements:
        alike[measured.hardware, measured.figure].append(measured)
    return [_row(group) for _, group in sorted(alike.items())]


def _row(group: list[Measurement]) -> dict[str, Any]:
    slowest = (max if group[0].lower_is_better else min)(group, key=lambda each: each.value)
    states = [judgement.state for each in group for judgement in each.judgements]
    return asdict(slowest) | {
        "devices": len(group),
        "median": statistics.median(each.value for each in group),
        "bounds": {judgement.judge: judgement.bound for judgement in slowest.judgements},
        "state": next((state for state in ("slow", "near its bound", "within") if state in states), None),
    }
