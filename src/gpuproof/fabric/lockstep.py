"""Runs payloads in step: none begins a step until all have ended the one before."""

import threading
from collections.abc import Mapping

from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result


class Lockstep:
    """Counts the steps that each member is ready for. One that has ended, or failed, holds up no one."""

    def __init__(self, cohort: Cohort, payloads: Mapping[Member, Payload], seconds_for_a_step: float) -> None:
        self._cohort, self._payloads = cohort, payloads
        self._timeout = cohort.site.timeouts.workload + seconds_for_a_step
        self._ready_for = dict.fromkeys(payloads, 0.0)
        self._open, self._changed = 0.0, threading.Condition()

    def run(self, what: str) -> dict[Member, Result]:
        return self._cohort.each(self._run_one, what, list(self._payloads), threads=len(self._payloads))

    def _run_one(self, member: Member) -> Result:
        commands, payload, begun = self._cohort.commands, self._payloads[member], 0
        try:
            with commands.started(member, payload) as command:
                while True:
                    command.wait(self._timeout, until=lambda: command.stdout.count(STARTED) > begun)
                    if command.exit_status is not None:
                        return commands.finish(command, payload)
                    self._arrive(member, begun := begun + 1)
                    while not self._wait_a_moment_for(begun) and not self._cohort.abandon.is_set():
                        command.keep_alive()
                    command.write_line("go")
        finally:
            self._arrive(member, float("inf"))

    def _arrive(self, member: Member, step: float) -> None:
        with self._changed:
            self._ready_for[member] = step
            if (least := min(self._ready_for.values())) > self._open:
                self._open = least
                self._changed.notify_all()

    def _wait_a_moment_for(self, step: int) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._open >= step, 1)
