"""Launches notebooks, on whichever platform the cluster has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.core.records.launching import StepsRecord
from gpuproof.core.steps import step
from gpuproof.fleet.autoscaling import needs_of
from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object
from gpuproof.kube.quotas import object_counts
from gpuproof.notebooks.cohort import NotebookCohort
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.platforms import find_platform
from gpuproof.pods.contents import require_contents, require_volumes
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.launcher import AnyClaim, Launcher, checked
from gpuproof.site import Claim
from gpuproof.site.launching import PodContents

# Past the class size these only mark the limit. Any other cause is a fault at whatever size it shows.
LIMITS_OF_SIZE = {
    "too-few-slices",
    "gpu-quota",
    "quota",
    "queue-too-small",
    "attach-limit",
    "node-full",
    "slow-controller",
    "slow-launch",
    "slow-node",
}


class NotebookLauncher(Launcher[NotebookCohort]):
    """The `notebooks` fixture."""

    noun = NotebookCohort.noun

    @cached_property
    def platform(self) -> NotebookPlatform:
        return find_platform(self.run.client, self.site)

    @property
    def scheduling(self) -> Object:
        return self.platform.scheduling

    @property
    def cpu_and_memory(self) -> Counter[str]:
        size = self.site.notebooks
        return needs_of([{"cpu": size.cpu, "memory": size.memory}, *self.platform.sidecars])

    @step
    def launch(
        self,
        count: int = 1,
        claim: AnyClaim = None,
        *,
        node: str | None = None,
        env: Mapping[str, str] | None = None,
        volumes: Sequence[Mapping[str, object]] | None = None,
    ) -> NotebookCohort:
        """Create them, and wait until all are ready or it is clear that some will not be."""
        contents = checked(PodContents, env=env, volumes=volumes)
        of_the_site, filled_in = self.site.scale.claim, self.platform.site.scale.claim
        if claim in (None, of_the_site) and filled_in != of_the_site:
            claim = filled_in
        return self.launch_on(self.reserve(count, claim, node=node), contents)

    def reserve(
        self, count: int = 1, claim: AnyClaim = None, *, node: str | None = None, for_load: bool = False
    ) -> list[Placement]:
        if self.platform.site.notebooks.used_hub:  # it chooses the nodes, so no other check may count on any
            self.gate.take_fleet()
        return super().reserve(count, claim, node=node, for_load=for_load)

    def launch_on(self, placements: list[Placement], contents: PodContents | None = None) -> NotebookCohort:
        cohort = self.admit(LaunchId(self.run), placements, contents)
        self.platform.create(cohort)
        require_contents(cohort.members)
        return cohort

    def admit(self, launch: LaunchId, placements: list[Placement], contents: PodContents | None) -> NotebookCohort:
        """Pass the gate and begin to watch. The platform's `create` then starts them."""
        platform = self.platform
        members = platform.members(launch, placements)
        for member in members:
            member.contents = contents
        if contents:
            require_volumes(self.run.client, self.site, contents.volumes, {member.namespace for member in members})
        permit = self._admit(members, lambda member: platform.pod_spec(member, launch.name))
        cohort = NotebookCohort(launch, members, permit, platform)
        self._watch(cohort)
        cohort.quotas.made_for_each = object_counts(platform.footprint().for_each)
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
                self.journal.record(StepsRecord(largest=largest, stopped_at=size, reason=str(reason)))
                causes = {problem.cause for problem in reason.problems} if isinstance(reason, CheckFailed) else set()
                if largest < needed or not causes <= LIMITS_OF_SIZE:
                    raise
                return largest
            largest = size
            cohort.keep = False
            cohort.remove()
        self.journal.record(StepsRecord(largest=largest))
        if largest < needed:
            raise NotVerified(f"scale.steps ends at {largest}, below the class of {needed}")
        return largest
