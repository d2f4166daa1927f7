"""Follows each check in the process that runs it, and turns how it ended into one of the four statuses."""

import inspect
import os
import re
import shlex
import traceback
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import allure
import pytest

from gpuproof.journal import Journal
from gpuproof.kube.errors import CredentialRefused, Forbidden, KubeError
from gpuproof.outcome import CheckFailed, InputError, NotApplicable, NotVerified, Problem
from gpuproof.plugin.briefing import JOURNAL, Briefing
from gpuproof.redaction import redact
from gpuproof.report.allure import CHECK_LABEL
from gpuproof.report.results import Check, Status
from gpuproof.report.terminal import printable
from gpuproof.site.presets import find_preset

CHECK = pytest.StashKey[Check]()
TAKE_THE_FLEET = ("tests/scale/", "tests/perf/")
MOST_EXCERPTS, EXCERPT_CHARACTERS = 4, 4000


class Recorder:
    def __init__(self, briefing: Briefing, terminal: int) -> None:
        self._briefing, self._terminal = briefing, terminal

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        preset = find_preset(self._briefing.preset)
        items[:] = [item for item in items if preset.includes(item.nodeid)]
        for item in items:
            if item.nodeid.startswith(TAKE_THE_FLEET):
                item.add_marker("whole_fleet")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        unfinished = ["the run ended before this check did"]
        self._briefing.announce([self._describe(item, "not verified", unfinished) for item in session.items])

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._briefing.interrupted = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        def progress(text: str) -> None:
            with suppress(OSError):
                os.write(self._terminal, printable(redact(f"  ... {item.name}: {text}\n")).encode())

        item.stash[CHECK] = self._describe(item, "passed", [])
        item.stash[JOURNAL] = Journal(progress)
        allure.dynamic.label(CHECK_LABEL, item.nodeid)
        try:
            yield
            self._briefing.raise_if_stopped()
        except Exception as error:
            # Whatever goes wrong in a fixture, the cluster has not been tested.
            self._skip_if_unmeasured(item, error)
            item.stash[JOURNAL].evidence["traceback.txt"] = traceback.format_exc()
            self._skip(item, f"its set-up failed: {error}")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        journal = item.stash[JOURNAL]
        try:
            try:
                yield
            except Exception:
                journal.raise_if_interrupted()  # that is why it failed
                raise
            journal.raise_if_interrupted()
        except Exception as error:
            self._skip_if_unmeasured(item, error)
            raise
        finally:
            journal.interruption = None
        if journal.gaps:
            self._skip(item, journal.gaps[0])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        journal = item.stash[JOURNAL]
        try:
            yield
        except CredentialRefused as error:
            journal.could_not_verify(str(error))
        if isinstance(journal.interruption, CheckFailed) and item.stash[CHECK].status != "failed":
            raise journal.interruption

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        check, journal = item.stash[CHECK], item.stash[JOURNAL]
        check.seconds += call.duration
        if report.failed:
            check.status = "failed"
            check.problems += _problems(call, journal)
        elif report.skipped and check.status == "passed":  # by pytest's own skip or xfail
            check.status = "not verified"
            journal.could_not_verify(f"it was skipped: {call.excinfo.value if call.excinfo else 'no reason'}")
        if journal.stops_the_run:
            self._briefing.stop_the_run()
        if call.when == "teardown":
            self._close(check, journal)
            report.gpuproof_check = redact(check.model_dump_json())  # type: ignore[attr-defined]
        return report

    def _describe(self, item: pytest.Item, status: Status, reasons: list[str]) -> Check:
        title = (inspect.getdoc(getattr(item, "function", None)) or "").partition("\n")[0]
        rerun = f"{self._briefing.command} {shlex.quote(_selector(item))}"
        return Check(id=item.nodeid, title=title, status=status, reasons=reasons, rerun=rerun)

    def _close(self, check: Check, journal: Journal) -> None:
        if setbacks := self._briefing.run.client.traffic.take_setbacks():
            journal.note(f"Retried after: {setbacks}.")
        check.reasons += journal.gaps
        check.notes, check.records = journal.notes, journal.records
        if journal.gaps and check.status != "failed":
            check.status = "not verified"
        for name, text in journal.evidence.items():
            path, text = Path("evidence", _file_name(check.id), _file_name(name)), redact(text)
            (self._briefing.out / path).parent.mkdir(parents=True, exist_ok=True)
            (self._briefing.out / path).write_text(text, encoding="utf-8", errors="replace")
            allure.attach(text, name, allure.attachment_type.TEXT)
            check.evidence.append(str(path))
            if len(check.excerpts) < MOST_EXCERPTS:
                check.excerpts[str(path)] = text[-EXCERPT_CHARACTERS:]

    def _skip_if_unmeasured(self, item: pytest.Item, error: Exception) -> None:
        if isinstance(error, NotApplicable):
            item.stash[CHECK].status = "not applicable"
            item.stash[CHECK].reasons.append(str(error))
            pytest.skip(f"not applicable: {error}")
        if isinstance(error, NotVerified | InputError | CredentialRefused):
            self._skip(item, str(error))
        if isinstance(error, Forbidden):
            self._skip(item, f"no permission: {error}")

    def _skip(self, item: pytest.Item, reason: str) -> None:
        item.stash[CHECK].status = "not verified"
        item.stash[JOURNAL].could_not_verify(reason)
        pytest.skip(f"not verified: {reason}")


def _problems(call: pytest.CallInfo[None], journal: Journal) -> list[Problem]:
    error = call.excinfo.value if call.excinfo else AssertionError("it passed, though it was expected to fail")
    if isinstance(error, CheckFailed):
        return error.problems
    if isinstance(error, KubeError):
        return [Problem("api-error", "a request to the API server failed", "look at the API server", str(error))]
    journal.evidence["traceback.txt"] = "".join(traceback.format_exception(error))
    if isinstance(error, AssertionError):
        return [Problem("assertion", str(error) or "an assertion failed")]
    return [
        Problem(
            "suite-error", f"the check itself broke: {error!r}", "report this, with traceback.txt from the evidence"
        )
    ]


def _selector(item: pytest.Item) -> str:
    """A site's own file is named by its whole path."""
    if item.path.is_relative_to(item.config.rootpath / "tests"):
        return item.nodeid
    return f"{item.path}::{item.nodeid.partition('::')[2]}"


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".")[-120:]
