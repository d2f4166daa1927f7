"""Autoscaled pools: which of their nodes count, and how many pods they can take below their ceilings."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from gpuproof.core.outcome import NotVerified, some
from gpuproof.fleet.devices import Fleet, NodePool, Placement, Pool, gpus_requested
from gpuproof.fleet.offers import Offer
from gpuproof.fleet.tenants import cpu_and_memory, is_a_tenant, room_beside
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NODE, Object, condition_of, is_deleting, labels_of, name_of
from gpuproof.site import Site
from gpuproof.site.model import AutoscaledPool

SCALE_DOWN_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"}


def is_in(pool: AutoscaledPool, node: Object) -> bool:
    return pool.selector.items() <= labels_of(node).items()


def is_scaled_down(node: Object, site: Site) -> bool:
    is_tainted = any(taint["key"] in SCALE_DOWN_TAINTS for taint in node["spec"].get("taints") or [])
    return (is_tainted or is_deleting(node)) and any(is_in(pool, node) for pool in site.autoscaled)


def is_daemon(pod: Object) -> bool:
    return any(owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", []))


def sort_autoscaled_nodes(fleet: Fleet, site: Site, pods: list[Object]) -> None:
    """Take the nodes that are still starting, or are being scaled down, out of the fleet."""
    offering = {pool.node for pool in fleet.pools}
    for settings in site.autoscaled:
        fleet.autoscaled.append(pool := NodePool(settings, wanted_by_others=_nodes_wanted_by_others(settings, pods)))
        for name, node in [(name, node) for name, node in fleet.nodes.items() if is_in(settings, node)]:
            if is_scaled_down(node, site):
                pool.leaving.append(name)
            elif _is_starting(node, settings, name in offering, site.timeouts.ready):
                pool.starting.append(name)
            else:
                hosted = [pod for pod in pods if pod["spec"].get("nodeName") == name]
                pool.room[name] = room_beside(node, hosted)
                when_new = room_beside(node, list(filter(is_daemon, hosted)))
                pool.room_when_new = pool.room_when_new & when_new if pool.nodes else when_new
                pool.nodes.append(name)
        for name in (*pool.starting, *pool.leaving):
            del fleet.nodes[name]
    fleet.pools = [pool for pool in fleet.pools if pool.node in fleet.nodes]


def _is_starting(node: Object, pool: AutoscaledPool, has_devices: bool, patience: float) -> bool:
    """A node that has offered its devices has started. It is broken if it then fails, however new it is."""
    has_started = has_devices or bool(pool.resources.keys() & node["status"].get("capacity", {}).keys())
    age = time.time() - datetime.fromisoformat(node["metadata"]["creationTimestamp"]).timestamp()
    return age < patience and not has_started and condition_of(node, "Ready").get("status") != "Unknown"


def _nodes_wanted_by_others(pool: AutoscaledPool, pods: list[Object]) -> int:
    """The autoscaler adds these for other people's waiting pods. A node has no labels to match until it exists."""
    wanted = 0.0
    for pod in (pod for pod in pods if is_a_tenant(pod) and _is_turned_away(pod)):
        selector = pod["spec"].get("nodeSelector") or {}
        shares = [count / pool.resources.get(name, math.inf) for name, count in gpus_requested(pod["spec"]).items()]
        if all(selector.get(key, value) == value for key, value in pool.selector.items()):
            wanted += share if (share := max(shares, default=0)) <= 1 else 0
    return math.ceil(round(wanted, 6))


def _is_turned_away(pod: Object) -> bool:
    return condition_of(pod, "PodScheduled").get("reason") == "Unschedulable" and not is_deleting(pod)


def needs_of(containers: Iterable[dict[str, str]]) -> Counter[str]:
    return cpu_and_memory({"containers": [{"resources": {"requests": each}} for each in containers]})


def room_in(pool: NodePool, devices: list[Pool], count: int, needs: Counter[str]) -> int:
    """How many pods of `count` such devices fit, on the nodes that exist and on those still allowed."""

    def fit(free: int, room: Counter[str]) -> int:
        return min([free // count, *(room[name] // amount for name, amount in needs.items() if amount)])

    usable = [each for each in devices if each.node in pool.nodes and not each.obstacle]
    on_new = max(
        (fit(pool.settings.resources.get(each.kind.resource, 0), pool.room_when_new) for each in usable), default=0
    )
    return sum(fit(each.free, pool.room[each.node]) for each in usable) + on_new * pool.nodes_to_come


def spread(fleet: Fleet, offer: Offer, wanted: int, needs: Counter[str]) -> list[Placement]:
    """Fixed nodes come first. Each other pod is confined to one pool, so that no other pool grows for it."""
    count, autoscaled = offer.claim.count, fleet.autoscaled_nodes
    fixed = Offer(offer.claim, [each for each in offer.pools if each.node not in autoscaled], offer.unsuitable)
    elsewhere = Placement(fixed.placement.kinds, count, avoid=(*fixed.placement.avoid, *autoscaled))
    placements = [elsewhere] * min(wanted, fixed.room(fixed.usable, "free"))
    for pool in fleet.autoscaled:
        kinds = tuple(sorted({each.kind for each in offer.usable if each.node in pool.nodes}))
        share = min(wanted - len(placements), room_in(pool, offer.usable, count, needs))
        placements += [Placement(kinds, count, autoscaled=pool.selector)] * share
    if len(placements) < wanted:
        ceilings = some(f"{pool.settings.max_nodes} nodes of {pool.settings}" for pool in fleet.autoscaled)
        raise NotVerified(
            f"only {len(placements)} of {wanted} fit now, by their GPUs, CPUs and memory, within {ceilings}; "
            "raise autoscaled[].max_nodes, or run when the pool is quieter"
        )
    return placements


def nodes_by_pool(client: Client, site: Site) -> dict[str, set[str]]:
    return {str(pool): set(map(name_of, client.items(NODE, labels=str(pool)))) for pool in site.autoscaled}


def left_running(before: dict[str, set[str]], now: dict[str, set[str]]) -> list[str]:
    return [
        f"The autoscaled pool {pool} had {len(before[pool])} nodes before the run and has {len(names)} now. "
        f"They cost money until the autoscaler removes them; see that it does: {some(sorted(names - before[pool]))}"
        for pool, names in now.items()
        if names - before[pool]
    ]
