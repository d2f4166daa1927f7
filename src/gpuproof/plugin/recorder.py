"""Follows each check in the process that runs it, and attaches what each of its phases found to pytest's report."""

import gc
import inspect
import os
import re
import shlex
from collections.abc import Generator
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path

import allure
import pytest

from gpuproof.core.causes import find_cause
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import ARE_WAIVED, CheckFailed, NotApplicable, Problem
from gpuproof.core.redaction import redact
from gpuproof.plugin.blame import RunnerTrouble, record_error
from gpuproof.plugin.context import JOURNAL, Collected, RunContext
from gpuproof.plugin.rerun import tell_of_nodes_not_reached
from gpuproof.plugin.selection import SELECTION, markers_of
from gpuproof.plugin.suite import check_id, selector_of
from gpuproof.plugin.waiving import Waiving
from gpuproof.report.allure import CHECK_LABEL
from gpuproof.report.progress import post_activity
from gpuproof.report.results import Check
from gpuproof.report.terminal import printable

# Kept over reruns, since some rerun plugins never pass on a failed attempt's reports.
PROBLEMS = pytest.StashKey[list[Problem]]()
WAIVING = pytest.StashKey[Waiving]()
MOST_EXCERPTS, EXCERPT_CHARACTERS = 4, 4000


