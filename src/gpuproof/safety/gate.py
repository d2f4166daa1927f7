"""The one way to take devices. Whenever it cannot tell that this is safe, it gives them back and takes no more."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified, RulesUnknown, some
from gpuproof.core.waiting import repeat
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.fleet.discovery import discover
from gpuproof.fleet.inventory import capacities, missing_devices
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden, KubeError
from gpuproof.kube.kinds import Kind, Object
from gpuproof.kube.run import Run
from gpuproof.safety import lease, node_rules
from gpuproof.safety.expiry import create_owners
from gpuproof.safety.reservations import Request, Reservations
from gpuproof.safety.stop import StopSignal
from gpuproof.safety.waiting_tenants import Holdings, WaitingTenants
from gpuproof.site.values import show_duration

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LOOKS = 1.0

# Raises NotVerified if GPUs left idle for so many seconds, or the given rules, could notify someone unasked.
AskConsent = Callable[[float, Sequence[Object]], None]


class Holder(Protocol):
    """The pods of one launch, as the gate sees them."""

    def holdings(self) -> Holdings: ...

    def give_back(self) -> None:
        """Delete them now, from any thread."""


@dataclass(eq=False)
class Permit:
    """The gate's permission for one launch."""

    gate: "Gate"
    placements: list[Placement]
    fleet: Fleet | None  # None without the ClusterRole
    holder: Holder | None = None

    def create(self, client: Client, kind: Kind, item: Object) -> None:
        self.require()
        client.create(kind, item, has_permit=True)

    def require(self) -> None:
        """Before each request that takes a device, whichever server it goes to."""
        self.gate.journal.raise_if_interrupted()


