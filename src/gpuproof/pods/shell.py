"""One pod, as a workload sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpuproof.kube.errors import ExecError
from gpuproof.kube.execute import Command
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.commands import cause_of
from gpuproof.pods.interpreter import Interpreter
from gpuproof.pods.members import Member
from gpuproof.pods.together import Barrier
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import KILLED, Result


@dataclass
class PodShell:
    """Runs a workload's commands in one member."""

    cohort: Cohort
    member: Member
    interpreter: Interpreter
    timeout: float | None = None
    may_repeat: bool = True  # a payload whose connection breaks after it has begun
    barrier: Barrier | None = None
    on_reply: Callable[[str], None] = lambda reply: None

    def __post_init__(self) -> None:
        self.node = str(self.member.node)

    def run(self, *command: str) -> str:
        member, began = self.member, time.monotonic()
        place = (member.namespace, member.pod_name, member.container)
        try:
            with Command(self.cohort.client, *place, list(command)) as running:
                running.wait(self.timeout or self.cohort.site.timeouts.workload)
        except ExecError as error:
            raise PayloadError(cause_of(error), str(error)) from None
        self.cohort.commands.count_work(member, time.monotonic() - began)
        log = "\n".join(filter(None, [running.stdout, running.stderr]))
        if running.exit_status == KILLED:
            self.cohort.commands.wait_for_the_reason(member)
        if running.exit_status:
            cause = "payload-killed" if running.exit_status == KILLED else "command-failed"
            raise PayloadError(cause, f"{command[0]} ended with status {running.exit_status}: {log.strip()[-400:]}")
        return log

    def run_payload(self, payload: Payload) -> Result:
        when_warm = partial(self.barrier.wait, self.member) if self.barrier else None
        try:
            return self.interpreter.run(payload, self.timeout, when_warm, self.on_reply, may_repeat=self.may_repeat)
        finally:
            if self.barrier:
                self.barrier.arrive(self.member)  # one that fails must not hold up the rest
