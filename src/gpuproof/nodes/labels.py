"""What the GPU nodes say of themselves: their labels, drivers and MIG layouts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_unless_waived, some
from gpuproof.core.records.measuring import NodeFacts
from gpuproof.core.steps import step
from gpuproof.fleet.cards import Labels, against_the_cloud, counts_cards, more_than_the_cards_hold, nvidia_labels
from gpuproof.fleet.clouds import cloud_gpus
from gpuproof.fleet.devices import Fleet, Pool
from gpuproof.fleet.inventory import describe, offered_by_node
from gpuproof.kube.kinds import labels_of
from gpuproof.nodes.mig import Fault, layout_faults, why_nothing_is_offered
from gpuproof.site import Site

PREFIX = "nvidia.com/"
NEEDED = ("gpu.product", "gpu.count")
NODE_SOFTWARE = ("osImage", "kubeletVersion", "containerRuntimeVersion")
SLICE_COUNT = re.compile(r"(mig-.+)\.count")


@step
def assert_labels_are_sound(fleet: Fleet, site: Site) -> None:
    nodes = _labels_by_node(fleet, site).values()
    everywhere = _labels_by_node(fleet, site.confined_to([])).values()  # a new node must be like the others
    has_discovery = site.gpus.operator or any(NEEDED[0] in labels for labels in everywhere)

    def faults(labels: Labels, pools: list[Pool]) -> Iterator[str]:
        if (state := labels.get("gpu-driver-upgrade-state", "")) == "upgrade-failed":
            yield f"the driver's upgrade state is {state}"
        if any(pool.kind.is_dra for pool in pools):
            return  # GPU Feature Discovery need not run there
        if has_discovery and _should_have_labels(labels) and any(key not in labels for key in NEEDED):
            # gpu.memory alone is not missed: a GPU that uses the host's memory has none.
            lacking = [PREFIX + key for key in (*NEEDED, "gpu.memory") if key not in labels]
            yield f"the labels {', '.join(lacking)} are missing"
        else:
            yield from _miscounts(labels, pools)

    if not has_discovery and not any(cloud.cards or cloud.replicas for cloud in map(cloud_gpus, nodes)):
        raise NotApplicable("no node has GPU Feature Discovery's labels, and gpus.operator does not ask for them")
    _fail_by_node(fleet, site, lambda *node: (Fault("gpu-labels", summary) for summary in faults(*node)))


@step
def assert_mig_layouts_hold(fleet: Fleet, site: Site) -> None:
    if not any(
        "mig.config" in labels or "-MIG-" in labels.get("gpu.product", "") or counts_cards(labels, _pools(fleet, node))
        for node, labels in _labels_by_node(fleet, site).items()
    ):
        raise NotApplicable("no node names a MIG layout or uses the mixed strategy")
    _fail_by_node(fleet, site, layout_faults)


def doubtful_counts(fleet: Fleet, site: Site) -> Iterator[tuple[str, str]]:
    """Each node whose resources its own labels or cards contradict, with what is wrong."""
    for node, labels in _labels_by_node(fleet, site).items():
        if not (pools := _pools(fleet, node)):
            if fault := why_nothing_is_offered(labels):
                yield node, "; ".join(filter(None, [fault.summary, fault.advice]))
        elif not any(pool.kind.is_dra for pool in pools):
            found = (*_miscounts(labels, pools), more_than_the_cards_hold(labels, pools))
            yield from ((node, summary) for summary in found if summary)


def remarks_on_nodes(fleet: Fleet) -> list[str]:
    """What is unusual about the GPU nodes, and no fault."""
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for pool in fleet.intended:
        labels = nvidia_labels(labels_of(fleet.nodes[pool.node]))
        if pool.remark:
            nodes[pool.remark][pool.node] = None
        if "gpu.product" in labels and "gpu.memory" not in labels:
            nodes["the size of the GPU's memory is unknown, since no label gives it"][pool.node] = None
    return [f"{some(names)}: {remark}" for remark, names in nodes.items()]


def drivers_by_node(fleet: Fleet, site: Site) -> dict[str, str | None]:
    def version(node: str, labels: Labels) -> str | None:
        older = [labels.get(f"cuda.driver.{part}", "") for part in ("major", "minor", "rev")]
        return labels.get("cuda.driver-version.full") or ".".join(filter(None, older)) or fleet.dra_drivers.get(node)

    return {node: version(node, labels) for node, labels in _labels_by_node(fleet, site).items()}


def describe_nodes(fleet: Fleet, site: Site) -> dict[str, NodeFacts]:
    """For the report, and for comparing runs."""
    offered = {node: each for node, each in offered_by_node(fleet).items() if not site.leaves_out(node)}
    drivers = drivers_by_node(fleet, site) if offered else {}
    stated = {name: node.get("status", {}).get("nodeInfo", {}) for name, node in fleet.nodes.items()}
    return {
        node: NodeFacts(describe(*each), drivers[node], *map(stated.get(node, {}).get, NODE_SOFTWARE))
        for node, each in offered.items()
    }


def usual_driver(drivers: dict[str, str | None]) -> str | None:
    """In a tie the newer wins: nodes fall behind, they do not run ahead."""
    votes = Counter(_numbers(version) for version in drivers.values() if version)
    known = [version for version in drivers.values() if version]
    return max(known, key=lambda version: (votes[_numbers(version)], _numbers(version)), default=None)


def is_allowed(version: str, allowed: list[str]) -> bool:
    return any(_numbers(version)[: len(_numbers(each))] == _numbers(each) for each in allowed)


@step
def assert_drivers_agree(fleet: Fleet, site: Site, ask: Callable[[list[str]], dict[str, str]] | None = None) -> None:
    """`ask` gets the versions that no label gives from the nodes' devices."""
    drivers, everywhere = drivers_by_node(fleet, site), drivers_by_node(fleet, site.confined_to([]))
    if not (site.gpus.drivers or site.gpus.operator or any(everywhere.values())):
        raise NotApplicable("no node publishes its driver's version, and the site file expects none")
    if ask and (silent := [node for node, version in drivers.items() if not version]):
        drivers |= ask(silent)
    refuse_stray_drivers(everywhere | drivers, site)
    if unknown := [node for node, version in drivers.items() if not version]:
        raise NotVerified(f"{some(unknown)} do not publish their driver's version")
    others = [everywhere[node] for node in everywhere.keys() - drivers.keys()]
    if others and not any(others) and not site.gpus.drivers:
        raise NotVerified("no other node publishes a driver's version to compare with; set gpus.drivers")


