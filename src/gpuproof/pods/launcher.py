"""What the launchers of pods and of notebooks share: finding room, passing the gate, and removal."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from gpuproof.core.documents import first_complaint
from gpuproof.core.outcome import CheckFailed, InputError, NotVerified, Problem
from gpuproof.core.steps import step
from gpuproof.fleet.autoscaling import needs_of, spread
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement, Pool, our_limits
from gpuproof.fleet.discovery import obstacle_on, site_scheduling
from gpuproof.fleet.offers import offer_for, why_untestable
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import Object
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.node_watch import NodeWatch
from gpuproof.pods.strain import CriticalAlerts, Strain
from gpuproof.safety.gate import Gate, Permit
from gpuproof.site import Claim
from gpuproof.site.launching import PodRequest

log = logging.getLogger(__name__)
NO_CLAIM = "none"
AnyClaim = Claim | str | dict[str, Any] | None  # as in the site file, or NO_CLAIM
Arguments = TypeVar("Arguments", bound=BaseModel)
Launched = TypeVar("Launched", bound=Cohort)


def checked(model: type[Arguments], **arguments: object) -> Arguments:
    """The arguments of a site's own check, held to the rules of the site file."""
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        raise InputError(f"launch cannot use its argument {first_complaint(error)}") from None


