"""What each node offers, and what it should offer and does not."""

from collections import Counter, defaultdict

from gpuproof.fleet.devices import Fleet, as_label
from gpuproof.kube.kinds import labels_of
from gpuproof.site import Site

HAS_A_GPU = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


def offered_by_node(fleet: Fleet, amount: str = "allocatable") -> dict[str, tuple[str, dict[str, int]]]:
    """Each GPU node's product and resources, nodes that have a card but offer nothing included."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    products = {}
    for name, node in fleet.nodes.items():
        if any(labels_of(node).get(label) == "true" for label in HAS_A_GPU):
            products[name] = labels_of(node).get("nvidia.com/gpu.product", "unlabelled")
    for pool in fleet.pools:
        counts[pool.node][pool.kind.resource] += getattr(pool, amount)
        products[pool.node] = as_label(pool.kind.product) or "unlabelled"
    return {name: (product, dict(+counts[name])) for name, product in sorted(products.items())}


def capacities(fleet: Fleet) -> dict[str, dict[str, int]]:
    return {node: resources for node, (_, resources) in offered_by_node(fleet, "capacity").items()}


def missing_devices(fleet: Fleet, site: Site, seen: dict[str, dict[str, int]]) -> dict[str, int]:
    """By node, against the inventory and what the run has seen. A card that offers nothing counts as one."""
    now, listed = capacities(fleet), {node: group.resources for group in site.inventory for node in group.nodes}
    listed |= {node: pool.resources for node, pool in fleet.autoscaled_nodes.items()}
    missing = {}
    for node in sorted({*now, *listed, *seen} - set(site.limits.exclude_nodes)):
        expected = Counter(listed.get(node)) | Counter(seen.get(node))
        if count := (expected - Counter(now.get(node))).total() or int(not now.get(node)):
            missing[node] = count
    return missing


def describe(product: str, resources: dict[str, int]) -> str:
    return f"{', '.join(f'{count} {name}' for name, count in sorted(resources.items())) or 'no devices'} of {product}"
