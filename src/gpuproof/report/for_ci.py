"""A run for a job page or a ticket, and for a metrics pipeline."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from gpuproof.core.outcome import some
from gpuproof.report.comparison import medians
from gpuproof.report.phrases import is_partial, measured_lines, scope_lines, tally
from gpuproof.report.results import Results, Status, Verdict

HELP = {
    "verdict": "1 for the run's verdict, and 0 for the others.",
    "checks": "The number of checks with each status.",
    "checks_left_out": "The number of checks that the run left out.",
    "check_status": "1 for the status of each check.",
    "run_duration_seconds": "How long the run took.",
    "run_start_timestamp_seconds": "When the run started.",
    "figure": "The median of a measured figure on one kind of hardware.",
}


@dataclass
class _Gauges(Collector):
    """Hands finished metrics to prometheus-client."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def markdown(results: Results) -> str:
    qualifiers = ["simulated cluster"] * results.simulated + ["partial run"] * is_partial(results)
    heading = ", ".join([results.verdict, *qualifiers])
    sections = {
        f"gpuproof on {results.cluster.get('name')}: {heading}": [
            tally(results),
            *filter(None, [results.unfinished]),
            *scope_lines(results),
            *measured_lines(results),
        ],
        "Problems": [
            f"{problem.summary} ({some([problem.cause, *problem.nodes])}). Next: {problem.advice}"
            for check in results.with_status("failed")
            for problem in check.problems
        ],
        "Left behind": [leftover.remove_with for leftover in results.leftovers],
        "Not verified": [f"{check.id}: {some(check.reasons)}" for check in results.with_status("not verified")],
    }
    return "\n".join(
        f"### {_plain(title)}\n\n" + "".join(f"- {_plain(line)}\n" for line in lines)
        for title, lines in sections.items()
        if lines
    )


def metrics(results: Results) -> str:
    """In Prometheus' text format, as node_exporter's textfile collector and a Pushgateway take it."""
    families: dict[str, list[tuple[dict[str, str], float]]] = {
        "verdict": [({"verdict": each}, each == results.verdict) for each in get_args(Verdict)],
        "checks": [({"status": each}, len(results.with_status(each))) for each in get_args(Status)],
        "checks_left_out": [({}, len(results.scope.left_out))],
        "check_status": [({"check": check.id, "status": check.status}, 1) for check in results.checks],
        "run_duration_seconds": [({}, results.seconds)],
        "run_start_timestamp_seconds": [({}, at) for at in _timestamp(results.started)],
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
