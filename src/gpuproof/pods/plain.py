"""Launches plain pods."""

from collections.abc import Callable

from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import CONFIG_MAP, POD, Object
from gpuproof.kube.run import LAUNCH_LABEL
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.launcher import Launcher
from gpuproof.pods.manifests import PAYLOAD_FILE, as_plain_pod, is_openshift, pod_spec
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload


class PodLauncher(Launcher[Cohort]):
    noun = Cohort.noun

    def launch_on(
        self,
        placements: list[Placement],
        payload: Payload | None = None,
        *,
        image: str | None = None,
        adjust: Callable[[Object], Object] = lambda spec: spec,
    ) -> Cohort:
        site = self.site

        def members(launch: str) -> list[Member]:
            return [
                Member(f"{launch}-{n}", site.namespace, "main", image or site.pods.image, placement, n)
                for n, placement in enumerate(placements, 1)
            ]

        def spec(member: Member, launch: str) -> Object:
            common = pod_spec(site, member, launch, self.scheduling, is_openshift=is_openshift(self.run.client))
            return adjust(as_plain_pod(common, site, launch, payload))

        cohort, tag = self._open(Cohort, members, spec)
        launch = f"{self.run.prefix}-{tag}"
        self._prepare(cohort, tag)
        if payload:
            self.run.create(
                CONFIG_MAP, launch, site.namespace, {LAUNCH_LABEL: tag}, data={PAYLOAD_FILE: payload.bundle}
            )

        def create(member: Member) -> None:
            metadata = self.run.metadata(member.name, member.namespace, self._labels(tag))
            cohort.permit.create(cohort.client, POD, POD.new(metadata, spec=spec(member, launch)))

        return self._submit(cohort, create)
