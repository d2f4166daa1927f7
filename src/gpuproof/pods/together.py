"""Runs payloads at the same moment: each warms up, and none begins until all have."""

import threading
from collections.abc import Callable, Iterable

from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, require_device


class Barrier:
    """Holds some members' payloads back until all have warmed up. Each needs a thread of its own."""

    def __init__(self, cohort: Cohort, members: Iterable[Member]) -> None:
        self._cohort, self._cold, self._all_warm = cohort, set(members), threading.Event()

    def run(self, member: Member, payload: Payload, seconds: float) -> Result:
        cohort = self._cohort
        try:
            with cohort.commands.started(member, payload) as command:
                command.wait(cohort.site.timeouts.workload, until=lambda: STARTED in command.stdout)
                self.wait(member, command.keep_alive)
                command.write_line("go")
                return cohort.commands.finish(command, payload, seconds)
        finally:
            self.arrive(member)  # one that fails must not hold up the rest

    def wait(self, member: Member, meanwhile: Callable[[], None]) -> None:
        self.arrive(member)
        while not self._all_warm.wait(1) and not self._cohort.abandon.is_set():
            meanwhile()

    def arrive(self, member: Member) -> None:
        self._cold.discard(member)
        if not self._cold:
            self._all_warm.set()


def run_together(cohort: Cohort, payloads: dict[Member, Payload], seconds: float, what: str) -> dict[Member, Result]:
    barrier = Barrier(cohort, payloads)

    def work(member: Member) -> Result:
        result = barrier.run(member, payloads[member], seconds)
        require_device(result, cohort.site.device)
        return result

    return cohort.each(work, what, list(payloads), threads=len(payloads))
