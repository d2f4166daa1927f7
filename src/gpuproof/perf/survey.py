"""What one workload found, as its check receives it."""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, fail_on, fail_unless_waived, some
from gpuproof.core.records import AnyRecord
from gpuproof.core.records.measuring import Measurement, WorkloadRecord
from gpuproof.core.steps import step
from gpuproof.perf.health import burn_problems, health_problems
from gpuproof.perf.memory import memory_problems
from gpuproof.perf.speeds import speed_problems
from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.workloads.catalog import PayloadWorkload

BESIDE_SPEED = {"health": health_problems, "burn": burn_problems, "memory-fill": memory_problems}


class Entries(BaseModel):
    """What a journal holds, in a form that can wait in a file for another check."""

    notes: list[str] = []
    gaps: dict[str, list[str]] = {}  # each with its nodes
    problems: list[Problem] = []
    records: list[AnyRecord] = []
    evidence: dict[str, str] = {}

    @classmethod
    def of(cls, journal: Journal) -> Self:
        gaps = {gap: journal.gap_nodes.get(gap, []) for gap in journal.gaps}
        return cls(
            notes=journal.notes,
            gaps=gaps,
            problems=journal.problems,
            records=journal.records,
            evidence=journal.evidence,
        )

    def write_to(self, journal: Journal) -> None:
        for note in self.notes:
            journal.note(note)
        for gap, nodes in self.gaps.items():
            journal.could_not_verify(gap, nodes)
        journal.fail(self.problems)
        journal.records += self.records
        journal.evidence |= self.evidence


class Findings(BaseModel):
    """All that one workload found."""

    happened: Entries = Entries()  # while it ran
    judged: Entries = Entries()  # of its figures and readings, without problems
    faults: list[Problem] = []  # of devices that were measured to the end
    is_finished: bool = True


@dataclass
class Survey:
    """One workload's run on the fleet."""

    findings: Findings
    journal: Journal

    @property
    def measurements(self) -> list[Measurement]:
        records = (each for each in self.findings.happened.records if isinstance(each, WorkloadRecord))
        return [each for record in records for each in record.measurements]

    @step
    def assert_healthy(self) -> None:
        """Every answer was right, and no figure is slow. A figure that no judge knows leaves the check unverified."""
        self.findings.judged.write_to(self.journal)
        fail_unless_waived(self.findings.faults)
        fail_on(self.findings.happened.problems)


def conclude(run: WorkloadRun, *, is_finished: bool = True) -> Findings:
    """After the last wave, so that every device is judged beside all its siblings."""
    journal, name, judged = run.journal, run.workload.name, Journal()
    record = run.record(is_finished=is_finished)
    if run.readings or run.failed:
        journal.record(record)
    if run.points:
        journal.record(run.burn_record())
    if not is_finished:
        return Findings(happened=Entries.of(journal), is_finished=False)
    if record.failed and not (journal.problems or journal.gaps):
        journal.could_not_verify(f"{record.failed} {record.noun} were not measured, or have the UUID of another")
    if run.measured_again:
        journal.note(
            f"Measured again, since they or a slice of their card looked slow: {len(run.measured_again)}. "
            "The better figure counts."
        )
    if once := run.doubtful():
        journal.note(f"{some(each.name for each in once)} looked slow, and could not be measured again.")
    if run.workload.static_cpu_manager and run.readings:
        shared = some(sorted(run.without_own_cpus))
        outcome = f"It got no CPUs of its own on {shared}, so its times vary more." if shared else "It had it."
        journal.note(f"{name} wants the static CPU manager. {outcome}")
    judge = BESIDE_SPEED.get(name) if isinstance(run.workload, PayloadWorkload) else None
    faults = (judge(run.readings, run.site, journal) if judge else []) + speed_problems(run, judged)
    return Findings(happened=Entries.of(journal), judged=Entries.of(judged), faults=faults)