def refuse_stray_drivers(drivers: dict[str, str | None], site: Site) -> None:
    allowed = site.gpus.drivers or [usual_driver(drivers) or ""]
    source = "the site file expects" if site.gpus.drivers else "most nodes run"
    strays = defaultdict(list)
    for node, version in drivers.items():
        if version and not is_allowed(version, allowed) and not site.leaves_out(node):
            strays[version].append(node)
    fail_unless_waived(
        Problem(
            "driver-skew",
            f"the driver is {version}, where {source} {' or '.join(allowed)}",
            nodes=nodes,
        )
        for version, nodes in strays.items()
    )


def _labels_by_node(fleet: Fleet, site: Site) -> dict[str, Labels]:
    nodes = [node for node in offered_by_node(fleet) if not site.leaves_out(node)]
    if not nodes:
        raise NotVerified("no node has a GPU" + " that gpuproof can test" * bool(fleet.untested))
    return {node: nvidia_labels(labels_of(fleet.nodes[node])) for node in nodes}


def _should_have_labels(labels: Labels) -> bool:
    """The operator says where it runs GPU Feature Discovery. A cloud's own device plugin comes without it."""
    if deployed := labels.get("gpu.deploy.gpu-feature-discovery"):
        return deployed != "false"
    return not cloud_gpus(labels).is_described


def _pools(fleet: Fleet, node: str) -> list[Pool]:
    return [pool for pool in fleet.pools if pool.node == node]


def _miscounts(labels: Labels, pools: list[Pool]) -> Iterator[str]:
    """Under the mixed strategy each profile has a count of its own, and gpu.count is not what the node offers."""
    cloud = cloud_gpus(labels)
    if labels.get("mig.strategy") == "mixed":
        names = [found[1] for key in sorted(labels) if (found := SLICE_COUNT.fullmatch(key))]
        counted = {
            name: (PREFIX + name, [p for p in pools if p.kind.resource.removesuffix(".shared") == PREFIX + name])
            for name in names
        }
    elif cloud.profile and "-MIG-" not in labels.get("gpu.product", ""):  # the cloud cut them, and gpu.count is cards
        counted = {}
    else:
        counted = {"gpu": ("devices", pools)}
    for name, (noun, alike) in counted.items():
        count, stated = labels.get(f"{name}.count", ""), labels.get(f"{name}.replicas", "")
        if count.isdecimal():
            replicas = max(int(stated) if stated.isdecimal() else 1, 0, *(pool.replicas for pool in alike))
            if (labelled := int(count) * replicas) != (offered := sum(pool.capacity for pool in alike)):
                yield f"the labels count {labelled} {noun}, but {offered} are offered"
    if mismatch := against_the_cloud(cloud, pools):
        yield mismatch


def _fail_by_node(fleet: Fleet, site: Site, faults: Callable[[Labels, list[Pool]], Iterator[Fault]]) -> None:
    nodes = defaultdict(list)
    for node, labels in _labels_by_node(fleet, site).items():
        for fault in faults(labels, _pools(fleet, node)):
            nodes[fault].append(node)
    fail_unless_waived(Problem(*fault, nodes=names) for fault, names in nodes.items())


def _numbers(version: str) -> tuple[int, ...]:
    """DRA drops the zero from 535.104.05."""
    return tuple(int(part) for part in version.split(".") if part.isdigit())
