"""The lines that an administrator reads as a run goes, and at its end."""

import re
import sys
import textwrap
from collections import defaultdict

from gpuproof.core.outcome import some
from gpuproof.core.tables import format_table
from gpuproof.report.opening import opening
from gpuproof.report.phrases import duration_of, headline, measured_lines, tally, waived_lines
from gpuproof.report.problems import ProblemGroup, problem_groups, unverified
from gpuproof.report.results import Check, Results
from gpuproof.report.scope import qualifiers, scope_lines

MOST_LEFTOVERS, MOST_FIGURES, MOST_ALIKE = 10, 8, 10


def printable(text: str) -> str:
    """Text from the cluster must not drive the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)


def check_lines(check: Check) -> str:
    routine = ("cluster",) if check.is_at_scale else ("cluster", "launch")
    details = [line for record in check.records if record.kind not in routine and (line := headline(record))]
    lines = [f"{check.status.upper():<15}{check.id} ({duration_of(check)})"]
    return printable("\n".join(lines + [" " * 15 + line for line in details + waived_lines(check) + check.notes]))


def summary(results: Results) -> str:
    """What matters most comes last, where it stays on the screen."""
    lines = ["", "Measured", *(f"  {line}" for line in measured)] if (measured := measured_lines(results)) else []
    for reasons, checks in unverified(results).items():
        names = (f"NOT VERIFIED{', in part,' * (check.status == 'failed')} {check.id}" for check in checks)
        lines += ["", *names, *(f"  {reason}" for reason in reasons)]
    by_nodes = defaultdict(list)
    for group in problem_groups(results):
        by_nodes[tuple(group.first.nodes)].append(group)
    for nodes, groups in by_nodes.items():
        lines += ["", f"FAILED on {some(nodes)}" if nodes else "FAILED"]
        lines += [textwrap.indent(_group_lines(group), "  ") for group in groups]
    if results.leftovers:
        lines += ["", f"LEFT BEHIND: {len(results.leftovers)} objects. Remove them with:"]
        lines += [f"  {leftover.remove_with}" for leftover in results.leftovers[:MOST_LEFTOVERS]]
        lines += ["  (the report lists the rest)"] * (len(results.leftovers) > MOST_LEFTOVERS)
    lines += ["", f"Verdict: {', '.join([results.verdict.upper(), *qualifiers(results)])} ({tally(results)})"]
    return printable(
        "\n".join(lines + [f"  {line}" for line in [opening(results), *scope_lines(results), *results.notes]])
    )


def _group_lines(group: ProblemGroup) -> str:
    lines = [*group.rest[:MOST_ALIKE], *(f"also: {line}" for line in group.other_headlines[:MOST_ALIKE])]
    heading, figures = group.figure_table()
    lines += [format_table(heading, figures[:MOST_FIGURES], right_aligned=heading[2:])] if figures else []
    lines += ["(the report lists the rest)"] * (len(figures) > MOST_FIGURES or len(group.other_headlines) > MOST_ALIKE)
    rows = [
        ("affects", some(group.affected)),
        *group.details,
        *(("cluster", words) for words in group.words[:MOST_ALIKE]),
        ("found by", some(group.checks, 3)),
        ("next", group.advice),
    ]
    lines += [f"{label}: {text}".replace("\n", "\n  ") for label, text in rows if text]
    return f"{group.headline} [{group.first.cause}]\n" + textwrap.indent("\n".join(lines), "  ")
