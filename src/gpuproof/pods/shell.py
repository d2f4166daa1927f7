"""One pod, as a workload sees it."""

from gpuproof.kube.errors import ExecError
from gpuproof.kube.execute import Command
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.commands import cause_of
from gpuproof.pods.members import Member
from gpuproof.pods.together import Barrier
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import KILLED, Result


class PodShell:
    """Runs a workload's commands in one member."""

    def __init__(
        self, cohort: Cohort, member: Member, timeout: float | None = None, barrier: Barrier | None = None
    ) -> None:
        self.node = str(member.node)
        self._cohort, self._member, self._barrier = cohort, member, barrier
        self._timeout = timeout or cohort.site.timeouts.workload

    def run(self, *command: str) -> str:
        member = self._member
        place = (member.namespace, member.pod_name, member.container)
        try:
            with Command(self._cohort.client, *place, list(command)) as running:
                running.wait(self._timeout)
        except ExecError as error:
            raise PayloadError(cause_of(error), str(error)) from None
        log = "\n".join(filter(None, [running.stdout, running.stderr]))
        if running.exit_status == KILLED:
            self._cohort.commands.wait_for_the_reason(member)
        if running.exit_status:
            cause = "payload-killed" if running.exit_status == KILLED else "command-failed"
            raise PayloadError(cause, f"{command[0]} ended with status {running.exit_status}: {log.strip()[-400:]}")
        return log

    def run_payload(self, payload: Payload) -> Result:
        commands, usual = self._cohort.commands, self._cohort.site.timeouts.workload
        if self._barrier:
            waiting = Payload(payload.name, payload.parameters | {"together": True})
            return self._barrier.run(self._member, waiting, self._timeout - usual)
        if self._timeout == usual:
            return commands.run(self._member, payload)
        with commands.started(self._member, payload) as command:
            return commands.finish(command, payload, self._timeout - usual)
