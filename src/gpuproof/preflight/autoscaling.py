"""What `doctor` and `init` say about autoscaled pools."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from gpuproof.core.outcome import NotVerified, some
from gpuproof.fleet.autoscaling import spread
from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.offers import Offer
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import CONFIG_MAP, KARPENTER_POOL, labels_of
from gpuproof.preflight.lines import Line
from gpuproof.site import Site

AUTOSCALER_NAMESPACES = ("kube-system", "openshift-machine-api")
POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
)


def describe_pools(fleet: Fleet, site: Site) -> Iterator[Line]:
    listed = {node for group in site.inventory for node in group.nodes}
    for pool in fleet.autoscaled:
        if both := sorted(listed.intersection(pool.all_nodes)):
            yield Line(
                "would fail", f"after a scale-down, {some(both)} would count as lost; remove them from inventory"
            )
        if excluded := [name for name in pool.nodes if name in site.limits.exclude_nodes]:
            yield Line(
                "missing",
                f"pods that may grow {pool.settings} cannot be kept off {some(excluded)}, so none would be launched; "
                "take that node out of the pool, or out of limits.exclude_nodes",
            )
        size, ceiling = len(pool.all_nodes), pool.settings.max_nodes
        if size >= ceiling:
            yield Line(
                "missing",
                f"{pool.settings} has {size} nodes, so it cannot be shown to add one; "
                f"raise autoscaled[].max_nodes above {size}, or run when the pool is smaller",
            )
        else:
            unseen = "" if pool.nodes else "; its GPUs, CPUs and memory cannot be looked at before then"
            yield Line("ok", f"{pool.settings} has {size} of at most {ceiling} nodes, and a run would add one{unseen}")


def room_with_growth(fleet: Fleet, offer: Offer, wanted: int, needs: Counter[str]) -> Line:
    """An empty pool is taken at the site file's word, since no node tells what its devices are."""
    count = offer.claim.count
    unseen = sum(
        pool.nodes_to_come * max(amount // count for amount in pool.settings.resources.values())
        for pool in fleet.autoscaled
        if not pool.nodes
    )
    try:
        spread(fleet, offer, max(wanted - unseen, 0), needs)
    except NotVerified as reason:
        if not unseen:
            raise
        raise NotVerified(f"the empty pools can hold {unseen} of {wanted}; of the rest, {reason}") from None
    return Line("ok", f"{wanted} would be launched, on autoscaled nodes where needed")


def autoscaler_warnings(client: Client, fleet: Fleet) -> list[str]:
    """A pool under `autoscaled` may be grown at the site's cost, so `init` never writes that key itself."""
    if not (autoscaler := _find_autoscaler(client)):
        return []
    labels = [labels_of(fleet.nodes[pool.node]) for pool in fleet.pools]
    pools = sorted({f"{key}={each[key]}" for each in labels for key in POOL_LABELS if key in each})
    seen = f" GPU nodes are in {some(pools)}." if pools else ""
    return [
        f"{autoscaler} runs here.{seen} Name each GPU pool that it manages under autoscaled, "
        "and take that pool's nodes out of the inventory"
    ]


def _find_autoscaler(client: Client) -> str | None:
    if client.serves(KARPENTER_POOL):
        return "Karpenter"
    for namespace in AUTOSCALER_NAMESPACES:
        with suppress(Forbidden):
            if client.get(CONFIG_MAP, namespace, "cluster-autoscaler-status"):
                return "cluster-autoscaler"
    return None
