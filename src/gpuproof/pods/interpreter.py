"""One Python in a pod that runs many payloads."""

import json
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from gpuproof.kube.errors import ExecError
from gpuproof.kube.execute import Command
from gpuproof.payload.protocol import BEGUN_PREFIX, REPLY_PREFIX, RESULT_PREFIX, STARTED, PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.commands import CONNECTION_LOST, require_python
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, read_result

SESSION = Payload("session")
SECONDS_TO_EXIT = 20
WhenWarm = Callable[[Callable[[], None]], None]  # it is given what to call while it waits


class Interpreter:
    """It starts with the first payload, and again after one that failed."""

    def __init__(self, cohort: Cohort, member: Member) -> None:
        self._cohort, self._member = cohort, member
        self._running = ExitStack()
        self._command: Command | None = None
        self._in_use = threading.Lock()  # a TLS connection is not safe to use from two threads at once
        self._number = 0
        self._has_begun = False

    def run(
        self,
        payload: Payload,
        timeout: float | None = None,
        when_warm: WhenWarm | None = None,
        on_reply: Callable[[str], None] = lambda reply: None,
        *,
        may_repeat: bool = True,
    ) -> Result:
        """With `when_warm`, a payload that has warmed up goes on only once that has returned."""
        timeout = timeout or self._cohort.site.timeouts.workload
        try:
            return self._run_once(payload, timeout, when_warm, on_reply)
        except PayloadError as error:
            if error.cause != CONNECTION_LOST or (self._has_begun and not may_repeat):
                raise
        self._cohort.client.traffic.retried_after("broken exec")
        return self._run_once(payload, timeout, when_warm, on_reply)

    def keep_alive(self) -> None:
        """From any thread. One that is at work keeps its connection alive by itself."""
        if self._in_use.acquire(blocking=False):
            try:
                if self._command:
                    self._command.keep_alive()
            finally:
                self._in_use.release()

    def close(self) -> None:
        with self._in_use, self._running:
            command, self._command = self._command, None
            if command:
                command.write_line("")

    def _run_once(
        self, payload: Payload, timeout: float, when_warm: WhenWarm | None, on_reply: Callable[[str], None]
    ) -> Result:
        self._number += 1
        self._has_begun, heard = False, 0

        def has_ended() -> bool:
            nonlocal heard
            lines = self._lines()
            for line in (line for line in lines[heard:] if line.startswith(REPLY_PREFIX)):
                on_reply(line.removeprefix(REPLY_PREFIX))
            heard = len(lines)
            return any(line.startswith(RESULT_PREFIX) for line in lines)

        with self._in_use, self._running as running:  # an error ends the interpreter, and is given its cause there
            command = self._command or running.enter_context(self._cohort.commands.started(self._member, SESSION))
            self._command = command
            try:
                parameters = payload.parameters | ({"together": True} if when_warm else {})
                command.write_line(json.dumps({"number": self._number, "name": payload.name, "parameters": parameters}))
                if when_warm:
                    usual = self._cohort.site.timeouts.workload
                    command.wait(usual, until=lambda: STARTED in self._lines() or has_ended())
                    if not has_ended():
                        when_warm(command.keep_alive)
                        command.write_line("go")
                command.wait(timeout, until=has_ended)
                result = self._read(command, payload)
            except BaseException:
                self._has_begun |= self._mark in command.stdout
                self._command = None
                raise
            self._running = running.pop_all()
        return result

    @property
    def _mark(self) -> str:
        return f"{BEGUN_PREFIX}{self._number}\n"

    def _lines(self) -> list[str]:
        """The whole lines that the latest payload has printed."""
        assert self._command
        _, mark, output = self._command.stdout.rpartition(self._mark)
        self._has_begun |= bool(mark)
        return output.split("\n")[:-1] if self._has_begun else []

    def _read(self, command: Command, payload: Payload) -> Result:
        require_python(command)
        output = "\n".join(self._lines()) if self._has_begun else ""
        try:
            return read_result(payload.name, output, command.stderr, command.exit_status or 0)
        except PayloadError:
            with suppress(ExecError):  # the next interpreter must not find this one's memory still in use
                command.wait(SECONDS_TO_EXIT)
            raise
