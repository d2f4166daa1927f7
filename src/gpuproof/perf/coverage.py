"""Which devices a workload gets, and which it must leave out."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified, some
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement, Pool, our_limits
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.workloads import Workload

COMPUTE_SLICES = 7
Sort = TypeVar("Sort")


@dataclass
class Coverage:
    """Where a workload will run, out of what the fleet offers."""

    placements: list[Placement] = field(default_factory=list)
    offered: int = 0
    busy: int = 0
    missing: int = 0  # among those offered: they should exist, and do not
    noun: str = "devices"


def cover(fleet: Fleet, workload: Workload, cap: int | None, journal: Journal) -> Coverage:
    """Like `coverage_of`, but it is never empty."""
    coverage = coverage_of(fleet, workload, cap, journal)
    if not coverage.placements:
        raise NotVerified("no device is free on a node that we may use")
    return coverage


def coverage_of(fleet: Fleet, workload: Workload, cap: int | None, journal: Journal, past: Past = NO_PAST) -> Coverage:
    """A sample takes the nodes that have waited longest."""
    pools = sorted(fleet.intended, key=lambda pool: past.last_measured(workload.name, pool.node))
    if workload.scope == "node":
        coverage = _nodes(fleet, pools, workload.sample, journal)
        coverage.missing = len(fleet.missing.keys() - {pool.node for pool in fleet.pools})
    elif workload.scope == "gpus":
        coverage = _gpus_together(pools, workload.sample, journal)
    else:
        coverage = _devices(pools, workload.sample, journal, _last_resorts(pools, workload, past))
        coverage.missing = sum(fleet.missing.values())
    coverage.offered += coverage.missing
    coverage.placements = within_cap(coverage.placements, cap, journal)
    return coverage


def within_cap(placements: list[Placement], cap: int | None, journal: Journal | None = None) -> list[Placement]:
    """A node is measured in one wave, since a pod cannot ask for the devices that an earlier one did not get."""
    wanted, held, allowed = Counter[str](), Counter[str](), []
    for placement in placements:
        node = str(placement.node)
        wanted[node] += placement.count
        if not cap or held[node] + placement.count <= cap:
            held[node] += placement.count
            allowed.append(placement)
    if journal and (too_large := list(wanted - held)):
        journal.could_not_verify(
            f"limits.max_gpus allowed measuring {sum(held[node] for node in too_large)} of "
            f"{sum(wanted[node] for node in too_large)} devices on {some(too_large)}; "
            f"a node is held all at once, so raise it to {max(wanted.values())}",
            too_large,
        )
    return allowed


def nodes_with_gpu_tenants(fleet: Fleet) -> set[str]:
    return {pool.node for pool in fleet.pools if pool.used_by_others}


def wholly_held(slices: list[tuple[str, DeviceKind]]) -> set[str]:
    """The cards, by UUID, on which these slices of ours leave no room for anyone else's."""
    held: Counter[str] = Counter()
    for card, kind in slices:
        count = kind.profile.partition("g.")[0]
        held[card] += int(count) if count.isdigit() else 0
    return {card for card, count in held.items() if count >= COMPUTE_SLICES}


def grouped(pools: list[Pool], sort: Callable[[Pool], Sort]) -> dict[Sort, list[Pool]]:
    groups = defaultdict(list)
    for pool in pools:
        groups[sort(pool)].append(pool)
    return groups


def _last_resorts(pools: list[Pool], workload: Workload, past: Past) -> set[str]:
    """Nodes with tenants, except those that have waited longer than all of their kind that have none."""
    shared, overdue = {pool.node for pool in pools if pool.used_by_others}, set[str]()
    for kind, alike in grouped(pools, lambda pool: pool.kind).items():
        if not (workload.stresses and kind.is_slice):  # it would spare slices that may share a card with a tenant
            times = {pool.node: past.last_measured(workload.name, pool.node) for pool in alike if not pool.obstacle}
            if quiet := [time for node, time in times.items() if node not in shared]:
                overdue |= {node for node, time in times.items() if time < min(quiet)}
    return shared - overdue


def _devices(pools: list[Pool], sample: int | None, journal: Journal, last_resorts: set[str]) -> Coverage:
    coverage = Coverage()
    for kind, alike in grouped(pools, lambda pool: pool.kind).items():
        # A device that others share can be neither timed nor spared.
        usable = [pool for pool in alike if not pool.obstacle and not pool.may_share_with_tenants]
        turns = itertools.zip_longest(*([Placement((kind,), node=pool.node)] * pool.free for pool in usable))
        free = sorted(
            (placement for turn in turns for placement in turn if placement),
            key=lambda placement: placement.node in last_resorts,
        )
        offered = sum(pool.capacity for pool in alike)
        intended = min(offered, sample or offered)
        if (busy := intended - len(free)) > 0:
            nodes = [pool.node for pool in alike if pool not in usable or pool.free < pool.capacity]
            reason = f"{busy} of {intended} {kind} are busy or out of reach, and were not measured"
            journal.could_not_verify(reason, nodes)
            coverage.busy += busy
            for reason in our_limits(alike):
                journal.could_not_verify(reason, nodes)
            if unknown := [pool.node for pool in alike if pool.used_by_others and not pool.sharing_is_known]:
                journal.could_not_verify(
                    f"no label says whether the GPUs of {some(unknown)} are shared with the pods that run there; "
                    "if they are not, set gpus.unlabelled_are_exclusive",
                    unknown,
                )
        coverage.offered += offered
        coverage.placements += free[:intended]
    return coverage


def _gpus_together(offered: list[Pool], sample: int | None, journal: Journal) -> Coverage:
    pools = [pool for pool in offered if pool.kind.is_exclusive and not pool.kind.is_slice and pool.capacity > 1]
    if not pools:
        raise NotApplicable("no node offers several whole GPUs")
    coverage = Coverage(offered=len(pools), noun="nodes")
    for alike in grouped(pools, lambda pool: (pool.kind, pool.capacity)).values():
        for pool in sorted(alike, key=lambda pool: not _is_all_free(pool))[:sample]:
            if _is_all_free(pool):
                coverage.placements.append(Placement((pool.kind,), pool.capacity, pool.node))
            else:
                journal.could_not_verify(f"not all the GPUs of {pool.node} are free", [pool.node])
                coverage.busy += 1
    return coverage


def _nodes(fleet: Fleet, pools: list[Pool], sample: int | None, journal: Journal) -> Coverage:
    by_node = {pool.node: pool for pool in pools}
    coverage = Coverage(offered=len(by_node), noun="nodes")
    for alike in grouped(list(by_node.values()), lambda pool: node_hardware(fleet, pool.node)).values():
        chosen = sorted(alike, key=lambda pool: bool(pool.obstacle))[:sample]
        coverage.placements += [Placement.without_claim(pool.node) for pool in chosen if not pool.obstacle]
        if blocked := [pool.node for pool in chosen if pool.obstacle]:
            journal.could_not_verify(f"{some(blocked)} cannot take our pods", blocked)
            coverage.busy += len(blocked)
    return coverage


def node_hardware(fleet: Fleet, node: str, model: str | None = None) -> str:
    """Nodes do not name their CPU model, so those with the same GPUs and as many CPUs count as alike."""
    model = model or next(pool.kind.model for pool in fleet.pools if pool.node == node)
    return f"{fleet.nodes[node]['status']['capacity']['cpu']} CPUs beside {model}"


def _is_all_free(pool: Pool) -> bool:
    return not pool.obstacle and pool.free == pool.capacity
