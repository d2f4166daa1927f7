"""Lets each course be a check of its own, though a slot runs only once, in whichever process comes to it first."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from gpuproof.core.files import write_atomically
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.core.records import AnyRecord
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.waiting import wait_for
from gpuproof.site.courses import Course, slots_of


class Findings(BaseModel):
    """A course's journal, as another process can read it."""

    notes: list[str]
    gaps: list[str]
    problems: list[Problem]
    records: list[AnyRecord]
    evidence: dict[str, str]

    @property
    def course(self) -> CourseRecord:
        return next(record for record in self.records if isinstance(record, CourseRecord))


class SlotFindings(BaseModel):
    """By the course's name."""

    courses: dict[str, Findings]


class Timetable:
    """The `timetable` fixture, for one check."""

    def __init__(
        self,
        courses: list[Course],
        selected: Collection[str],
        folder: Path,
        journal: Journal,
        run_slot: Callable[[list[Course]], Mapping[str, Journal]],
    ) -> None:
        """`selected` are the courses whose checks are in this run, and `folder` is shared by its processes."""
        self._courses, self._selected, self._folder = {course.name: course for course in courses}, selected, folder
        self._slots, self._journal, self._run_slot = slots_of(courses), journal, run_slot

    def assert_taught(self, name: str) -> None:
        """The course started with its whole slot, and every student got a working notebook and ran the lab."""
        slot, journal = self._slots[self._courses[name].slot], self._journal
        of_the_slot = self._findings_of(slot)
        found = of_the_slot.pop(name)
        journal.records += found.records
        journal.evidence |= found.evidence
        for note in found.notes:
            journal.note(note)
        for gap in found.gaps:
            journal.could_not_verify(gap)
        if found.course.ready:
            for other in of_the_slot.values():
                self._tell_of(other.course, other.problems)
        journal.fail(found.problems)

    def _tell_of(self, other: CourseRecord, problems: list[Problem]) -> None:
        """A course is proven only beside the load that the rest of its slot will bring."""
        name, journal = other.name, self._journal
        count, what = (
            (other.ready, "started")
            if other.ready < other.students or not other.lab
            else (other.finished, "ran its lab")
        )
        short = f"slot was not at full size: {count} of the {other.students} notebooks of {name} {what}"
        if count < other.students and name in self._selected:
            journal.note(f"The {short}. Its own check says why.")
        elif count < other.students:  # no other check would keep the run from passing
            journal.could_not_verify(f"the {short}; select its check to see why")
        elif name not in self._selected and problems:  # as when it was late, which the rest of the slot may cause
            causes = some(sorted({problem.cause for problem in problems}))
            journal.could_not_verify(f"{name} shares the slot and failed with {causes}; select its check to see why")
        elif name not in self._selected:
            journal.note(f"{name} shares the slot, so it was started too, though its check was not selected.")

    def _findings_of(self, slot: list[Course]) -> dict[str, Findings]:
        """A check that waits here holds no device, so it cannot block the one that runs the slot."""
        file = self._folder / f"slot-{hashlib.sha256(slot[0].name.encode()).hexdigest()[:12]}.json"
        lock = FileLock(file.with_suffix(".lock"))

        def is_ours() -> bool:
            with suppress(Timeout):
                lock.acquire(blocking=False)
            return lock.is_locked

        with self._journal.waiting_for_devices():
            wait_for("the other courses of its slot", is_ours, float("inf"), self._journal, every=0.5)
        try:
            if not file.exists():
                found = {name: Findings.model_validate(vars(each)) for name, each in self._run_slot(slot).items()}
                write_atomically(file, SlotFindings(courses=found).model_dump_json())
            return SlotFindings.model_validate_json(file.read_bytes()).courses
        finally:
            lock.release()
