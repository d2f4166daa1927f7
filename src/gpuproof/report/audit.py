"""An audit as terminal tables, JSON, CSV or HTML."""

import csv
import io
import json
from dataclasses import asdict
from datetime import UTC, datetime

from gpuproof.audit.review import Review, Section
from gpuproof.audit.totals import GpuHours
from gpuproof.audit.warnings import Entry
from gpuproof.core.outcome import some
from gpuproof.core.tables import format_table
from gpuproof.report.pages import templates
from gpuproof.report.plots import number

COLUMNS = ("detection", "user", "subject", "evidence", "hours", "unit", "coverage", "advice")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MOST_NAMESPACES = 20
HOURS = ("held", "used", "wasted", "unknown")
MEANING = (
    "Used is the time held, times the GPU's activity. A slice counts as its share of a card. Shared GPUs are left out."
)


def as_json(review: Review) -> str:
    return json.dumps(asdict(review), indent=1) + "\n"


def as_csv(review: Review) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for section in review.sections:
        rows = [
            asdict(finding) | {"hours": round(finding.hours, 2), "coverage": round(finding.coverage, 2)}
            for finding in section.findings
        ]
        rows += [{"subject": job, "evidence": f"cannot tell: {why}"} for job, why in section.cannot_tell.items()]
        writer.writerows(
            {"detection": section.name} | {key: _inert(value) for key, value in row.items()} for row in rows
        )
    return text.getvalue()


def as_html(review: Review) -> str:
    page = templates().get_template("audit.html")
    words = {"heading": _heading(review), "opening": _opening(review), "remarks": remarks(review), "meaning": MEANING}
    return page.render(review=review, totals=_totals(review), **words)


def as_tables(review: Review) -> str:
    parts = [_heading(review), _totals_table(review), *map(_section, review.sections), "\n".join(remarks(review))]
    return "\n\n".join(filter(None, parts)) + "\n"


def history_table(entries: list[Entry]) -> str:
    rows = [
        (each.user, f"{each.at:%Y-%m-%d %H:%M}", each.kind, each.subject)
        for each in sorted(entries, key=lambda e: (e.user, e.at))
    ]
    return format_table(("User", "When, UTC", "About", "Work"), rows) + "\n" if rows else "Nobody was warned.\n"


def remarks(review: Review) -> list[str]:
    return [
        *(
            f"Prometheus has no {metric}, which disables {', '.join(names)}."
            for metric, names in review.missing.items()
        ),
        *review.notes,
        *review.actions,
        *(f"Failed: {failure}" for failure in dict.fromkeys(review.failures)),
    ]


def _heading(review: Review) -> str:
    start, end = (f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}" for at in (review.start, review.end))
    period = f": {review.pods} pods from {start} to {end} UTC" if review.sections else ""
    return f"Audit of {review.cluster}{', a simulated cluster' * review.simulated}{period}"


def _sum(name: str, totals: list[GpuHours]) -> GpuHours:
    return GpuHours(name, *(sum(getattr(each, key) for each in totals) for key in HOURS))


def _totals(review: Review) -> list[GpuHours]:
    """The most wasteful namespaces, then the others as one, then the sum."""
    listed, others = review.totals[:MOST_NAMESPACES], review.totals[MOST_NAMESPACES:]
    return listed and [*listed, *[_sum(f"{len(others)} more", others)] * bool(others), _sum("Total", review.totals)]


def _opening(review: Review) -> str:
    total = _sum("", review.totals)
    if not total.held:
        return ""
    held = f"{number(total.held)} GPU-hours were held"
    if not total.used + total.wasted:
        return f"{held}. Prometheus does not tell how much of that was used."
    unknown = f" The data cannot tell for {number(total.unknown)}." * (total.unknown >= total.held / 200)
    wasted = f"{number(total.wasted)} ({total.wasted / total.held:.0%})"
    return f"{held}: {number(total.used)} were used, and {wasted} wasted.{unknown}"


def _totals_table(review: Review) -> str:
    heading = ("Namespace", "Held", "Used", "Wasted", "Cannot tell")
    rows = [(each.namespace, *(f"{getattr(each, key):,.1f}" for key in HOURS)) for each in _totals(review)]
    table = format_table(heading, rows, right_aligned=heading[1:], indent="  ")
    return f"{_opening(review)}\n{table}\n  {MEANING}" if rows else ""


def _section(section: Section) -> str:
    lines = [f"{section.title} [{section.name}]{'' if section.findings else ': none'}"]
    if section.findings:
        rows = [
            (each.user, each.subject, f"{each.hours:,.1f} {each.unit}", f"{each.coverage:.0%}", each.evidence)
            for each in section.findings
        ]
        heading = ("User", "Work", "Amount" if section.is_listing else "Wasted", "Data", "Evidence")
        lines.append(format_table(heading, rows, indent="  "))
        lines += [f"  and {section.more} more"] * bool(section.more)
        lines.append(f"  next: {' '.join(dict.fromkeys(each.advice for each in section.findings))}")
    if section.cannot_tell:
        lines.append(f"  cannot tell: {some((f'{job} ({why})' for job, why in section.cannot_tell.items()), 3)}")
    return "\n".join(lines)


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value
