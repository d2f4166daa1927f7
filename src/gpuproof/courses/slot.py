"""Starts the courses of one slot together. Each has a journal of its own, so that one's failure hides no other's."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuproof.cluster import Cluster
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.waiting import in_parallel
from gpuproof.courses.capacity import refusals
from gpuproof.courses.comparing import compare_devices, name_rivals
from gpuproof.courses.course_run import CourseRun, admit
from gpuproof.courses.lab_file import Lab, read_labs
from gpuproof.courses.placing import Placer
from gpuproof.courses.setup import CourseSetup
from gpuproof.site.courses import Course

Blame = Callable[[Exception, Journal], None]  # records an error as the cluster's fault, or as a gap


class CourseJournal(Journal):
    """One course's. It is interrupted along with the check that holds the slot's devices."""

    def __init__(self, name: str, holder: Journal, abandon: threading.Event) -> None:
        super().__init__(lambda text: holder.progress(f"{name}: {text}"), holder.clock)
        self._holder, self._abandon = holder, abandon

    def raise_if_interrupted(self) -> None:
        self._holder.raise_if_interrupted()
        if self._abandon.is_set():
            raise NotVerified("the run was interrupted")
        super().raise_if_interrupted()


class Slot:
    """The courses that are taught at one time."""

    def __init__(self, cluster: Cluster, courses: list[Course], blame: Blame) -> None:
        self._cluster, self._courses, self._blame = cluster, courses, blame
        self._abandon = threading.Event()
        self.journals = {each.name: CourseJournal(each.name, cluster.journal, self._abandon) for each in courses}
        self._records = {
            each.name: CourseRecord(name=each.name, slot=each.slot, students=each.students) for each in courses
        }
        self._ended: set[str] = set()  # by an error

    def run(self) -> None:
        """Every course keeps its notebooks until the last lab has ended."""
        self._cluster.gate.take_fleet()
        runs = self._admit()
        self._all_at_once(runs, CourseRun.start)
        self._all_at_once(runs, CourseRun.examine)
        name_rivals(runs)
        compare_devices(runs)
        for stage in (CourseRun.run_lab_alone, CourseRun.run_lab_together, CourseRun.look_again):
            self._all_at_once(runs, stage)
        self._ended.clear()
        self._all_at_once(runs, CourseRun.remove)
        for name, record in self._records.items():
            record.started_with = {other: each.ready for other, each in self._records.items() if other != name}
            self.journals[name].record(record)

    def _admit(self) -> list[CourseRun]:
        """All pass the gate before any is started."""
        cluster, setups, runs, placer = self._cluster, [], [], Placer()
        labs: dict[str, Lab] = {}
        for course in self._courses:
            self._records[course.name].lab = course.notebook.name if course.notebook else None
            with self._alone_to_blame(course):
                labs |= read_labs([course])
                setups.append(CourseSetup.look_up(cluster.client, cluster.site, course, cluster.gate.read_fleet))
        for setup, reasons in refusals(cluster.client, setups).items():
            setups.remove(setup)
            for reason in reasons:
                self._blame(reason.error, self.journals[setup.course.name])
        for setup in sorted(setups, key=lambda setup: setup.may_grow):
            with self._alone_to_blame(course := setup.course):
                cohort = admit(cluster, setup, placer.place(setup), self.journals[course.name])
                runs.append(CourseRun(setup, labs.get(course.name), cohort, self._records[course.name]))
        return runs

    def _all_at_once(self, runs: list[CourseRun], stage: Callable[[CourseRun], None]) -> None:
        def take(run: CourseRun) -> None:
            with self._alone_to_blame(run.setup.course):
                stage(run)

        going = [run for run in runs if run.setup.course.name not in self._ended]
        in_parallel(take, going, len(going), abandon=self._abandon)

    @contextmanager
    def _alone_to_blame(self, course: Course) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._ended.add(course.name)
            self._blame(error, self.journals[course.name])
