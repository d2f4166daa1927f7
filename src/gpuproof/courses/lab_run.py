"""Runs a lab in a course's notebooks, and tells which cell stopped whom."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from gpuproof.core.outcome import some
from gpuproof.core.records.courses import CellTimes
from gpuproof.core.records.launching import Percentiles
from gpuproof.core.waiting import in_parallel
from gpuproof.courses.lab_file import Cell, Lab
from gpuproof.kube.execute import Command
from gpuproof.notebooks.cohort import NotebookCohort
from gpuproof.payload.protocol import REPLY_PREFIX, STARTED, PayloadError
from gpuproof.pods.members import Finding, Member
from gpuproof.site.values import show_duration
from gpuproof.workloads.bundle import Payload

ADVICE = {
    "kernel-died": "raise the course's memory, or read the notebook's log in the evidence",
    "device-memory": "let the course claim a larger device, or make the lab's batches smaller",
    "broken-image": "repair the course's image",
}
# What Python and its libraries raise, and what unzip and gzip ask.
FILE_EXISTS = re.compile(r"FileExistsError|already exists|^replace .*\[y\]es")


@dataclass
class Attempt:
    """One student's run of the lab."""

    passed: list[dict[str, Any]] = field(default_factory=list)  # how each cell ended that they got through
    stopped_at: Cell | None = None
    finding: Finding | None = None


