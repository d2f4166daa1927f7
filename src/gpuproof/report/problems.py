"""A run's problems, grouped by cause and nodes, each with a short headline, and the most urgent first."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from gpuproof.core.causes import find_cause
from gpuproof.core.outcome import Problem
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.records.measuring import Judge, Measurement, WorkloadRecord
from gpuproof.report.plots import number
from gpuproof.report.results import Check, Results

LONGEST_HEADLINE = 110
UUID = re.compile(r"\b((?:GPU|MIG)-[0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
# These put people's work or data at risk for as long as they last.
DANGEROUS = (
    "auth-open",
    "auth-missing",
    "wrong-results",
    "device-shared",
    "claimless-access",
    "ecc-errors",
    "xid-error",
)
BOUND_NAMES = {"baseline": "Baseline's bound", "siblings": "Siblings' bound", "past": "Its own past", "limit": "Limit"}


def short_names(text: str) -> str:
    """With only the first group of each device's UUID."""
    return UUID.sub(r"\1", text)


def bound_name(judge: str) -> str:
    return BOUND_NAMES.get(judge, judge.capitalize())


def judges_of(measurements: Iterable[Measurement]) -> list[Judge]:
    used = {judgement.judge for each in measurements for judgement in each.judgements}
    return [judge for judge in get_args(Judge) if judge in used]


@dataclass
class Found:
    """A problem, and the check that found it."""

    problem: Problem
    check: Check

    @property
    def figures(self) -> list[Measurement]:
        """What makes a slow device slow."""
        if self.problem.cause not in ("slow-gpu", "slow-node"):
            return []
        named = {*self.problem.subjects, *self.problem.devices}
        records = (record for record in self.check.records if isinstance(record, WorkloadRecord))
        return [
            each for record in records for each in record.measurements if each.device in named and each.judged("slow")
        ]

    @property
    def headline(self) -> str:
        line = self._parts()[0]
        course = next((record.name for record in self.check.records if isinstance(record, CourseRecord)), "")
        return line if course in line else f"{course}: {line}"

    @property
    def rest(self) -> str:
        """What the summary says beyond the headline and the table of figures."""
        return "" if self.figures else self._parts()[1]

    @property
    def details(self) -> dict[str, str]:
        in_the_table = {each.figure for each in self.figures}
        return {label: text for label, text in self.problem.details.items() if label not in in_the_table}

    def _parts(self) -> tuple[str, str]:
        first, _, rest = self.problem.summary.partition("\n")
        # An assertion's words make sense only beside the check's name.
        lead = f"{self.check.id.rpartition('::')[2]} failed: " if self.problem.cause == "assertion" else ""
        line = short_names(first)
        if len(lead + line) <= LONGEST_HEADLINE and not self.figures:
            return lead + line, rest
        head, *tail = re.split(r"[:;] ", line, maxsplit=1)
        if len(lead + head) <= LONGEST_HEADLINE and len(head.split()) > 2:
            return lead + head, "\n".join(filter(None, [*tail, rest]))
        return textwrap.fill(lead + line, LONGEST_HEADLINE, max_lines=1, placeholder=" ..."), self.problem.summary


@dataclass
class ProblemGroup:
    """One cause on the same nodes. One fault often fails several checks."""

    found: list[Found]

    @property
    def first(self) -> Problem:
        return self.found[0].problem

    @property
    def headline(self) -> str:
        return self.found[0].headline

    @property
    def other_headlines(self) -> list[str]:
        return [line for line in dict.fromkeys(each.headline for each in self.found) if line != self.headline]

    @property
    def rest(self) -> list[str]:
        return _each_once(each.rest for each in self.found)

    @property
    def subjects(self) -> list[str]:
        return _each_once(name for each in self.found for name in each.problem.subjects or each.problem.devices)

    @property
    def details(self) -> list[tuple[str, str]]:
        """Each problem's rows stay together, since a serial number belongs to the card named above it."""
        blocks = dict.fromkeys(tuple(each.details.items()) for each in self.found)
        return [row for block in blocks for row in block]

    @property
    def affected(self) -> list[str]:
        """The subjects that the details do not name."""
        detailed = {text for _, text in self.details}
        return [name for name in self.subjects if name not in detailed]

    @property
    def waivers(self) -> list[str]:
        waived = (one for each in self.found for one in each.check.waived if one.problem is each.problem)
        return _each_once(str(waiver) for one in waived for waiver in one.waivers)

    @property
    def words(self) -> list[str]:
        return _each_once(each.problem.words for each in self.found)

    @property
    def advice(self) -> str:
        return "; ".join(_each_once(each.problem.advice or "" for each in self.found))

    @property
    def checks(self) -> list[str]:
        return _each_once(each.check.id for each in self.found)

    @property
    def figures(self) -> list[Measurement]:
        return list({id(each): each for found in self.found for each in found.figures}.values())

    def figure_table(self) -> tuple[list[str], list[list[str]]]:
        """The heading and the rows, with the worst first."""
        figures = sorted(self.figures, key=_against_reference)
        judges = judges_of(figures)
        rows = [
            [
                short_names(each.device),
                f"{each.workload} {each.figure}",
                f"{-_against_reference(each):.0%}",
                f"{number(each.value)} {each.unit}",
                *(next((number(one.bound) for one in each.judgements if one.judge == judge), "") for judge in judges),
            ]
            for each in figures
        ]
        return ["Device", "Figure", "Slower by", "Measured", *map(bound_name, judges)], rows

    @property
    def urgency(self) -> int:
        """From 0: what is dangerous, what stops students, what is wrong with a node or device, and monitoring."""
        if self.first.cause in DANGEROUS:
            return 0
        if any(each.check.is_at_scale or "needs_jupyter" in each.check.markers for each in self.found):
            return 1
        return 3 if find_cause(self.first.cause).section == "Monitoring" else 2


def problem_groups(results: Results) -> list[ProblemGroup]:
    return _grouped(Found(problem, check) for check in results.with_status("failed") for problem in check.problems)


def waived_groups(results: Results) -> list[ProblemGroup]:
    return _grouped(Found(each.problem, check) for check in results.checks for each in check.waived)


def unverified(results: Results) -> dict[tuple[str, ...], list[Check]]:
    """The checks that were not verified, or only in part, by their reasons."""
    alike = defaultdict(list)
    for check in results.checks:
        if check.status == "not verified" or (check.status == "failed" and check.reasons):
            alike[tuple(check.reasons)].append(check)
    return dict(alike)


def _grouped(found: Iterable[Found]) -> list[ProblemGroup]:
    alike = defaultdict(list)
    for each in found:
        alike[each.problem.cause, *(each.problem.nodes or [each.problem.summary])].append(each)
    return sorted(map(ProblemGroup, alike.values()), key=lambda group: (group.urgency, -len(group.first.nodes)))


def _against_reference(measured: Measurement) -> float:
    """Its speed against what the first judge that calls it slow expects."""
    return measured.speed / measured.flipped(measured.judged("slow")[0].reference) - 1


def _each_once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
