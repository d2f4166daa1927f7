"""Launches pods and notebooks for one check, and removes them all when it ends."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement, Pool
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.fleet.offers import offer_for
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import CLAIM_TEMPLATE, Object
from gpuproof.kube.run import LAUNCH_LABEL, Run, random_name
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.manifests import claim_template_spec, template_name
from gpuproof.pods.members import Member
from gpuproof.pods.node_watch import NodeWatch
from gpuproof.pods.strain import CriticalAlerts, Strain
from gpuproof.safety.gate import Gate
from gpuproof.site import Claim

CREATES_AT_ONCE = 16
Launched = TypeVar("Launched", bound=Cohort)


@dataclass
class Stage:
    """What one check launches on."""

    run: Run
    journal: Journal
    gate: Gate
    critical_alerts: CriticalAlerts | None = None


class Launcher(ABC, Generic[Launched]):
    noun: str

    def __init__(self, stage: Stage) -> None:
        self.stage, self.run, self.site, self.journal = stage, stage.run, stage.run.site, stage.journal
        self.gate = stage.gate
        self._cohorts: list[Launched] = []

    @property
    def scheduling(self) -> Object:
        return site_scheduling(self.site)

    def fleet(self) -> Fleet:
        """All of it, for a check that then cannot pass while devices are missing."""
        return self.gate.whole_fleet(self.scheduling)

    @step
    def launch(self, count: int = 1, claim: Claim | None = None) -> Launched:
        """Create them, and wait until all are ready or it is clear that some will not be."""
        return self.launch_on(self.reserve(count, claim))

    @step
    def launch_one_of_each_kind(self) -> Launched:
        """One for every way in which the fleet offers a device."""
        return self.launch_on(self.reserve_one_of_each(str))

    def reserve_one_of_each(
        self, sort: Callable[[DeviceKind], str | None], *, for_load: bool = False
    ) -> list[Placement]:
        """One placement for each name that `sort` gives to the fleet's kinds of device."""
        offered = self.fleet().intended
        if not offered:
            raise CheckFailed(
                Problem("no-gpus", "no node offers a GPU", "look at the GPU Operator and its device plugin")
            )
        pools: dict[str, list[Pool]] = {}
        for pool in offered:
            if name := sort(pool.kind):
                is_usable = pool.free and not pool.obstacle and not (for_load and pool.may_share_with_tenants)
                pools.setdefault(name, []).extend([pool] if is_usable else [])
        for name in (name for name, free in pools.items() if not free):
            self.journal.could_not_verify(f"no {name} is free on a node that we may use")
        if pools and not any(pools.values()):
            raise NotVerified("no device is free on a node that we may use")
        return self.gate.reserve([(free, 1) for free in pools.values() if free])

    def reserve(self, count: int = 1, claim: Claim | None = None, *, for_load: bool = False) -> list[Placement]:
        """Make sure of room. A check that shares the fleet is placed on named nodes, for itself alone."""
        claim = claim or self.site.scale.claim
        try:
            offer = offer_for(self.gate.look(self.scheduling), claim)
        except Forbidden:
            if for_load:
                raise
            return [Placement((DeviceKind(claim.resource or "nvidia.com/gpu", "unknown"),), claim.count)] * count
        offer.require_room(count, self.noun, self.site.limits.max_gpus)
        if self.gate.has_whole_fleet and not for_load:
            return [offer.placement] * count
        usable = [pool for pool in offer.usable if not (for_load and pool.may_share_with_tenants)]
        return self.gate.reserve([(usable, claim.count)] * count)

    @abstractmethod
    def launch_on(self, placements: list[Placement]) -> Launched: ...

    def close(self, *, interrupted: bool = False) -> None:
        with ExitStack() as removals:
            for cohort in self._cohorts:
                removals.callback(cohort.remove, interrupted=interrupted)

    def _open(
        self,
        kind: type[Launched],
        make_members: Callable[[str], list[Member]],
        make_spec: Callable[[Member, str], Object],
    ) -> tuple[Launched, str]:
        """A cohort that the gate has admitted and that is being watched but not yet created, and its tag."""
        tag = random_name(4)
        launch = f"{self.run.prefix}-{tag}"
        members = make_members(launch)
        specs = {
            placement: make_spec(member, launch) for placement, member in {m.placement: m for m in members}.items()
        }
        permit = self.gate.admit([member.placement for member in members], specs, self.scheduling)
        with ExitStack() as unused:
            unused.callback(self.gate.release, permit)
            self.run.announce([member.namespace for member in members])
            cohort = permit.holder = kind(self.run, tag, members, permit)
            unused.pop_all()
        self._cohorts.append(cohort)
        if fleet := permit.fleet:
            is_large = self.gate.has_whole_fleet
            strain = Strain(self.run, fleet, self.journal, self.stage.critical_alerts) if is_large else None
            cohort.guard = NodeWatch(self.run, fleet, self.gate, strain)
        return cohort, tag

    def _labels(self, tag: str) -> dict[str, str]:
        return {LAUNCH_LABEL: tag} | ({"kueue.x-k8s.io/queue-name": self.site.queue} if self.site.queue else {})

    def _prepare(self, cohort: Launched, tag: str) -> None:
        """Make what members need, before any clock starts."""
        launch = f"{self.run.prefix}-{tag}"
        self.gate.create_owners({member.namespace for member in cohort.members})
        for namespace, placement in {
            (member.namespace, member.placement.anywhere) for member in cohort.members if member.placement.is_dra
        }:
            self.run.create(
                CLAIM_TEMPLATE,
                template_name(launch, placement),
                namespace,
                {LAUNCH_LABEL: tag},
                spec=claim_template_spec(placement),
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
