"""Decides whose fault an error is. `failed` blames the cluster, so it needs the cluster's evidence."""

import threading
import time
import traceback
from pathlib import Path

import pytest

import gpuproof
from gpuproof.core.exiting import describe_crash
from gpuproof.core.files import suite_root
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, InputError, NotVerified, Problem
from gpuproof.core.waiting import repeat
from gpuproof.kube.errors import ApiError, Forbidden, KubeError, NotFromKubernetes, Unreachable
from gpuproof.kube.run import Run
from gpuproof.safety.stop import StopSignal

LONGEST_HARMLESS_GAP = 10.0


def record_error(error: BaseException, journal: Journal, stop: StopSignal) -> None:
    """Record an error as a problem of the cluster, or as a reason why the check is not verified."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            record_error(each, journal, stop)
    elif isinstance(error, CheckFailed):
        journal.fail(error.problems)
    elif isinstance(error, NotVerified | InputError):
        journal.could_not_verify(str(error))
    elif isinstance(error, Forbidden):
        journal.could_not_verify(f"no permission: {error}")
    elif isinstance(error, Unreachable | NotFromKubernetes):
        reason = f"the runner lost its connection to the API server: {error}"
        journal.could_not_verify(reason)
        stop.set(reason)  # or every later check would wait out the same outage
    elif isinstance(error, ApiError):
        journal.fail([Problem("api-error", "a request to the API server failed", "look at the API server", str(error))])
    else:
        journal.evidence["traceback.txt"] = "".join(traceback.format_exception(error))
        if isinstance(error, AssertionError | pytest.fail.Exception) and not _is_raised_by_the_library(error):
            journal.fail([Problem("assertion", str(error) or "an assertion failed")])
        else:
            journal.could_not_verify(f"{describe_crash(error)}; see traceback.txt in the evidence [suite-error]")


def _is_raised_by_the_library(error: BaseException) -> bool:
    file = Path(traceback.extract_tb(error.__traceback__)[-1].filename).resolve()
    library = Path(gpuproof.__file__).resolve().parent
    return file.is_relative_to(library) and not file.is_relative_to(suite_root() / "tests")


class RunnerTrouble:
    """Notices when this process was suspended or cut off, which makes a healthy cluster look late or silent."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._awake = self._longest_pause = self._longest_outage = 0.0
        self._lock, self.stopped = threading.Lock(), threading.Event()

    @property
    def _harmless(self) -> float:
        return min(LONGEST_HARMLESS_GAP, self._run.site.timeouts.expiry * 0.75)

    def start(self) -> None:
        self._awake = time.time()
        repeat(self._tick, 0.5, self.stopped, lambda error: None)  # without ticks, all time counts as a pause

    def forget(self) -> None:
        self._run.client.traffic.take_longest_outage()
        self._tick()
        self._longest_pause = self._longest_outage = 0.0

    def pause(self) -> str | None:
        self._tick()
        if self._longest_pause > self._harmless:
            return f"trouble on the runner: its process was suspended for {self._longest_pause:.0f}s"
        return None

    def any(self) -> str | None:
        """Describe any trouble. This asks the API server too: a network that drops everything shows no error."""
        if paused := self.pause():
            return paused
        try:
            self._run.client.call("GET", "/version")
            if self._run.has_lost_its_owner():
                return f"the run's Job {self._run.prefix} expired or was deleted, and its pods with it"
        except (Unreachable, NotFromKubernetes) as error:
            return f"the runner lost its connection to the API server: {error}"
        except KubeError:
            pass  # a refusal is an answer
        self._longest_outage = max(self._longest_outage, self._run.client.traffic.take_longest_outage())
        if self._longest_outage > self._harmless:
            return f"the runner could not reach the API server for {self._longest_outage:.0f}s"
        return None

    def _tick(self) -> None:
        with self._lock:
            now = time.time()  # the monotonic clock stands still while a laptop sleeps
            self._longest_pause, self._awake = max(self._longest_pause, now - self._awake), now


TROUBLE = pytest.StashKey[RunnerTrouble]()
