"""Runs payloads inside members, by exec."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuproof.kube.client import Client
from gpuproof.kube.errors import ExecCutOff, ExecError, ExecTimedOut
from gpuproof.kube.execute import Command
from gpuproof.payload.protocol import WORKED_PREFIX, PayloadError
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import KILLED, Result, read_result

NOT_FOUND = ("executable file not found", "not found in $PATH")
STATUS_LAG_SECONDS = 15
CONNECTION_LOST = "connection-lost"
WORKED = re.compile(rf"^{WORKED_PREFIX}(\d+\.\d+)$", re.MULTILINE)


class Commands:
    """Starts payloads, and turns whatever goes wrong into a `PayloadError` with a cause."""

    def __init__(self, client: Client, site: Site) -> None:
        self._client, self._site = client, site
        self._worked: list[float] = []

    @property
    def device_seconds_at_work(self) -> float:
        return sum(self._worked)

    def count_work(self, member: Member, seconds: float) -> None:
        self._worked.append(seconds * member.placement.count)

    @contextmanager
    def started(self, member: Member, payload: Payload) -> Iterator[Command]:
        arguments = payload.from_stdin(self._site.python)
        try:
            with Command(self._client, member.namespace, member.pod_name, member.container, arguments) as command:
                command.write_line(payload.bundle)
                command.write_line(payload.request)
                try:
                    yield command
                except PayloadError:
                    if command.exit_status == KILLED:
                        self.wait_for_the_reason(member)
                    raise
                finally:
                    self.count_work(member, sum(map(float, WORKED.findall(command.stdout))))
        except ExecError as error:
            raise PayloadError("no-python" if _lacks_python(str(error)) else cause_of(error), str(error)) from None

    def finish(self, command: Command, payload: Payload, extra_seconds: float = 0) -> Result:
        command.wait(self._site.timeouts.workload + extra_seconds)
        require_python(command)
        return read_result(payload.name, command.stdout, command.stderr, command.exit_status)

    def run(self, member: Member, payload: Payload) -> Result:
        try:
            return self._run_once(member, payload)
        except PayloadError as error:
            if error.cause != CONNECTION_LOST:
                raise
        self._client.traffic.retried_after("broken exec")  # as when an API server restarts; payloads are safe to repeat
        return self._run_once(member, payload)

    def wait_for_the_reason(self, member: Member) -> None:
        """A command dies with its container, some time before the node reports what became of that."""
        deadline = time.monotonic() + min(self._site.timeouts.settle, STATUS_LAG_SECONDS)
        while not member.failure and time.monotonic() < deadline and not self._client.abandon.wait(0.1):
            pass

    def _run_once(self, member: Member, payload: Payload) -> Result:
        with self.started(member, payload) as command:
            return self.finish(command, payload)


def require_python(command: Command) -> None:
    if command.exit_status and _lacks_python(output := command.stdout + command.stderr):
        raise PayloadError("no-python", output.strip())


def cause_of(error: ExecError) -> str:
    if isinstance(error, ExecTimedOut):
        return "payload-hung"
    return CONNECTION_LOST if isinstance(error, ExecCutOff) else "exec-failed"


def _lacks_python(text: str) -> bool:
    return any(sign in text for sign in NOT_FOUND)
