"""The checks of storage: the whole class at once, and then one notebook alone."""

from dataclasses import replace
from typing import Any

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, fail_unless_waived, some
from gpuproof.core.steps import step
from gpuproof.fabric.lockstep import Lockstep
from gpuproof.fabric.mounts import claims_of, home_of, is_within, judge_mounts
from gpuproof.fabric.storage_figures import Measured, data_set_figures, home_figures, judge_storage
from gpuproof.fleet.devices import Placement
from gpuproof.fleet.offers import offer_for
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import VOLUME_CLAIM, Object
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.site.fabric import LEAST_BYTES
from gpuproof.site.launching import PodContents, Volume
from gpuproof.site.values import parse_quantity
from gpuproof.workloads.bundle import Payload

TAKE_ANY_CLAIM = ("openshift-ai", "kubeflow")  # elsewhere a profile decides what a notebook claims


def bytes_for_each(site: Site) -> int:
    """The notebook that works alone takes a share too."""
    most, students = site.perf.storage.most_bytes, site.scale.notebooks
    if (share := int(parse_quantity(most)) // (students + 1)) < LEAST_BYTES:
        raise NotVerified(f"perf.storage.most_bytes ({most}) leaves under 64Ki for each of {students} students")
    return share


def needs_gpus(site: Site, platform: str) -> bool:
    """Storage needs none. But a profile, a queue or an autoscaler would treat a notebook without one differently."""
    return bool(site.notebooks.profile or site.queue or site.autoscaled) or not platform.startswith(TAKE_ANY_CLAIM)


def data_set_volumes(site: Site) -> list[Volume]:
    """None where the platform mounts the data set by itself."""
    data_set = site.perf.storage.data_set
    if not (data_set and data_set.claim):
        return []
    return [Volume(claim=data_set.claim, path=data_set.path, read_only=data_set.read_only)]


class Storage:
    """The `storage` fixture."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._site, self._journal = cluster, cluster.site, cluster.journal
        self._settings = cluster.site.perf.storage

    @step
    def assert_homes_keep_up(self) -> None:
        if not self._settings.expected:
            raise NotApplicable("the site file leaves the home volumes untested")
        most_bytes, cohort = bytes_for_each(self._site), self._launch_class()
        homes = {member: home_of(member) for member in cohort.members}
        if homeless := [member.name for member, home in homes.items() if not home]:
            if len(homeless) == len(homes):
                raise NotApplicable("the notebooks have no PersistentVolumeClaim for a home")
            self._journal.could_not_verify(f"{some(homeless)} have no home volume")
        first, (_, claim_name) = next((member, home) for member, home in homes.items() if home)
        claim = self._claim(first.namespace, claim_name)
        size = claim.get("resources", {}).get("requests", {}).get("storage", self._site.notebooks.storage)
        shared = {"most_bytes": most_bytes, "claim_bytes": int(parse_quantity(size)), "students": len(homes)}
        shared |= self._sizes(saves=self._settings.saves)
        payloads = {m: Payload("home-volume", shared | {"folder": home[0]}) for m, home in homes.items() if home}
        measured = self._measure(cohort, payloads, claim.get("storageClassName") or "an unknown storage class")
        fail_unless_waived(judge_storage("home", measured, home_figures(self._site), self._journal))

    @step
    def assert_data_set_keeps_up(self) -> None:
        if not (data_set := self._settings.data_set):
            raise NotApplicable("perf.storage.data_set names none")
        most_bytes, cohort = bytes_for_each(self._site), self._launch_class(data_set_volumes(self._site))
        first, count = cohort.members[0], len(cohort.members)
        names = [name for path, name, _ in claims_of(first) if is_within(data_set.path, path)]
        claim = self._claim(first.namespace, names[-1]) if names else {}
        shared = {"folder": data_set.path, "most_bytes": most_bytes, "students": count + 1} | self._sizes()
        payloads = {m: Payload("data-set", shared | {"student": n}) for n, m in enumerate(cohort.members)}
        alone = Payload("data-set", shared | {"student": count})
        measured = self._measure(cohort, payloads, claim.get("storageClassName") or data_set.path, alone)
        problems = judge_mounts(measured.together, data_set.read_only, self._journal)
        fail_unless_waived(problems + judge_storage("data set", measured, data_set_figures(self._site), self._journal))

    def _launch_class(self, volumes: list[Volume] | None = None) -> Cohort:
        """On the nodes that the class would use, and only while the class would fit there."""
        notebooks, count = self._cluster.notebooks, self._site.scale.notebooks
        platform = notebooks.platform
        self._cluster.gate.take_fleet()
        claim = platform.site.scale.claim
        if needs_gpus(self._site, platform.name):
            placements = notebooks.reserve(count, claim)
        else:
            fleet = self._cluster.gate.read_fleet(platform.scheduling)
            (offer := offer_for(fleet, claim)).require_room(count, notebooks.noun)
            elsewhere = fleet.nodes.keys() - {pool.node for pool in offer.usable if pool.free}
            placements = [replace(Placement.without_claim(None), avoid=tuple(sorted(elsewhere)))] * count
        cohort = notebooks.launch_on(placements, PodContents(volumes=volumes) if volumes else None)
        cohort.continue_after_failures().assert_all_ready()
        return cohort

    def _sizes(self, **more: int) -> dict[str, Any]:
        settings = self._settings
        sizes = {"file_bytes": int(parse_quantity(settings.file_size)), "small_files": settings.small_files, **more}
        return {"sizes": sizes, "seconds": settings.duration}

    def _measure(
        self, cohort: Cohort, payloads: dict[Member, Payload], storage: str, alone: Payload | None = None
    ) -> Measured:
        """The class comes first, while the server's cache is cold."""
        seconds = self._settings.duration
        together = Lockstep(cohort, payloads, seconds).run("the class's files")
        one = {member: alone or payloads[member] for member in list(together)[:1]}
        if not (lone := Lockstep(cohort, one, seconds).run("a lone notebook's files")):
            raise NotVerified("the speed of the storage was not measured")
        return Measured(storage, next(iter(lone.values())), together)

    def _claim(self, namespace: str, name: str) -> Object:
        try:
            found = self._cluster.client.get(VOLUME_CLAIM, namespace, name)
        except Forbidden:
            return {}
        return dict(found["spec"]) if found else {}
