"""Launches Notebook resources, each with its volume."""

from functools import cached_property

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel
from gpuproof.fleet.devices import Placement
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NOTEBOOK, VOLUME_CLAIM, Object
from gpuproof.kube.run import LAUNCH_LABEL
from gpuproof.notebooks import unpublished
from gpuproof.notebooks.cohort import NotebookCohort
from gpuproof.notebooks.platforms import Platform, find_platform
from gpuproof.pods.launcher import CREATES_AT_ONCE, Launcher
from gpuproof.pods.manifests import is_openshift, pod_spec, volume_spec
from gpuproof.pods.members import Member
from gpuproof.site import Claim

# Past the class size these only mark the limit. Any other cause is a fault at whatever size it shows.
LIMITS_OF_SIZE = {
    "too-few-slices",
    "gpu-quota",
    "quota",
    "attach-limit",
    "node-full",
    "slow-controller",
    "slow-launch",
    "slow-node",
}


class NotebookLauncher(Launcher[NotebookCohort]):
    """Names have at most 22 characters, well within what every platform derives from them."""

    noun = NotebookCohort.noun

    @cached_property
    def platform(self) -> Platform:
        return find_platform(self.run.client, self.site)

    @property
    def scheduling(self) -> Object:
        return self.platform.scheduling

    def launch_on(self, placements: list[Placement]) -> NotebookCohort:
        settings, images = self.site.notebooks, list(self.platform.images)
        namespaces = settings.namespaces or [self.site.namespace]

        def members(launch: str) -> list[Member]:
            def member(number: int, placement: Placement) -> Member:
                name = f"{launch}-{number}"
                namespace = name if settings.namespace_per_student else namespaces[(number - 1) % len(namespaces)]
                return Member(
                    name, namespace, name, images[(number - 1) % len(images)], placement, number, is_notebook=True
                )

            return [member(number, placement) for number, placement in enumerate(placements, 1)]

        cohort, tag = self._open(NotebookCohort, members, self._pod_spec)
        cohort.platform = self.platform.name
        if settings.namespace_per_student:
            labels = {LAUNCH_LABEL: tag, "opendatahub.io/dashboard": "true"}
            labels |= {"kueue.openshift.io/managed": "true"} if self.site.queue else {}
            in_parallel(
                lambda member: self.run.create_namespace(member.namespace, labels), cohort.members, CREATES_AT_ONCE
            )
        self._prepare(cohort, tag)
        if self._is_unpublished:
            unpublished.close_to_other_pods(self.run, {member.namespace for member in cohort.members}, tag)

        def student(member: Member) -> Client:
            return cohort.client.variant(
                user=settings.create_as and settings.create_as.replace("{n}", str(member.number))
            )

        def rehearse() -> None:
            first = cohort.members[0]
            self.platform.require_authentication(
                student(first).create(NOTEBOOK, self.notebook(first, tag), dry_run=True)
            )

        def create(member: Member) -> None:
            student(member).create(VOLUME_CLAIM, self.volume(member, tag))
            cohort.permit.create(student(member), NOTEBOOK, self.notebook(member, tag))

        if refusal := self._attempt(rehearse, 0):
            for member in cohort.members:
                member.refusal = refusal
            return cohort
        self._submit(cohort, create)
        if self._is_unpublished:
            unpublished.require_token(cohort)
        return cohort

    @step
    def largest_class(self, sizes: list[int], claim: Claim | None = None) -> int:
        """Launch each size in rising order, up to the first that fails; that fails the check if the class needs it."""
        if not sizes:
            raise NotApplicable("the site file gives no scale.steps")
        largest, needed = 0, self.site.scale.notebooks
        for size in sorted(set(sizes)):
            try:
                cohort = self.launch(size, claim)
                cohort.assert_all_ready()
                cohort.assert_distinct_devices()
                cohort.assert_in_time()
            except (CheckFailed, NotVerified) as reason:
                self.journal.record("steps", largest=largest, stopped_at=size, reason=str(reason))
                causes = {problem.cause for problem in reason.problems} if isinstance(reason, CheckFailed) else set()
                if largest < needed or not causes <= LIMITS_OF_SIZE:
                    raise
                return largest
            largest = size
            cohort.keep = False
            cohort.remove()
        self.journal.record("steps", largest=largest, stopped_at=None, reason=None)
        if largest < needed:
            raise NotVerified(f"scale.steps ends at {largest}, below the class of {needed}")
        return largest

    @property
    def _is_unpublished(self) -> bool:
        return not self.platform.is_openshift_ai and not self.site.notebooks.url

    def _pod_spec(self, member: Member, launch: str) -> Object:
        spec = pod_spec(self.site, member, launch, self.scheduling, is_openshift=is_openshift(self.run.client))
        return unpublished.with_token(spec, launch) if self._is_unpublished else spec

    def notebook(self, member: Member, tag: str) -> Object:
        spec = self._pod_spec(member, f"{self.run.prefix}-{tag}")
        return self.platform.dress(
            member, self.run.metadata(member.name, member.namespace, self._labels(tag)), spec, self.site
        )

    def volume(self, member: Member, tag: str) -> Object:
        labels = {LAUNCH_LABEL: tag} | ({"opendatahub.io/dashboard": "true"} if self.platform.is_openshift_ai else {})
        return VOLUME_CLAIM.new(self.run.metadata(member.name, member.namespace, labels), spec=volume_spec(self.site))
