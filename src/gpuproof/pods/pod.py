"""One launched pod or notebook, as a site's own check sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.kube.errors import ApiError, ExecError, Forbidden
from gpuproof.kube.execute import KEPT_BYTES, Command
from gpuproof.kube.kinds import POD
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.commands import cause_of
from gpuproof.pods.evidence import LOG_IS_GONE
from gpuproof.pods.launch import Launch
from gpuproof.pods.members import Member

LONGEST_LOG = 16 << 20


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. `output` is its standard output, and then its standard error."""

    status: int
    output: str


class Pod:
    """A member of a cohort. For a notebook, this is its pod."""

    def __init__(self, launch: Launch, member: Member, fail: Callable[[Member, PayloadError], None]) -> None:
        self._launch, self._member, self._fail = launch, member, fail

    def __repr__(self) -> str:
        return f"<Pod {self.namespace}/{self.name} on {self.node or 'no node'}>"

    @property
    def name(self) -> str:
        return self._member.pod_name

    @property
    def namespace(self) -> str:
        return self._member.namespace

    @property
    def node(self) -> str | None:
        return self._member.node

    @property
    def ip(self) -> str | None:
        address: str | None = (self._member.pod or {}).get("status", {}).get("podIP")
        return address

    def run(self, *command: str, timeout: float | None = None) -> CommandResult:
        """Like `kubectl exec`, with no shell. A command that cannot start, or does not end in time, fails the check."""
        if not command or not all(isinstance(word, str) for word in command):
            raise InputError(f"run takes a command's words as strings, as in run('ls', '-l'), and got {command!r}")
        launch = self._launch
        launch.journal.raise_if_interrupted()
        try:
            with Command(launch.client, self.namespace, self.name, self._member.container, list(command)) as running:
                running.wait(timeout or launch.site.timeouts.workload)
        except ExecError as error:
            self._fail(self._member, PayloadError(cause_of(error), f"{command[0]}: {error}"))
            raise NotVerified(f"{command[0]} did not run to its end in {self.name}") from None
        if max(len(running.stdout.encode()), len(running.stderr.encode())) >= KEPT_BYTES:
            launch.journal.could_not_verify(
                f"{command[0]} printed over {KEPT_BYTES >> 20} MiB, and only the end was read"
            )
        assert running.exit_status is not None
        return CommandResult(running.exit_status, running.stdout + running.stderr)

    def logs(self) -> str:
        """Like `kubectl logs`."""
        query = {"container": self._member.container, "limitBytes": LONGEST_LOG}
        try:
            log = self._launch.client.request("GET", f"{POD.path(self.namespace, self.name)}/log", query=query).data
        except Forbidden:
            raise
        except ApiError as error:
            raise NotVerified(f"the log of {self.name} could not be read: {error}") from None
        if not self.node or log.startswith(LOG_IS_GONE.encode()):
            raise NotVerified(f"{self.name} has no log to read")
        if len(log) >= LONGEST_LOG:
            self._launch.journal.could_not_verify(
                f"only the first {LONGEST_LOG >> 20} MiB of {self.name}'s log were read"
            )
        return log.decode(errors="replace")
