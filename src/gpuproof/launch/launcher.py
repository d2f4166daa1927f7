"""Launches pods and notebooks for one check, and removes them all when it ends."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuproof.fleet.devices import DeviceKind, Fleet, Pool, Seat
from gpuproof.fleet.discovery import discover, site_placement
from gpuproof.fleet.ledger import Ledger
from gpuproof.fleet.offers import offer_for
from gpuproof.fleet.tenants import refuse_to_preempt
from gpuproof.journal import Journal
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import CLAIM_TEMPLATE, Object
from gpuproof.kube.run import LAUNCH_LABEL, Run, random_name
from gpuproof.launch.cohort import Cohort
from gpuproof.launch.guard import Guard
from gpuproof.launch.manifests import claim_template_spec, template_name
from gpuproof.launch.members import Member
from gpuproof.launch.strain import CriticalAlerts, Strain
from gpuproof.outcome import CheckFailed, NotVerified, Problem
from gpuproof.site import Claim
from gpuproof.steps import step
from gpuproof.waiting import in_parallel, wait_for

CREATES_AT_ONCE = 16
Launched = TypeVar("Launched", bound=Cohort)


@dataclass
class Stage:
    """What one check launches on."""

    run: Run
    journal: Journal
    ledger: Ledger
    has_whole_fleet: bool = False
    keep: bool = False
    critical_alerts: CriticalAlerts | None = None


class Launcher(ABC, Generic[Launched]):
    noun: str

    def __init__(self, stage: Stage) -> None:
        self.stage, self.run, self.site, self.journal = stage, stage.run, stage.run.site, stage.journal
        self._cohorts: list[Launched] = []

    @property
    def placement(self) -> Object:
        return site_placement(self.site)

    def fleet(self) -> Fleet:
        """What `--keep` has kept counts as someone else's."""
        return discover(self.run.client, self.site, "" if self.stage.keep else self.run.id, self.placement)

    @step
    def launch(self, count: int = 1, claim: Claim | None = None) -> Launched:
        """Create them, and wait until all are ready or it is clear that some will not be."""
        return self.launch_on(self.reserve(count, claim))

    @step
    def launch_one_of_each_kind(self) -> Launched:
        """One for every way in which the fleet offers a device."""
        return self.launch_on(self.reserve_one_of_each(str))

    def reserve_one_of_each(self, sort: Callable[[DeviceKind], str | None]) -> list[Seat]:
        """One seat for each name that `sort` gives to the fleet's kinds of device."""
        offered = self.fleet().intended
        if not offered:
            raise CheckFailed(
                Problem("no-gpus", "no node offers a GPU", "look at the GPU Operator and its device plugin")
            )
        pools: dict[str, list[Pool]] = {}
        for pool in offered:
            if name := sort(pool.kind):
                pools.setdefault(name, []).extend([pool] if pool.free and not pool.obstacle else [])
        for name in (name for name, free in pools.items() if not free):
            self.journal.could_not_verify(f"no {name} is free on a node that we may use")
        if pools and not any(pools.values()):
            raise NotVerified("no device is free on a node that we may use")
        return self.stage.ledger.reserve([(free, 1) for free in pools.values() if free], self.site.limits.max_gpus)

    def reserve(self, count: int = 1, claim: Claim | None = None) -> list[Seat]:
        """Make sure of room. A check that shares the fleet gets seats on named nodes, which no other worker takes."""
        claim, cap = claim or self.site.scale.claim, self.site.limits.max_gpus
        try:
            offer = offer_for(self.fleet(), claim)
        except Forbidden:
            # Unseen tenants cannot be protected, so without the read-only ClusterRole we take one device at most.
            if count * claim.count > 1:
                raise
            self.stage.ledger.take_fleet()
            return [Seat((DeviceKind(claim.resource or "nvidia.com/gpu", "unknown"),))]
        offer.require_room(count, self.noun, cap)
        if self.stage.has_whole_fleet:
            return [offer.seat] * count
        return self.stage.ledger.reserve([(offer.usable, claim.count)] * count, cap)

    @abstractmethod
    def launch_on(self, seats: list[Seat]) -> Launched: ...

    def close(self, *, interrupted: bool = False) -> None:
        with ExitStack() as removals:
            for cohort in self._cohorts:
                removals.callback(cohort.remove, interrupted=interrupted)

    def _open(self, kind: type[Launched], make_members: Callable[[str], list[Member]]) -> tuple[Launched, str]:
        """A cohort that is being watched but not yet created, and its tag."""
        tag, stage = random_name(4), self.stage
        members = make_members(f"{self.run.prefix}-{tag}")
        self.run.announce([member.namespace for member in members])
        fleet = None
        with suppress(Forbidden):
            fleet = self.fleet()
        if fleet:
            nodes = {node for seat in {member.seat for member in members} for node in fleet.nodes_for(seat)}
            refuse_to_preempt(self.run.client, self.site, fleet, nodes)
        cohort = kind(self.run, tag, members, fleet or Fleet(), self.journal)
        cohort.keep = stage.keep
        self._cohorts.append(cohort)
        if fleet:
            strain = Strain(self.run, fleet, self.journal, stage.critical_alerts) if stage.has_whole_fleet else None
            cohort.guard = Guard(self.run, fleet, members, self.journal, strain)
        return cohort, tag

    def _labels(self, tag: str) -> dict[str, str]:
        return {LAUNCH_LABEL: tag} | ({"kueue.x-k8s.io/queue-name": self.site.queue} if self.site.queue else {})

    def _prepare(self, cohort: Launched, tag: str) -> None:
        """Make what members need, before any clock starts."""
        launch = f"{self.run.prefix}-{tag}"
        in_parallel(self.run.owner, {member.namespace for member in cohort.members}, CREATES_AT_ONCE)
        for namespace, seat in {
            (member.namespace, member.seat.anywhere) for member in cohort.members if member.seat.is_dra
        }:
            self.run.create(
                CLAIM_TEMPLATE,
                template_name(launch, seat),
                namespace,
                {LAUNCH_LABEL: tag},
                spec=claim_template_spec(seat),
            )

    def _submit(self, cohort: Launched, create: Callable[[Member], None]) -> Launched:
        rate, began = self.site.scale.arrivals_per_second, time.monotonic()

        def request(member: Member) -> None:
            # The total counts from here, so that slow admission cannot hide in our own queue of requests.
            member.marks["due"] = began + ((member.number - 1) / rate if rate else 0)
            if cohort.abandon.wait(member.marks["due"] - time.monotonic()):
                return
            member.marks["requested"] = time.monotonic()
            # A cluster that refuses everything need not be asked 200 times.
            refusals = [other.refusal for other in cohort.members[:CREATES_AT_ONCE]]
            member.refusal = refusals[0] if all(refusals) else self._attempt(lambda: create(member), began)
            member.marks["submitted"] = time.monotonic()

        in_parallel(request, cohort.members, CREATES_AT_ONCE, self.journal, "the create requests", cohort.abandon)
        cohort.wait_until_settled()
        return cohort

    def _attempt(self, create: Callable[[], None], began: float) -> str | None:
        """Return the refusal. A quota is counted down some time after its pods go, so that one is tried again."""
        refusal = None

        def is_decided() -> bool:
            nonlocal refusal
            try:
                create()
            except Forbidden:
                raise
            except ApiError as error:
                refusal = str(error)
                return "exceeded quota" not in refusal
            refusal = None
            return True

        wait_for(
            "the quota", is_decided, began + min(self.site.timeouts.settle, 10) - time.monotonic(), Journal(), every=1
        )
        return refusal
