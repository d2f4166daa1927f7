"""Matches a claim to the fleet, and judges whether there is room before anything is launched."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, some
from gpuproof.fleet.devices import Fleet, Placement, Pool, our_limits
from gpuproof.fleet.untested import AMD_RESOURCE, list_untested
from gpuproof.site import Claim


@dataclass
class Offer:
    """The pools that can serve a claim. A pod names one resource, so they all share it."""

    claim: Claim
    pools: list[Pool]
    unsuitable: list[Pool] = field(default_factory=list)  # under the same resource
    untestable: str | None = None  # why there are no pools, where that is no fault of the cluster's
    may_grow: bool = False  # an autoscaled pool has such devices, or has no node that would tell

    @property
    def usable(self) -> list[Pool]:
        return [pool for pool in self.pools if not pool.obstacle]

    @property
    def placement(self) -> Placement:
        kinds = tuple(sorted({pool.kind for pool in self.usable}))
        products = {kind.product for kind in kinds}
        lookalikes = {pool.node for pool in self.unsuitable if pool.kind.product in products or "" in products}
        wanted_by_others = {pool.node for pool in self.usable if pool.wanted_by}
        lookalikes |= {pool.node for pool in self._beyond_us}  # the scheduler sees nothing wrong with these
        avoid = lookalikes - {pool.node for pool in self.usable} | wanted_by_others
        return Placement(kinds, self.claim.count, avoid=tuple(sorted(avoid)))

    def room(self, pools: Iterable[Pool], amount: str = "allocatable") -> int:
        """How many pods fit: a pod's devices all come from one node."""
        return sum(getattr(pool, amount) // self.claim.count for pool in pools)

    def require_room(self, wanted: int, noun: str, cap: int | None = None) -> None:
        """Too little capacity fails. Enough capacity that is occupied or set aside is only unverified."""
        not_ours = [pool for pool in self.pools if not pool.is_intended]
        room, free = self.room(self.usable), self.room(self.usable, "free")
        if self.untestable:
            raise NotVerified(self.untestable)
        if room < wanted and self.may_grow:
            raise NotVerified(f"the autoscaled nodes that are up have room for {room} of {wanted} {noun}")
        if self._beyond_us and room < wanted <= room + self.room(not_ours + self._beyond_us):
            raise NotVerified(f"there is room for {room} of {wanted} {noun}: {'; '.join(our_limits(self.pools))}")
        if room + self.room(not_ours) < wanted:
            raise CheckFailed(*self._shortages(room, wanted, noun))
        if room < wanted:
            closed = {p.node: f"; {p.node} is {p.obstacle.words}" for p in self.pools if p.obstacle and p.is_intended}
            raise NotVerified(
                f"the excluded nodes leave room for {room} of {wanted} {noun}{''.join(list(closed.values())[:3])}"
            )
        self.require_within_the_cap(wanted, noun, cap)
        if free < wanted:
            theirs = sum(pool.used_by_others for pool in self.usable)
            reasons = [f"other people's pods hold {theirs} of the {self._described} devices"]
            if ours := sum(pool.held_by_this_check for pool in self.usable):
                reasons.append(f"this check holds {ours}")
            if waiting := sorted({pool.wanted_by.name for pool in self.usable if pool.wanted_by}):
                reasons.append(f"some are left for the waiting {some(waiting, 3)}")
            raise NotVerified(f"only {free} of {wanted} {noun} fit now: {', '.join(reasons)}; run when they are free")

    def require_within_the_cap(self, wanted: int, noun: str, cap: int | None) -> None:
        if cap and wanted * self.claim.count > cap:
            raise NotVerified(
                f"{wanted} {noun} need {wanted * self.claim.count} devices, and limits.max_gpus allows {cap}"
            )

    @property
    def _beyond_us(self) -> list[Pool]:
        return [pool for pool in self.pools if pool.obstacle and pool.obstacle.is_our_limit]

    @property
    def _described(self) -> Claim:
        return self.claim.model_copy(update={"resource": self.pools[0].kind.resource}) if self.pools else self.claim

    def _shortages(self, room: int, wanted: int, noun: str) -> list[Problem]:
        lost: dict[str, dict[str, str]] = defaultdict(dict)
        for pool in self.pools:
            if pool.obstacle and pool.is_intended and not pool.obstacle.is_our_limit:
                lost[pool.obstacle.cause][pool.node] = pool.obstacle.words
            elif pool.allocatable < pool.capacity:
                lost["unhealthy-devices"][pool.node] = "allocatable is below capacity"
        if self.room(self.pools, "capacity") < wanted:
            lost["too-few-slices"] = {
                pool.node: f"{pool.node} has {pool.capacity} {pool.kind.resource}" for pool in self.pools
            }
        summary = f"there is room for {room} of {wanted} {noun} that each claim {self.claim.count} {self._described}"
        return [
            Problem(cause, summary, words="; ".join(list(dict.fromkeys(words.values()))[:8]), nodes=sorted(words))
            for cause, words in lost.items()
        ]


def why_untestable(fleet: Fleet, claim: Claim) -> str | None:
    """A cluster whose GPUs gpuproof cannot test does not lack GPUs."""
    has_no_others = not (fleet.pools or fleet.autoscaled)
    if fleet.untested and (has_no_others or AMD_RESOURCE.fullmatch(claim.resource or "")):
        return f"gpuproof cannot test the GPUs of {'; '.join(list_untested(fleet.untested))}"
    return None


def offer_for(fleet: Fleet, claim: Claim) -> Offer:
    if reason := why_untestable(fleet, claim):
        return Offer(claim, [], untestable=reason)
    offers = []
    for resource in sorted({pool.kind.resource for pool in fleet.pools if pool.kind.satisfies(claim)}):
        offers.append(offer := Offer(claim, []))
        for pool in (pool for pool in fleet.pools if pool.kind.resource == resource):
            (offer.pools if pool.kind.satisfies(claim) else offer.unsuitable).append(pool)
    autoscaled, has_an_empty_pool = fleet.autoscaled_nodes, not all(pool.nodes for pool in fleet.autoscaled)

    def size(offer: Offer) -> tuple[int, int]:
        at_most = sum(
            autoscaled[pool.node].max_nodes * pool.capacity for pool in offer.usable if pool.node in autoscaled
        )
        return max(offer.room(offer.usable), at_most), offer.room(offer.pools)

    best = max(offers, key=size, default=Offer(claim, []))
    best.may_grow = has_an_empty_pool or any(pool.node in autoscaled for pool in best.usable)
    return best
