"""Launches plain pods."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gpuproof.core.outcome import NotVerified
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import CONFIG_MAP, POD, VOLUME_CLAIM, Object
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.launcher import AnyClaim, Launcher, checked
from gpuproof.pods.manifests import PAYLOAD_FILE, as_plain_pod, is_openshift, pod_spec, with_contents
from gpuproof.pods.members import Member
from gpuproof.pods.submit import prepare, submit
from gpuproof.pods.tracker import Tracker
from gpuproof.site.launching import PodContents
from gpuproof.workloads.bundle import Payload

NO_SCALE_DOWN = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


class PodLauncher(Launcher[Cohort]):
    """The `pods` fixture."""

    noun = Cohort.noun

    @step
    def launch(
        self,
        count: int = 1,
        claim: AnyClaim = None,
        *,
        node: str | None = None,
        image: str | None = None,
        command: str | Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        volumes: Sequence[Mapping[str, object]] | None = None,
    ) -> Cohort:
        """Create them, and wait until all are ready or it is clear that some will not be."""
        contents = checked(PodContents, image=image, command=command, env=env, volumes=volumes)
        for volume in contents.volumes:
            if not self.run.client.get(VOLUME_CLAIM, self.site.namespace, volume.claim):
                raise NotVerified(f"the namespace {self.site.namespace} has no PersistentVolumeClaim {volume.claim}")
        placements = self.reserve(count, claim, node=node)
        return self.launch_on(placements, image=contents.image, adjust=partial(with_contents, contents=contents))

    def launch_on(
        self,
        placements: list[Placement],
        payload: Payload | None = None,
        *,
        image: str | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        adjust: Callable[[Object], Object] = lambda spec: spec,
    ) -> Cohort:
        run, site, launch = self.run, self.site, LaunchId(self.run)
        members = [
            Member(f"{launch.name}-{number}", site.namespace, "main", image or site.pods.image, placement, number)
            for number, placement in enumerate(placements, 1)
        ]

        def spec_of(member: Member) -> Object:
            common = pod_spec(site, member, launch.name, self.scheduling, is_openshift=is_openshift(run.client))
            return adjust(as_plain_pod(common, site, launch.name, payload))

        def create(member: Member) -> None:
            metadata = run.metadata(member.name, member.namespace, {**(labels or {}), **launch.pod_labels})
            if added := {**(annotations or {}), **(NO_SCALE_DOWN if site.autoscaled else {})}:
                metadata["annotations"] = added
            cohort.permit.create(cohort.client, POD, POD.new(metadata, spec=spec_of(member)))

        tracker = Tracker(run.client, members, launch.selector)
        cohort = Cohort(launch, members, self._admit(members, spec_of), tracker, launch.cleanup(members))
        self._watch(cohort)
        prepare(cohort)
        if payload:
            run.create(CONFIG_MAP, launch.name, site.namespace, launch.labels, data={PAYLOAD_FILE: payload.bundle})
        submit(cohort, create)
        return cohort