class Recorder:
    """Gives each check a journal, and turns the journal and the check's ending into its status."""

    def __init__(self, context: RunContext, trouble: RunnerTrouble, terminal: int) -> None:
        self._context, self._trouble, self._terminal = context, trouble, terminal

    def pytest_sessionstart(self) -> None:
        self._trouble.start()

    def pytest_unconfigure(self) -> None:
        self._trouble.stopped.set()
        os.close(self._terminal)
        gc.freeze()  # pytest is about to search all objects for garbage, several times

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        checks = [self._describe(item) for item in session.items]
        left_out = session.config.stash[SELECTION].left_out(session.items)
        self._context.announce(Collected(checks=checks, left_out=left_out))

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._context.interrupted = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        def progress(text: str) -> None:
            with suppress(OSError):
                if self._context.is_live:
                    post_activity(Path(self._context.scratch), redact(f"{item.name}: {text}" if text else item.name))
                elif text:
                    os.write(self._terminal, printable(redact(f"  ... {item.name}: {text}\n")).encode())

        progress("")
        item.stash[JOURNAL] = Journal(progress, failed_before_on=self._context.failed_on.get(selector_of(item), []))
        allure.dynamic.label(CHECK_LABEL, check_id(item))
        self._trouble.forget()
        self._context.stop.raise_if_set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        before = ARE_WAIVED.set(partial(self._waiving(item).excuse, item.stash[JOURNAL]))
        try:
            return (yield)
        finally:
            ARE_WAIVED.reset(before)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """pytest passes a test that has `return` where `assert` was meant."""
        body = pyfuncitem.obj

        @wraps(body)
        def checked(**arguments: object) -> object:
            if (result := body(**arguments)) is False:
                raise CheckFailed(Problem("assertion", "it returned False"))
            return result

        pyfuncitem.obj = checked
        try:
            return (yield)
        finally:
            pyfuncitem.obj = body

    def pytest_runtest_logfinish(self) -> None:
        if self._context.is_live:
            with suppress(OSError):
                post_activity(Path(self._context.scratch), "")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        journal = item.stash.setdefault(JOURNAL, Journal())
        phase = Check(id=check_id(item), status="passed")
        self._record_ending(call, report, journal, phase)
        waiving, found = self._waiving(item), self._with_evidence(journal, item.stash.setdefault(PROBLEMS, []))
        phase.problems, phase.waived = waiving.sort(journal, found), waiving.waived
        if report.failed and not (phase.problems or journal.gaps or phase.status == "not applicable"):
            journal.could_not_verify("a waived problem ended the check early")
        phase.waited_seconds, journal.waited_seconds = min(journal.waited_seconds, call.duration), 0
        phase.seconds = call.duration - phase.waited_seconds
        if call.when == "teardown":
            tell_of_nodes_not_reached(journal, is_at_scale="at_scale" in markers_of(item))
            self._close(phase, journal)
        phase.reasons += journal.gaps
        phase.reason_nodes = {reason: nodes for reason, nodes in journal.gap_nodes.items() if nodes}
        if phase.problems or journal.gaps:
            phase.status = "failed" if phase.problems else "not verified"
        _show_to_pytest(report, phase, item)
        report.sections = [(title, redact(text)) for title, text in report.sections]
        report.gpuproof_check = redact(phase.model_dump_json())  # type: ignore[attr-defined]
        return report

    def _waiving(self, item: pytest.Item) -> Waiving:
        return item.stash.setdefault(WAIVING, Waiving(self._context.waivers))

    def _record_ending(
        self, call: pytest.CallInfo[None], report: pytest.TestReport, journal: Journal, phase: Check
    ) -> None:
        error = call.excinfo.value if call.excinfo else None
        if call.when != "teardown" and (paused := self._trouble.pause()):
            journal.could_not_verify(paused)  # nothing was watched meanwhile
        if call.when != "teardown" and journal.interruption:
            journal.could_not_verify(journal.interruption)  # that is why it failed, if it did
        elif isinstance(error, NotApplicable) and self._context.is_narrowed:
            journal.could_not_verify(f"it did not pass earlier, and does not apply to these nodes alone: {error}")
        elif isinstance(error, NotApplicable):
            phase.status, phase.reasons = "not applicable", [str(error)]
        elif report.skipped:  # by pytest's own skip or xfail
            journal.could_not_verify(f"it was skipped: {error or 'no reason'}")
        elif report.failed:
            unexpected = CheckFailed(Problem("assertion", "it passed, though it was expected to fail"))
            record_error(error or unexpected, journal, self._context.stop)
            if call.when == "setup":  # whatever goes wrong in a fixture, the cluster has not been tested
                journal.gaps += [f"its set-up failed: {problem}" for problem in journal.problems]
                journal.problems.clear()

    def _with_evidence(self, journal: Journal, accepted: list[Problem]) -> list[Problem]:
        """Move the journal's new problems to those accepted, or, if the runner may have caused them, to its gaps."""
        new = [problem for problem in journal.problems if problem not in accepted]
        doubtful = [problem for problem in new if not find_cause(problem.cause).stated]
        if doubtful and (trouble := self._trouble.any()):
            journal.could_not_verify(trouble)
            for problem in doubtful:
                journal.could_not_verify(f"so this may not be the cluster's fault: {problem.summary} [{problem.cause}]")
                journal.problems.remove(problem)
        accepted += [problem for problem in new if problem in journal.problems]
        return list(accepted)

    def _describe(self, item: pytest.Item) -> Check:
        title = (inspect.getdoc(getattr(item, "function", None)) or "").partition("\n")[0]
        rerun = f"{self._context.command} {shlex.quote(selector_of(item))}"
        return Check(id=check_id(item), title=title, rerun=rerun, markers=markers_of(item))

    def _close(self, check: Check, journal: Journal) -> None:
        if retries := self._context.run.client.traffic.take_retries():
            journal.note(f"Retried after: {retries}.")
        check.notes, check.records = journal.notes, journal.records
        for name, text in list(journal.evidence.items()):
            path, text = Path("evidence", _file_name(check.id), _file_name(name)), redact(text)
            if len(check.excerpts) < MOST_EXCERPTS:
                check.excerpts[str(path)] = text[-EXCERPT_CHARACTERS:]
            try:
                (self._context.out / path).parent.mkdir(parents=True, exist_ok=True)
                (self._context.out / path).write_text(text, encoding="utf-8", errors="replace")
                allure.attach(text, name, allure.attachment_type.TEXT)
                check.evidence.append(str(path))
            except OSError as error:
                journal.could_not_verify(f"trouble on the runner: evidence could not be saved: {error.strerror}")


def _show_to_pytest(report: pytest.TestReport, phase: Check, item: pytest.Item) -> None:
    """Give -x and other plugins our outcome, without credentials."""
    if report.passed and (phase.status == "passed" or report.when != "call"):
        return  # pytest would not run the check's body after a set-up that we had marked
    reasons = redact(f"{phase.status}: {'; '.join(phase.reasons)}")
    if phase.status == "failed":
        report.outcome, report.longrepr = "failed", redact("\n".join(map(str, phase.problems)))
    elif phase.status == "not verified" and item.config.getoption("stepwise", False):
        report.outcome, report.longrepr = "failed", reasons  # --sw stops only at a failure, and resumes there
        vars(report).pop("wasxfail", None)
    else:
        report.outcome, report.longrepr = "skipped", (str(item.path), 1, reasons)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".")[-120:]
