"""Compares the fleet with the site file. A GPU absent at boot lowers every count alike, so only this notices."""

from collections import defaultdict

from gpuproof.core.outcome import NotVerified, Problem, fail_unless_waived
from gpuproof.core.steps import step
from gpuproof.fleet.cards import nvidia_labels
from gpuproof.fleet.devices import PRODUCT_LABEL, UNLABELLED, Fleet
from gpuproof.fleet.inventory import describe, expected_by_node, offered_by_node, untested_nodes
from gpuproof.fleet.untested import list_untested
from gpuproof.kube.kinds import labels_of
from gpuproof.nodes.mig import Fault, why_nothing_is_offered
from gpuproof.site import Site

OUT_OF_SERVICE = ("node-lost", "node-cordoned")
Offered = tuple[str, dict[str, int]]  # a product, and the count of each resource


@step
def assert_inventory_matches(fleet: Fleet, site: Site) -> None:
    offered, listed = offered_by_node(fleet), {name for group in site.inventory for name in group.nodes}
    excluded = set(filter(site.leaves_out, {*fleet.nodes, *listed}))
    expected, has_expectations = expected_by_node(site), site.inventory or site.autoscaled
    for name, pool in fleet.autoscaled_nodes.items():
        expected[name] = offered[name][0] if name in offered else "any model", pool.resources
    nodes: dict[Fault, list[str]] = defaultdict(list)
    for name in sorted((offered.keys() | expected.keys()) - excluded):
        if has_expectations and (fault := _fault(fleet, name, offered.get(name), expected.get(name))):
            nodes[fault].append(name)
    # AMD's GPUs are not counted, but a listed node must still have some.
    if gone := sorted(listed - expected.keys() - offered.keys() - fleet.untested.keys() - excluded):
        nodes[Fault("missing-gpu", "expected AMD GPUs, found none")] = gone
    if bare := sorted(set(site.only_nodes) - listed - expected.keys() - offered.keys() - fleet.untested.keys()):
        nodes[Fault("missing-gpu", "a node offers no GPU, and the inventory does not list it")] = bare
    fail_unless_waived(Problem(*fault, nodes=names) for fault, names in nodes.items())
    if untested := {name: fleet.untested[name] for name in untested_nodes(fleet) if name not in excluded}:
        raise NotVerified(
            f"not tested, since gpuproof cannot test such GPUs: {'; '.join(list_untested(untested))}. "
            "For a verdict on the other nodes, add these to limits.exclude_nodes"
        )
    if not has_expectations:
        raise NotVerified("the site file has no 'inventory' to compare with; gpuproof init writes one")


def _fault(fleet: Fleet, name: str, offered: Offered | None, expected: Offered | None) -> Fault | None:
    labels, pools = labels_of(fleet.nodes.get(name, {"metadata": {}})), [p for p in fleet.pools if p.node == name]
    found = describe(*offered) if offered else "no GPU" if name in fleet.nodes else "no such node"
    if offered and not pools and (stated := why_nothing_is_offered(nvidia_labels(labels))):
        return stated
    if not expected:
        if not pools:
            return Fault("missing-gpu", f"the labels show a GPU, but the node offers {found}")
        return Fault("unlisted-node", f"the inventory does not list a node with {found}")
    if offered and expected[0].lower() == UNLABELLED and not labels.get(PRODUCT_LABEL):
        expected = offered[0], expected[1]  # whatever a cloud calls it
    if not offered or _in_any_case(*offered) != _in_any_case(*expected):
        return Fault("missing-gpu", f"expected {describe(*expected)}, found {found}")
    if obstacle := next((p.obstacle for p in pools if p.obstacle and p.obstacle.cause in OUT_OF_SERVICE), None):
        return Fault(
            obstacle.cause, f"a listed node is {obstacle.words}", "mend it, or add it to 'limits.exclude_nodes'"
        )
    return None


def _in_any_case(product: str, resources: dict[str, int]) -> Offered:
    return product.lower(), {name.lower(): count for name, count in resources.items()}
