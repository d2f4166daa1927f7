"""What each node offers, and what it should offer and does not."""

from collections import Counter, defaultdict

from gpuproof.fleet.clouds import cloud_gpus
from gpuproof.fleet.devices import PRODUCT_LABEL, Fleet, as_label
from gpuproof.fleet.discovery import model_on
from gpuproof.fleet.untested import AMD_RESOURCE, for_virtual_machines
from gpuproof.kube.kinds import labels_of
from gpuproof.site import Site

HAS_A_GPU = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


def offered_by_node(fleet: Fleet, amount: str = "allocatable") -> dict[str, tuple[str, dict[str, int]]]:
    """Each GPU node's product and resources, nodes that have a card but offer nothing included."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    products = {}
    for name, node in fleet.nodes.items():
        labels = labels_of(node)
        has_a_gpu = "true" in map(labels.get, HAS_A_GPU) or cloud_gpus(labels).vendor == "nvidia"
        if has_a_gpu and not for_virtual_machines(node):
            products[name] = labels.get(PRODUCT_LABEL) or model_on(labels)
    for pool in fleet.pools:
        counts[pool.node][pool.kind.resource] += getattr(pool, amount)
        products[pool.node] = as_label(pool.kind.product) or pool.kind.model
    return {name: (product, dict(+counts[name])) for name, product in sorted(products.items())}


def untested_nodes(fleet: Fleet) -> list[str]:
    """The nodes whose only GPUs are of a kind that gpuproof cannot test."""
    return sorted(fleet.untested.keys() - offered_by_node(fleet).keys())


def expected_by_node(site: Site) -> dict[str, tuple[str, dict[str, int]]]:
    """The inventory, without groups of AMD's GPUs. Those are not tested, so they are not missed either."""
    groups = (each for each in site.inventory if not any(map(AMD_RESOURCE.fullmatch, each.resources)))
    return {node: (group.product, group.resources) for group in groups for node in group.nodes}


def capacities(fleet: Fleet) -> dict[str, dict[str, int]]:
    return {node: resources for node, (_, resources) in offered_by_node(fleet, "capacity").items()}


def missing_devices(fleet: Fleet, site: Site, seen: dict[str, dict[str, int]]) -> dict[str, int]:
    """By node, against the inventory and what the run has seen. A card that offers nothing counts as one."""
    now, listed = capacities(fleet), {node: resources for node, (_, resources) in expected_by_node(site).items()}
    listed |= {node: pool.resources for node, pool in fleet.autoscaled_nodes.items()}
    missing = {}
    named = set(site.only_nodes) - fleet.untested.keys()
    for node in sorted(node for node in {*now, *listed, *seen, *named} if not site.leaves_out(node)):
        expected = Counter(listed.get(node)) | Counter(seen.get(node))
        if count := (expected - Counter(now.get(node))).total() or int(not now.get(node)):
            missing[node] = count
    return missing


def describe(product: str, resources: dict[str, int]) -> str:
    return f"{', '.join(f'{count} {name}' for name, count in sorted(resources.items())) or 'no devices'} of {product}"
