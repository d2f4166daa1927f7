"""The lines that an administrator reads as a run goes, and at its end."""

import re
import sys
import textwrap

from gpuproof.report.phrases import headline, is_partial, measured_lines, scope_lines, tally
from gpuproof.report.results import Check, Results
from gpuproof.site.values import show_duration

MOST_LEFTOVERS = 10


def printable(text: str) -> str:
    """Text from the cluster must not drive the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)


def check_lines(check: Check) -> str:
    routine = ("cluster",) if check.is_at_scale else ("cluster", "launch")
    details = [line for record in check.records if record.kind not in routine and (line := headline(record))]
    lines = [f"{check.status.upper():<15}{check.id} ({show_duration(check.seconds)})"]
    return printable("\n".join(lines + [" " * 15 + line for line in details + check.notes]))


def summary(results: Results) -> str:
    lines = []
    for check in results.with_status("failed"):
        lines += ["", f"FAILED {check.id}", *(textwrap.indent(str(problem), "  ") for problem in check.problems)]
        lines += [f"  also not verified: {reason}" for reason in check.reasons]
    for check in results.with_status("not verified"):
        lines += ["", f"NOT VERIFIED {check.id}", *(f"  {reason}" for reason in check.reasons)]
    if results.leftovers:
        lines += ["", f"LEFT BEHIND: {len(results.leftovers)} objects. Remove them with:"]
        lines += [f"  {leftover.remove_with}" for leftover in results.leftovers[:MOST_LEFTOVERS]]
        lines += ["  (the report lists the rest)"] * (len(results.leftovers) > MOST_LEFTOVERS)
    qualifiers = ["simulated cluster"] * results.simulated + ["partial run"] * is_partial(results)
    lines += ["", f"Verdict: {results.verdict.upper()}{''.join(f', {each}' for each in qualifiers)} ({tally(results)})"]
    unfinished = [f"Unfinished: {results.unfinished}"] if results.unfinished else []
    scope = [*unfinished, *scope_lines(results), *measured_lines(results), *results.notes]
    return printable("\n".join(lines + [f"  {line}" for line in scope]))
