"""Compares the fleet with the site file. A GPU absent at boot lowers every count alike, so only this notices."""

from collections import defaultdict

from gpuproof.core.outcome import NotVerified, Problem, fail_on
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.inventory import describe, offered_by_node
from gpuproof.site import Site

OUT_OF_SERVICE = ("node-lost", "node-cordoned")


@step
def assert_inventory_matches(fleet: Fleet, site: Site) -> None:
    if not (site.inventory or site.autoscaled):
        raise NotVerified("the site file has no 'inventory' to compare with; gpuproof init writes one")
    offered = offered_by_node(fleet)
    expected = {name: (group.product, group.resources) for group in site.inventory for name in group.nodes}
    for name, pool in fleet.autoscaled_nodes.items():
        expected[name] = offered[name][0] if name in offered else "any model", pool.resources
    obstacles = {pool.node: pool.obstacle for pool in fleet.pools if pool.obstacle}
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted((offered.keys() | expected.keys()) - set(site.limits.exclude_nodes)):
        found = describe(*offered[name]) if name in offered else "no GPU" if name in fleet.nodes else "no such node"
        if name not in expected:
            nodes["unlisted-node", f"the inventory does not list a node with {found}"].append(name)
        elif name not in offered or _in_any_case(*offered[name]) != _in_any_case(*expected[name]):
            nodes["missing-gpu", f"expected {describe(*expected[name])}, found {found}"].append(name)
        elif name in obstacles and obstacles[name].cause in OUT_OF_SERVICE:
            nodes[obstacles[name].cause, f"a listed node is {obstacles[name].words}"].append(name)
    fail_on(
        Problem(
            cause,
            summary,
            "mend it, or add it to 'limits.exclude_nodes'" if cause in OUT_OF_SERVICE else None,
            nodes=names,
        )
        for (cause, summary), names in nodes.items()
    )


def _in_any_case(product: str, resources: dict[str, int]) -> tuple[str, dict[str, int]]:
    return product.lower(), {name.lower(): count for name, count in resources.items()}
