"""history.html: one file, with no script and nothing to fetch."""

import itertools
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gpuproof.history.charts import Charts
from gpuproof.history.devices import Device
from gpuproof.history.overview import Overview, ago, counted
from gpuproof.history.run import CLEAN_UP, CheckOutcome, Run
from gpuproof.history.summary import describe_drift, longest_waiting
from gpuproof.report.pages import templates

MOST_MARKED_RUNS = 21  # more would not fit a phone with a mark in each cell
ABSENT, IN_PART = "not run", "passed in part"
MARKS = {
    "passed": "✓",
    IN_PART: "½",
    "waived": "w",
    "not verified": "?",
    "incomplete": "?",
    "failed": "✕",
    "not applicable": "·",
}
FRESH_DAYS = 7


class Stretch(NamedTuple):
    """Runs in a row with one result."""

    status: str
    first: int
    last: int


class Row(NamedTuple):
    """A check's results over time."""

    id: str
    title: str
    stretches: list[Stretch]

    @property
    def is_uneventful(self) -> bool:
        return all(each.status in ("passed", IN_PART, "not applicable", ABSENT) for each in self.stretches)


def history_html(overview: Overview, folder: Path) -> str:
    """`folder` is where the page will lie, for its links to each run's report."""

    def link(run: int) -> str | None:
        report = overview.runs[run].folder / "report.html"
        return "./" + quote(os.fsencode(os.path.relpath(report, folder))) if os.path.exists(report) else None

    def freshness(device: Device) -> str:
        days = overview.days_since(device.verified)
        return (
            "failed" if device.is_failing else "never" if days is None else "stale" if days >= FRESH_DAYS else "fresh"
        )

    environment = templates(Path(__file__).with_name("templates"))
    environment.filters.update(ago=ago, counted=counted, link=link, freshness=freshness, describe_drift=describe_drift)
    return environment.get_template("history.html").render(
        overview=overview,
        charts=Charts(overview),
        verdicts=_stretches([_shown(run.verdict, run, list(run.checks.values())) for run in overview.runs]),
        rows=_rows(overview),
        nodes=longest_waiting(overview),
        marks=MARKS if len(overview.runs) <= MOST_MARKED_RUNS else {},
        fresh_days=FRESH_DAYS,
    )


def _rows(overview: Overview) -> list[Row]:
    titles = {check: outcome.title for run in overview.runs for check, outcome in run.checks.items()}
    rows = []
    for check in sorted(titles, key=lambda check: check == CLEAN_UP):
        statuses = [
            _shown(each.status, run, [each]) if (each := run.checks.get(check)) else ABSENT for run in overview.runs
        ]
        rows.append(Row(check, titles[check] or check, _stretches(statuses)))
    return rows


def _shown(status: str, run: Run, checks: list[CheckOutcome]) -> str:
    """Of a run or of one check. Only what passed everywhere, with no waiver, is shown as passed."""
    if status != "passed":
        return status
    if any(check.findings for check in checks):
        return "waived"
    return IN_PART if run.is_partial or any(check.is_sampled for check in checks) else status


def _stretches(statuses: list[str]) -> list[Stretch]:
    if len(statuses) <= MOST_MARKED_RUNS:
        return [Stretch(status, run, run) for run, status in enumerate(statuses)]
    groups = [list(group) for _, group in itertools.groupby(range(len(statuses)), key=statuses.__getitem__)]
    return [Stretch(statuses[runs[0]], runs[0], runs[-1]) for runs in groups]
