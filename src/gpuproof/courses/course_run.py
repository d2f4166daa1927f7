"""One course of a slot, from its admission to its removal."""

import copy

from gpuproof.cluster import Cluster
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import some
from gpuproof.core.records.courses import CourseRecord
from gpuproof.courses.lab_file import Lab
from gpuproof.courses.lab_run import LabRun
from gpuproof.courses.setup import CourseSetup
from gpuproof.fleet.devices import Placement
from gpuproof.notebooks.cohort import NotebookCohort
from gpuproof.pods.contents import require_contents
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload


class CourseRun:
    """The stages of one course. The slot takes all its courses through each stage at once."""

    def __init__(self, setup: CourseSetup, lab: Lab | None, cohort: NotebookCohort, record: CourseRecord) -> None:
        self.setup, self.cohort, self._record = setup, cohort.continue_after_failures(), record
        course, self._journal = setup.course, cohort.journal
        self._lab = lab and LabRun(cohort, lab, course.cell_timeout or cohort.site.timeouts.workload)
        self._students: list[Member] = []
        cohort.frameworks = [course.framework] if course.framework else lab.frameworks if lab else []
        if lab and lab.language == "python" and lab.kernel != "python3":
            cohort.kernel = lab.kernel  # it may have packages of its own

    def start(self) -> None:
        self.setup.platform.create(self.cohort)
        self._record.ready = sum(member.is_ready for member in self.cohort.members)

    def examine(self) -> None:
        cohort, course = self.cohort, self.setup.course
        cohort.assert_all_ready()
        require_contents(cohort.members)
        try:
            cohort.assert_urls_guarded()
        finally:
            if any(problem.cause == "auth-open" for problem in self._journal.problems):
                self._record.ready = 0
                cohort.remove()  # an open shell must not stay up until the other courses' labs have ended
        cohort.assert_distinct_devices()
        cohort.assert_in_time()
        if course.has_gpus:
            cohort.assert_computed()
        used = {f"{name} {version}" for member in cohort.members for name, version in member.computed_with.items()}
        self._record.frameworks = sorted(used)
        if course.volumes:
            payload = Payload("mounted", {"read_only": {volume.path: volume.read_only for volume in course.volumes}})
            results = cohort.each(lambda member: cohort.commands.run(member, payload), "the volumes", cohort.members)
            if empty := sorted({path for result in results.values() for path in result["empty"]}):
                self._journal.note(f"The volume at {some(empty)} is empty.")

    def run_lab_alone(self) -> None:
        if not self._lab:
            return
        cohort = self.cohort
        crowded = {pool.node for pool in cohort.fleet.pools if pool.may_share_with_tenants and self.setup.offer}
        if spared := sorted(crowded & {str(member.node) for member in cohort.members}):
            self._journal.could_not_verify(f"the lab did not run on {some(spared)}, whose GPUs others may share")
        self._students = [member for member in cohort.members if member.node not in crowded]
        if self._students:
            self._lab.run_alone(self._students[0])

    def run_lab_together(self) -> None:
        if self._lab and self._students:
            try:
                self._lab.run_together(self._students)
            finally:
                self._record.finished, self._record.cells = self._lab.finished, self._lab.cell_times()

    def look_again(self) -> None:
        """Its notebooks must have lasted through the other courses' labs too."""
        if not self._journal.problems:
            self.cohort.assert_all_ready()

    def remove(self) -> None:
        if self.setup.offer:
            self.cohort.assert_devices_come_back()
        self.cohort.remove()


def admit(cluster: Cluster, setup: CourseSetup, placements: list[Placement], journal: Journal) -> NotebookCohort:
    """Pass the slot's gate, with the course's own settings and journal. Closing the cluster removes the cohort."""
    launcher, run = copy.copy(cluster.notebooks), copy.copy(cluster.gate.run)
    run.site = setup.site
    launcher.run, launcher.site, launcher.journal, launcher.platform = run, setup.site, journal, setup.platform
    if not setup.site.notebooks.used_hub:  # now, or two courses of one namespace would both make its owner
        cluster.gate.run.announce(list(setup.by_namespace))
        cluster.gate.create_owners(set(setup.by_namespace))
    return launcher.admit(LaunchId(run, journal=journal), placements, setup.contents)
