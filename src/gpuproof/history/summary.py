"""What `gpuproof history` prints."""

import math
from collections import defaultdict

from gpuproof.core.outcome import some
from gpuproof.core.tables import format_table
from gpuproof.history.devices import Node
from gpuproof.history.failures import Failure
from gpuproof.history.overview import Drift, Overview, ago
from gpuproof.report.plots import number
from gpuproof.report.terminal import printable

MOST_LISTED = 10


def summary(overview: Overview) -> str:
    lines = [f"History of {overview.identity}: {overview.span} ({overview.tally})", overview.latest]
    sections = {
        "Open failures": [_failure(overview, each) for each in overview.open_failures],
        "Drifted from their earliest healthy runs": [_drift(overview, each) for each in overview.drifts.values()],
        "Earlier failures": [_failure(overview, each) for each in overview.closed_failures],
    }
    for heading, entries in sections.items():
        lines += ["", f"{heading}:", *_at_most(entries)] if entries else []
    lines += ["", overview.coverage]
    if waiting := longest_waiting(overview)[:MOST_LISTED]:
        columns = ("NODE", "DEVICES", "FAILING", "NEVER VERIFIED", "OLDEST VERIFICATION")
        rows = [_node(overview, node) for node in waiting]
        lines.append(format_table(columns, rows, right_aligned=columns[1:4], indent="  "))
        lines += _more(len(overview.fleet.nodes) - len(waiting))
    by_reason = defaultdict(list)
    for name, reason in overview.skipped:
        by_reason[reason].append(name)
    lines += ["", "Skipped:"] * bool(by_reason) + [f"  {some(names)}: {why}" for why, names in by_reason.items()]
    return printable("\n".join(lines))


def longest_waiting(overview: Overview) -> list[Node]:
    """Nodes with a failing device come before them all."""

    def urgency(node: Node) -> tuple[bool, float]:
        return not node.failing, min((each.timestamp() if each else -math.inf for each in node.verified), default=0)

    return sorted(overview.fleet.nodes, key=urgency)


def describe_drift(drift: Drift) -> str:
    series, key = drift.series, drift.series.key
    was, now = number(key.value(series.reference)), number(key.value(series.speeds[-1]))
    return f"{key.workload} {key.figure} is {series.loss:.0%} slower: {now} {key.unit}, where it was {was}"


def _at_most(entries: list[str]) -> list[str]:
    return entries[:MOST_LISTED] + _more(len(entries) - MOST_LISTED)


def _more(count: int) -> list[str]:
    return [f"  and {count} more on the page"] * (count > 0)


def _failure(overview: Overview, failure: Failure) -> str:
    where = f" on {some(failure.nodes, 4)}" if failure.nodes else ""
    lines = [
        f"  {failure.cause}{where}{' (waived)' * failure.is_waived}: {overview.state_of(failure)}",
        f"    began: {overview.beginning_of(failure)}",
    ]
    return "\n".join(lines + [f"    changed then: {change}" for change in failure.changes[:MOST_LISTED]])


def _drift(overview: Overview, drift: Drift) -> str:
    lines = [f"  {drift.place}, since {overview.date(drift.named)}", f"    {describe_drift(drift)}"]
    return "\n".join(lines + [f"    changed then: {change}" for change in drift.changes[:MOST_LISTED]])


def _node(overview: Overview, node: Node) -> tuple[str, ...]:
    known = [moment for moment in node.verified if moment]
    never = len(node.verified) - len(known)
    is_counted = bool(node.offered or node.devices)
    return (
        node.name + " (excluded)" * node.is_excluded,
        str(node.size) if is_counted else "unknown",
        str(node.failing),
        str(never) if is_counted else "all",
        ago(overview.days_since(min(known))) if known else "",
    )