class Gate:
    """One check's. The gates of a run share its reservations and its stop signal, through a folder."""

    def __init__(
        self, run: Run, folder: Path, stop: StopSignal, journal: Journal, ask_consent: AskConsent, *, keep: bool = False
    ) -> None:
        self.journal, self.keep, self.folder = journal, keep, folder
        self.run, self._site, self._stop, self._ask_consent = run, run.site, stop, ask_consent
        self._reservations = Reservations(folder, run.site.limits.max_gpus, stop, journal)
        self._unlaunched: Counter[Placement] = Counter()
        self._permits: list[Permit] = []
        self._lease: Object | None = None
        self._tenants: WaitingTenants | None = None
        self._watcher: threading.Thread | None = None
        self._closed, self._held = threading.Event(), ExitStack()

    @property
    def has_whole_fleet(self) -> bool:
        return self._lease is not None

    def take_fleet(self) -> None:
        """Wait until no other check of this run holds a device, and no other run holds the Lease."""
        if not self._lease:
            self._reservations.take_fleet()
            self.create_owners({self._site.namespace})
            with self.journal.waiting_for_devices():
                self._lease = self._held.enter_context(lease.fleet_lease(self.run, self.journal))
            log.info("holding the Lease %s", lease.FLEET_LEASE)
            self._watch()

    def read_fleet(self, scheduling: Object | None = None) -> Fleet:
        """The fleet as it is now. What `--keep` has kept counts as someone else's."""
        fleet = discover(self.run.client, self._site, "" if self.keep else self.run.id, scheduling, run=self.run)
        node_rules.refuse_unknown_exclusions(self._site, fleet.nodes)
        lasting = {node: each for node, each in capacities(fleet).items() if node not in fleet.autoscaled_nodes}
        fleet.missing = missing_devices(fleet, self._site, self._reservations.remember(lasting))
        for pool in fleet.intended:
            pool.held_by_this_check = pool.used_by_us if self._lease else 0
            if pool.wanted_by:
                self.journal.note(f"The devices of {pool.node} were left for the waiting pod {pool.wanted_by.name}.")
        return fleet

    def whole_fleet(self, scheduling: Object | None = None) -> Fleet:
        """For a check that speaks of every node or device, and so cannot pass while some are missing."""
        fleet = self.read_fleet(scheduling)
        if fleet.missing:
            self.journal.could_not_verify(
                f"devices that should exist are not offered, and were not checked: "
                f"{some(f'{count} on {node}' for node, count in fleet.missing.items())}",
                fleet.missing,
            )
        for pool in fleet.autoscaled:
            if pool.starting:
                self.journal.could_not_verify(f"{some(pool.starting)} had only just been added, and offered no GPU yet")
        return fleet

    def reserve(self, requests: list[Request]) -> list[Placement]:
        """Placements on named nodes, which no other check of the run takes."""
        placements = self._reservations.reserve(requests)
        self._unlaunched.update(placements)
        return placements

    def require_consent(self, seconds: float, rules: Sequence[Object] = ()) -> None:
        """Before pods leave their GPUs idle, or nearly so, for this long."""
        self._ask_consent(seconds, rules)

    def create_owners(self, namespaces: set[str]) -> None:
        create_owners(self.run, namespaces, self._stop, self.journal)

    def admit(self, placements: list[Placement], specs: dict[Placement, Object], scheduling: Object) -> Permit:
        """`specs` has a pod spec for each distinct placement. Those not reserved need the whole fleet."""
        self._stop.raise_if_set()
        self.journal.raise_if_interrupted()
        claims = [placement for placement in placements if placement.count]
        unreserved = list((Counter(claims) - self._unlaunched).elements())
        for placement, spec in specs.items():
            node_rules.refuse_other_claims(placement, spec)
        if claims and self.keep:
            self._require_consent_to_keep()
        if unreserved:
            self.take_fleet()
        fleet = None
        try:
            fleet = self.read_fleet(scheduling)
        except Forbidden as refusal:
            self._refuse_harm_unseen(claims, specs, refusal)
        if fleet:
            self._refuse_harm(claims, specs, fleet)
            if not self._tenants:
                self._tenants = WaitingTenants(self.run, fleet).start()
                self._held.callback(self._tenants.watch.stop)
        if unreserved:
            self._reservations.add(unreserved)
        self._unlaunched -= Counter(claims)
        self._permits.append(permit := Permit(self, claims, fleet))
        self._watch()
        return permit

    def release(self, permit: Permit) -> None:
        """Once its pods are gone."""
        self._permits.remove(permit)
        self._reservations.remove(permit.placements)

    def stop_the_run(self, reason: str) -> None:
        self._stop.set(reason)
        self._give_back(str(self._stop.reason))

    def stop_for(self, error: Exception) -> None:
        """For an error in anything that watches the cluster for us."""
        cause = str(error) if isinstance(error, KubeError) else repr(error)
        self.stop_the_run(f"it could no longer watch the cluster ({cause}), so it gave its devices back")

    def close(self) -> None:
        self._closed.set()
        if self._watcher:
            self._watcher.join(5)
        try:
            self._held.close()
        finally:
            self._reservations.close(kept=self._devices_held())

    def _devices_held(self) -> int:
        return sum(placement.count for permit in self._permits for placement in permit.placements)

    def _refuse_harm(self, claims: list[Placement], specs: dict[Placement, Object], fleet: Fleet) -> None:
        nodes = {
            placement: node_rules.possible_nodes(fleet, self._site, placement, spec)
            for placement, spec in specs.items()
        }
        for name in {spec.get("priorityClassName") for spec in specs.values()}:
            node_rules.refuse_to_preempt(self.run.client, name, fleet, set().union(*nodes.values()))
        for placement, count in Counter(claims).items():
            node_rules.refuse_to_pass_the_ceiling(fleet, placement, specs[placement], count)
            pools = [pool for pool in fleet.pools if pool.node in nodes[placement] and pool.kind in placement.kinds]
            if waiting := next(filter(None, (pool.wanted_by for pool in pools)), None):
                raise NotVerified(f"the pod {waiting.name} waits for devices that we were about to take")
            # The placements were counted earlier, perhaps before a long wait for other checks.
            is_occupied = any(pool.used_by_others or pool.held_by_this_check for pool in pools)
            if is_occupied and not placement.autoscaled and sum(pool.free // placement.count for pool in pools) < count:
                raise NotVerified(f"the {placement.resource} devices that we were about to take are no longer free")

    def _refuse_harm_unseen(self, claims: list[Placement], specs: dict[Placement, Object], refusal: Forbidden) -> None:
        """Unseen tenants cannot be protected, so without the ClusterRole we take one device at most."""
        if self._devices_held() + sum(placement.count for placement in claims) > 1:
            raise refusal
        node_rules.refuse_unknown_exclusions(self._site, [])
        for spec in specs.values():
            node_rules.refuse_to_preempt_unseen(self.run.client, self._site, spec)

    def _require_consent_to_keep(self) -> None:
        seconds = self._site.timeouts.keep
        kept = f"--keep leaves GPUs idle for {show_duration(seconds)}"
        try:
            self.require_consent(seconds)
        except RulesUnknown as reason:
            self.journal.note(f"Warning: {kept}, which may fire your alerts: {reason}.")
        except NotVerified as reason:
            raise NotVerified(f"{kept}: {reason}") from None

    def _watch(self) -> None:
        if not self._watcher:
            self._watcher = repeat(self._watch_once, SECONDS_BETWEEN_LOOKS, self._closed, self.stop_for)

    def _watch_once(self) -> None:
        if reason := self._stop.reason:
            return self._give_back(reason)
        if self.run.has_lost_its_owner():
            return self.stop_the_run(f"its Job {self.run.prefix} expired or was deleted, and its pods with it")
        if self._lease and lease.is_lost(self.run.client, self._lease) and not self._closed.is_set():
            return self.stop_the_run(f"its Lease {lease.FLEET_LEASE} was deleted or taken")
        if self._tenants:
            if error := self._tenants.watch.error:
                raise error
            holders = self._holders() if self._tenants.has_any else []  # a large class takes a while to go through
            if tenant := self._tenants.blocked_by({each for holder in holders for each in holder.holdings()}):
                self._give_back(f"the pod {tenant} waits for devices that we held, so we gave them back")
        return None

    def _holders(self) -> list[Holder]:
        return [permit.holder for permit in list(self._permits) if permit.holder is not None]

    def _give_back(self, reason: str) -> None:
        """At once, since the check itself may be busy for a long time."""
        if not self.journal.interruption:
            log.info("giving the devices back: %s", reason)
        self.journal.interrupt(reason)
        for holder in self._holders():
            with suppress(KubeError):  # the check's own clean-up tries again, and reports it
                holder.give_back()