class LabRun:
    """A lab in one notebook alone, and then in all at once."""

    def __init__(self, cohort: NotebookCohort, lab: Lab, cell_timeout: float) -> None:
        self._cohort, self._lab, self._cell_timeout = cohort, lab, cell_timeout
        self._alone: dict[Member, Attempt] = {}
        self._together: dict[Member, Attempt] = {}

    @property
    def finished(self) -> int:
        return sum(not attempt.finding for attempt in self._together.values())

    def run_alone(self, member: Member) -> None:
        self._alone = self._run([member], "one student's lab")

    def run_together(self, members: list[Member]) -> None:
        """Even if it failed alone, since that may be the fault of one node."""
        ((first, alone),) = self._alone.items()
        self._together = dict(self._alone) if members == [first] else self._run(members, "the lab")
        if _met_its_own_files(self._together[first], alone, list(self._together.values())):
            self._cohort.journal.note("The lab cannot run twice in one folder, so one student's first run counts.")
            self._together[first] = alone
        findings = {member: attempt.finding for member, attempt in self._together.items() if attempt.finding}
        if not alone.finding:
            findings = {m: replace(f, summary=f"{f.summary}; it ran well alone") for m, f in findings.items()}
        elif alone.finding.summary not in (finding.summary for finding in findings.values()):
            self._cohort.fail_with({first: replace(alone.finding, summary=f"{alone.finding.summary}, when alone")})
        self._judge_shell_lines(first, alone)
        if skipped := self._lab.skipped:
            self._cohort.journal.note(f"The tag skip-execution left out {some(skipped, 5)}.")
        self._cohort.fail_with(findings)

    def cell_times(self) -> list[CellTimes]:
        def seconds(attempts: dict[Member, Attempt], index: int) -> list[float]:
            return [round(each.passed[index]["seconds"], 3) for each in attempts.values() if index < len(each.passed)]

        return [
            CellTimes(
                number=cell.number,
                title=cell.title,
                alone=next(iter(seconds(self._alone, index)), None),
                together=Percentiles.of(times) if (times := seconds(self._together, index)) else None,
                failed=sum(attempt.stopped_at is cell for attempt in self._together.values()),
            )
            for index, cell in enumerate(self._lab.cells)
        ]

    def _run(self, members: list[Member], what: str) -> dict[Member, Attempt]:
        cohort = self._cohort
        ran = in_parallel(self._attempt, members, len(members), cohort.journal, what, cohort.abandon)
        attempts = dict(zip(members, ran, strict=True))
        for member, finding in cohort.unready().items():  # a pod that died explains its failed command
            if attempt := attempts.get(member):
                during = f", in {attempt.stopped_at} of {self._lab.name}" if attempt.stopped_at else ""
                attempt.finding = replace(finding, summary=finding.summary + during)
        return attempts

    def _attempt(self, member: Member) -> Attempt:
        """It is not tried again after a broken connection, since a lab may not be safe to repeat."""
        cohort, cells, attempt = self._cohort, self._lab.cells, Attempt()
        payload, command = self._payload(member), None
        try:
            with cohort.commands.started(member, payload) as command:
                while command.exit_status is None:
                    self._wait_for_a_cell(command)
                kernel = cohort.commands.finish(command, payload)["kernel"]
            if len(endings := _endings(command)) != len(cells) and not any("cause" in each for each in endings):
                raise PayloadError("no-result", f"only {len(endings)} of {len(cells)} cells were reported")
            if self._lab.kernel not in (None, kernel):
                cohort.journal.note(f"The image has no kernel {self._lab.kernel}, so the lab ran in {kernel}.")
        except PayloadError as error:
            attempt.finding = cohort.explain(member, error, "the lab")
        endings = _endings(command) if command else []
        attempt.passed = [ending for ending in endings if "cause" not in ending]
        if command and STARTED in command.stdout and len(attempt.passed) < len(cells):
            attempt.stopped_at = cell = cells[len(attempt.passed)]
            if len(endings) > len(attempt.passed):
                attempt.finding = self._explain(member, cell, endings[-1])
            elif attempt.finding:
                attempt.finding = replace(attempt.finding, summary=f"{attempt.finding.summary}, in {cell}")
        return attempt

    def _wait_for_a_cell(self, command: Command) -> None:
        """The payload keeps the cell's deadline. This one is for a pod that says nothing at all."""
        printed = command.stdout
        command.wait(self._cell_timeout + self._cohort.site.timeouts.workload, lambda: command.stdout != printed)

    def _payload(self, member: Member) -> Payload:
        lab, cohort = self._lab, self._cohort
        return Payload(
            "lab",
            {
                "base_url": cohort.platform.base_path(member),
                "kernel": lab.kernel,
                "language": lab.language,
                "cells": [{"source": cell.source, "may_raise": cell.may_raise} for cell in lab.cells],
                "timeout": cohort.site.timeouts.workload,
                "cell_timeout": self._cell_timeout,
            },
        )

    def _explain(self, member: Member, cell: Cell, ending: dict[str, Any]) -> Finding:
        cause = ending["cause"]
        if "exception" in ending and not member.placement.count and cause != "broken-image":
            cause = "lab-failed"  # no GPU or driver is to blame in a course that claims none
        happened = {
            "lab-hung": f"did not finish within {show_duration(self._cell_timeout)}",
            "lab-needs-input": "waited for input",
            "kernel-died": "lost their kernel",
            "jupyter-error": "lost their connection to the kernel",
        }
        verb = f"met {ending['exception']}" if "exception" in ending else happened[cause]
        return Finding(cause, f"{verb} in {cell} of {self._lab.name}", ending["words"], advice=ADVICE.get(cause))

    def _judge_shell_lines(self, first: Member, alone: Attempt) -> None:
        """One that fails stops no notebook. But if it worked alone, the class may not have done the lab's work."""
        journal = self._cohort.journal
        for index, cell in enumerate(self._lab.cells):
            endings = {m: each.passed[index] for m, each in self._together.items() if index < len(each.passed)}
            failed = {member: ending for member, ending in endings.items() if "failed_lines" in ending}
            usual = alone.passed[index].get("failed_lines", 0) if index < len(alone.passed) else 0
            # The first student's second run meets the files of the first.
            worse = [each for member, each in failed.items() if member is not first and each["failed_lines"] > usual]
            students = f"of {len(self._together)} students"
            if worse:
                journal.could_not_verify(
                    f"a shell line of {cell} failed for {len(worse)} {students}, but not alone: {worse[0]['words']}; "
                    "if that is harmless, give the cell the tag raises-exception"
                )
            elif failed:
                words = next(iter(failed.values()))["words"]
                journal.note(
                    f"A shell line of {cell} failed for {len(failed)} {students}, and the lab went on: {words}"
                )


def _endings(command: Command) -> list[dict[str, Any]]:
    *lines, _unfinished = command.stdout.split("\n")
    return [json.loads(line.removeprefix(REPLY_PREFIX)) for line in lines if line.startswith(REPLY_PREFIX)]


def _met_its_own_files(again: Attempt, alone: Attempt, attempts: list[Attempt]) -> bool:
    """The student who ran it alone has run it twice, which no real student must do."""
    summaries = [attempt.finding.summary for attempt in attempts if attempt.finding]
    return (
        again.finding is not None
        and any(FILE_EXISTS.search(text) for text in (again.finding.summary, again.finding.words))
        and summaries.count(again.finding.summary) == 1
        and len(alone.passed) > len(again.passed)
    )
