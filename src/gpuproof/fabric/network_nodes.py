"""Which nodes take part in an all-reduce across nodes, and which of them are compared with each other."""

from collections import defaultdict
from dataclasses import dataclass

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified, some
from gpuproof.fleet.clouds import INSTANCE_TYPE
from gpuproof.fleet.devices import Fleet, Placement, Pool
from gpuproof.kube.kinds import labels_of
from gpuproof.site import Site


@dataclass
class NodeSet:
    """Nodes whose network should be alike, each with the placement of its pod."""

    hardware: str
    placements: dict[str, Placement]
    offered: int


def node_sets(fleet: Fleet, site: Site, journal: Journal) -> list[NodeSet]:
    settings, on_cpu = site.perf.network, site.device == "cpu"
    if settings.expected is False:
        raise NotApplicable("the site file says that no job spans nodes")
    able = [pool for pool in fleet.pools if on_cpu or (pool.kind.is_exclusive and not pool.kind.is_slice)]
    if lacking := [n for n in settings.nodes if not site.leaves_out(n) and all(pool.node != n for pool in able)]:
        journal.could_not_verify(f"perf.network.nodes names {some(lacking)}, where no whole, unshared GPU is offered")
    able = [pool for pool in able if not settings.nodes or pool.node in settings.nodes]
    alike = _alike(fleet, [pool for pool in able if pool.is_intended], site)
    if lone := sorted(node for pools in alike.values() if len(pools) == 1 for node in pools):
        unpaired = f"no other node is of the same kind as {some(lone)}; perf.network.nodes can say which train together"
        if not settings.is_expected:
            journal.note(f"Not measured: {unpaired}.")
        elif len(_alike(fleet, able, site)) > 1 and not site.only_nodes:
            journal.could_not_verify(unpaired)
    if not (alike := {hardware: pools for hardware, pools in alike.items() if len(pools) > 1}):
        if any(len(pools) > 1 for pools in _alike(fleet, able, site).values()):
            raise NotApplicable("the nodes that this run leaves out would be needed as partners")
        reason = "no two GPU nodes are alike" if on_cpu else "no two nodes of one kind offer whole, unshared GPUs"
        raise (
            NotVerified(f"{reason}, though perf.network expects it") if settings.is_expected else NotApplicable(reason)
        )
    if site.limits.max_gpus == 1 and not on_cpu:
        raise NotVerified("an all-reduce across nodes needs two devices, and limits.max_gpus allows 1")
    found = [NodeSet(hardware, _placements(pools, on_cpu, journal), len(pools)) for hardware, pools in alike.items()]
    if not (usable := [each for each in found if len(each.placements) > 1]):
        raise NotVerified("no two nodes of one kind have a free GPU")
    return usable


def _alike(fleet: Fleet, pools: list[Pool], site: Site) -> dict[str, dict[str, Pool]]:
    """By hardware and node. Nodes do not name their network cards, so their GPUs and their size stand in for that."""
    models = " and ".join(sorted({pool.kind.model for pool in pools}))
    alike: dict[str, dict[str, Pool]] = defaultdict(dict)
    for pool in sorted(pools, key=lambda pool: (pool.node, pool.free)):
        node = fleet.nodes[pool.node]
        own = f"{pool.kind.model} ({labels_of(node).get(INSTANCE_TYPE) or node['status']['capacity']['cpu'] + ' CPUs'})"
        alike[models if site.perf.network.nodes else own][pool.node] = pool
    return alike


def _placements(pools: dict[str, Pool], on_cpu: bool, journal: Journal) -> dict[str, Placement]:
    placements, unusable = {}, defaultdict(list)
    for node, pool in pools.items():
        if pool.obstacle:
            unusable[f"they are {pool.obstacle.words}"].append(node)
        elif on_cpu:
            placements[node] = Placement.without_claim(node)
        elif pool.free and not pool.may_share_with_tenants:
            placements[node] = Placement((pool.kind,), node=node)
        else:
            unusable["no GPU there is free, and ours alone"].append(node)
    for reason, nodes in unusable.items():
        journal.could_not_verify(f"the network of {some(nodes)} was not measured: {reason}")
    return placements
