"""The checks of storage: one notebook alone, and then the whole class at once."""

import posixpath
from collections import Counter
from dataclasses import replace
from typing import Any

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_unless_waived, some
from gpuproof.core.steps import step
from gpuproof.fabric.lockstep import Lockstep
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
from gpuproof.workloads.results import Result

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
        homes = {member: _home_of(member) for member in cohort.members}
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
        volumes = (
            [Volume(claim=data_set.claim, path=data_set.path, read_only=data_set.read_only)] if data_set.claim else []
        )
        most_bytes, cohort = bytes_for_each(self._site), self._launch_class(volumes)
        first, count = cohort.members[0], len(cohort.members)
        names = [name for path, name, _ in _claims_of(first) if _is_within(data_set.path, path)]
        claim = self._claim(first.namespace, names[-1]) if names else {}
        shared = {"folder": data_set.path, "most_bytes": most_bytes, "students": count + 1} | self._sizes()
        payloads = {m: Payload("data-set", shared | {"student": n}) for n, m in enumerate(cohort.members)}
        alone = Payload("data-set", shared | {"student": count})
        measured = self._measure(cohort, payloads, claim.get("storageClassName") or data_set.path, alone)
        problems = self._judge_mounts(measured.together, data_set.read_only)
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
        seconds, lone = self._settings.duration, dict[Member, Result]()
        for member in list(payloads)[:2]:  # the second only if the first fails
            lone = lone or Lockstep(cohort, {member: alone or payloads[member]}, seconds).run("a lone notebook's files")
        working = {member: payload for member, payload in payloads.items() if member in cohort.members}
        together = Lockstep(cohort, working, seconds).run("the class's files")
        if not (lone and together):
            raise NotVerified("the speed of the storage was not measured")
        return Measured(storage, next(iter(lone.values())), together)

    def _claim(self, namespace: str, name: str) -> Object:
        try:
            found = self._cluster.client.get(VOLUME_CLAIM, namespace, name)
        except Forbidden:
            return {}
        return dict(found["spec"]) if found else {}

    def _judge_mounts(self, results: dict[Member, Result], must_be_read_only: bool) -> list[Problem]:
        problems = []
        if must_be_read_only and (writable := [m for m, result in results.items() if not result["is_read_only"]]):
            summary = f"the data set is writable in {len(writable)} of {len(results)} notebooks"
            problems.append(Problem("data-set-writable", summary, nodes=_nodes_of(writable)))
        listings = {member: result["listing"] for member, result in results.items() if result["listing"]}
        if len(listings) < len(results):
            self._journal.note(
                f"The files of {len(results) - len(listings)} notebooks were not compared with the others': "
                "a folder is too large, or listing it took longer than perf.storage.duration."
            )
        # A wrong mount belongs to a node, so the nodes vote.
        votes = Counter(listing for listing, _ in {(listing, member.node) for member, listing in listings.items()})
        if len(votes) > 1 and must_be_read_only:
            (usual, most), (_, next_most) = votes.most_common(2)
            odd = [member for member, listing in listings.items() if listing != usual or most == next_most]
            counts = ", ".join(
                sorted({f"{results[member]['files']} files on {member.node}" for member in listings})[:8]
            )
            summary = f"the notebooks see {len(votes)} different lists of files in the data set"
            problems.append(Problem("data-set-differs", summary, nodes=_nodes_of(odd), details={"listed": counts}))
        return problems


def _container_of(member: Member) -> Object:
    assert member.pod
    containers: list[Object] = member.pod["spec"]["containers"]
    return next(each for each in containers if each["name"] == member.container)


def _claims_of(member: Member) -> list[tuple[str, str, bool]]:
    """The path and the name of each mounted claim, and whether it is read-only. Outer mounts come first."""
    volumes = (member.pod or {})["spec"].get("volumes", [])
    claims = {each["name"]: each["persistentVolumeClaim"] for each in volumes if "persistentVolumeClaim" in each}
    return sorted(
        (at["mountPath"], claim["claimName"], bool(at.get("readOnly") or claim.get("readOnly")))
        for at in _container_of(member).get("volumeMounts", [])
        if (claim := claims.get(at["name"]))
    )


def _home_of(member: Member) -> tuple[str, str] | None:
    """The folder and its claim. Any other writable claim may hold other people's files, and is never written to."""
    container = _container_of(member)
    variables = {each["name"]: each.get("value") for each in container.get("env", [])}
    home = container.get("workingDir") or variables.get("HOME")
    for path, claim, is_read_only in reversed(_claims_of(member)):
        if not is_read_only and (_is_within(home, path) if home else posixpath.dirname(path.rstrip("/")) == "/home"):
            return "." if container.get("workingDir") else path, claim
    return None


def _is_within(path: str, folder: str) -> bool:
    return posixpath.commonpath([path, folder]) == posixpath.normpath(folder)


def _nodes_of(members: list[Member]) -> list[str]:
    return sorted({str(member.node) for member in members})
