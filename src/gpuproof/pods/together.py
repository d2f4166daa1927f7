"""Runs payloads at the same moment: each warms up, and none begins until all have."""

import threading

from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, require_device


def run_together(cohort: Cohort, payloads: dict[Member, Payload], seconds: float, what: str) -> dict[Member, Result]:
    cold, all_warm = set(payloads), threading.Event()

    def arrive(member: Member) -> None:
        cold.discard(member)
        if not cold:
            all_warm.set()

    def work(member: Member) -> Result:
        try:
            with cohort.commands.started(member, payloads[member]) as command:
                command.wait(cohort.site.timeouts.workload, until=lambda: STARTED in command.stdout)
                arrive(member)
                while not all_warm.wait(1) and not cohort.abandon.is_set():
                    command.keep_alive()
                command.write_line("go")
                result = cohort.commands.finish(command, payloads[member], seconds)
        finally:
            arrive(member)  # one that fails must not hold up the rest
        require_device(result, cohort.site.device)
        return result

    return cohort.each(work, what, list(payloads), threads=len(payloads))