class Launcher(ABC, Generic[Launched]):
    """Launches for one check, and removes all that it launched when the check ends."""

    noun: str

    def __init__(self, gate: Gate, critical_alerts: CriticalAlerts | None = None) -> None:
        self.gate, self.run, self.site, self.journal = gate, gate.run, gate.run.site, gate.journal
        self._critical_alerts = critical_alerts
        self._cohorts: list[Launched] = []

    @property
    def scheduling(self) -> Object:
        """The tolerations and node selector that the pods get."""
        return site_scheduling(self.site)

    @property
    def cpu_and_memory(self) -> Counter[str]:
        """What one member needs of its node."""
        return needs_of([{"cpu": self.site.pods.cpu, "memory": self.site.pods.memory}])

    @abstractmethod
    def launch_on(self, placements: list[Placement]) -> Launched: ...

    @step
    def launch_one_of_each_kind(self) -> Launched:
        """One for every way in which the fleet offers a device."""
        return self.launch_on(self.reserve_one_of_each(str))

    def reserve_one_of_each(
        self, sort: Callable[[DeviceKind], str | None], *, for_load: bool = False
    ) -> list[Placement]:
        """One placement for each name that `sort` gives to the fleet's kinds of device; under --node, on each node."""

        def name_for(pool: Pool) -> str | None:
            name = sort(pool.kind)
            return f"{name} on {pool.node}" if name and self.site.only_nodes else name

        fleet = self.gate.whole_fleet(self.scheduling)
        if reason := why_untestable(fleet, Claim()):
            raise NotVerified(reason)
        if not (offered := fleet.intended):
            where = " among those that the run is confined to" * bool(self.site.only_nodes)
            raise CheckFailed(Problem("no-gpus", f"no node{where} offers a GPU", nodes=self.site.only_nodes))
        pools: dict[str, list[Pool]] = {}
        for pool in offered:
            if name := name_for(pool):
                is_usable = pool.free and not pool.obstacle and not (for_load and pool.may_share_with_tenants)
                pools.setdefault(name, []).extend([pool] if is_usable else [])
        for name in (name for name, free in pools.items() if not free):
            self.journal.could_not_verify(f"no {name} is free on a node that we may use")
            for reason in our_limits([pool for pool in offered if name_for(pool) == name]):
                self.journal.could_not_verify(reason)
        if pools and not any(pools.values()):
            raise NotVerified("no device is free on a node that we may use")
        return self.gate.reserve([(self._where_it_failed(free, 1, 1), 1) for free in pools.values() if free])

    def reserve(
        self, count: int = 1, claim: AnyClaim = None, *, node: str | None = None, for_load: bool = False
    ) -> list[Placement]:
        """Make sure of room. A check that shares the fleet is placed on named nodes, for itself alone."""
        is_claimless = isinstance(claim, str) and claim.strip().lower() == NO_CLAIM
        asked = checked(PodRequest, count=count, claim=None if is_claimless else claim, node=node)
        count, node, wanted = asked.count, asked.node, asked.claim or self.site.scale.claim
        try:
            fleet = self.gate.read_fleet(self.scheduling)
        except Forbidden:
            if for_load:
                raise
            unseen = Placement((DeviceKind(wanted.resource or "nvidia.com/gpu", "unknown"),), wanted.count, node)
            return [Placement.without_claim(node) if is_claimless else unseen] * count
        if node is not None:
            fleet = self._only(fleet, node)
            if claim is None and not offer_for(fleet, wanted).pools:
                wanted = Claim()  # the node has other devices than the class uses
        elif self.site.only_nodes:
            fleet = replace(fleet, autoscaled=[])
            if claim is None and fleet.intended and not any(pool.kind.satisfies(wanted) for pool in fleet.intended):
                wanted = Claim()
        if is_claimless:
            return [Placement.without_claim(node)] * count
        offer = offer_for(fleet, wanted)
        is_short = offer.room(offer.usable, "free") < count
        if offer.may_grow and node is None and not for_load and (is_short or self.gate.has_whole_fleet):
            return spread(fleet, offer, count, self.cpu_and_memory)
        offer.require_room(count, self.noun, self.site.limits.max_gpus)
        if self.gate.has_whole_fleet and not for_load and node is None:
            return [offer.placement] * count
        usable = [pool for pool in offer.usable if not (for_load and pool.may_share_with_tenants)]
        return self.gate.reserve([(self._where_it_failed(usable, wanted.count, count), wanted.count)] * count)

    def close(self, *, interrupted: bool = False) -> None:
        with ExitStack() as removals:
            for cohort in self._cohorts:
                removals.callback(cohort.remove, interrupted=interrupted)

    def _where_it_failed(self, pools: list[Pool], devices: int, pods: int) -> list[Pool]:
        """--rerun goes back to the nodes on which the check failed, if they have room."""
        there = [pool for pool in pools if pool.node in self.journal.failed_before_on]
        return there if sum(pool.free // devices for pool in there) >= pods else pools

    def _only(self, fleet: Fleet, node: str) -> Fleet:
        if node not in fleet.nodes:
            raise InputError(f"launch cannot use node={node!r}: the cluster has no such node")
        if obstacle := obstacle_on(fleet.nodes[node], self.site, self.scheduling):
            raise NotVerified(f"{node} cannot take our {self.noun}: it is {obstacle.words}")
        return replace(fleet, autoscaled=[], pools=[pool for pool in fleet.pools if pool.node == node])

    def _admit(self, members: list[Member], spec_of: Callable[[Member], Object]) -> Permit:
        one_of_each = {member.placement: member for member in members}
        specs = {placement: spec_of(member) for placement, member in one_of_each.items()}
        return self.gate.admit([member.placement for member in members], specs, self.scheduling)

    def _watch(self, cohort: Launched) -> None:
        """Before anything is created. From here on the cohort is removed, however the check ends."""
        log.info("launching %d %s as %s", len(cohort), self.noun, cohort.id.name)
        with ExitStack() as unused:
            unused.callback(self.gate.release, cohort.permit)
            self.run.announce([member.namespace for member in cohort.members])
            cohort.tracker.start()
            unused.pop_all()
        cohort.permit.holder = cohort
        self._cohorts.append(cohort)
        if fleet := cohort.permit.fleet:
            strain = Strain(self.run, fleet, self.journal, self._critical_alerts) if self.gate.has_whole_fleet else None
            cohort.node_watch = NodeWatch(self.gate, fleet, strain).start()
