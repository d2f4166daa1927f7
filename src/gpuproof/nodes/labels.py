"""What the GPU nodes say of themselves: their labels, drivers and MIG layouts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_on, some
from gpuproof.core.records import NodeFacts
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Fleet, Pool
from gpuproof.fleet.inventory import describe, offered_by_node
from gpuproof.kube.kinds import labels_of
from gpuproof.nodes.cards import Labels, counts_cards, more_than_the_cards_hold
from gpuproof.site import Site

PREFIX = "nvidia.com/"
NEEDED = ("gpu.product", "gpu.count", "gpu.memory")
NODE_SOFTWARE = ("osImage", "kubeletVersion", "containerRuntimeVersion")
UNPARTITIONED = ("all-disabled", "all-enabled")
SLICE_COUNT = re.compile(r"(mig-.+)\.count")


@step
def assert_labels_are_sound(fleet: Fleet, site: Site) -> None:
    def faults(labels: Labels, pools: list[Pool]) -> Iterator[str]:
        if (state := labels.get("gpu-driver-upgrade-state", "")) == "upgrade-failed":
            yield f"the driver's upgrade state is {state}"
        if any(pool.kind.is_dra for pool in pools):
            return  # GPU Feature Discovery need not run there
        if lacking := [PREFIX + key for key in NEEDED if key not in labels]:
            yield f"the labels {', '.join(lacking)} are missing"
        else:
            yield from _miscounts(labels, pools)

    if not site.gpus.operator and not any(NEEDED[0] in labels for labels in _labels_by_node(fleet, site).values()):
        raise NotApplicable("no node has GPU Feature Discovery's labels, and gpus.operator does not ask for them")
    _fail_by_node(fleet, site, faults, "gpu-labels")


@step
def assert_mig_layouts_hold(fleet: Fleet, site: Site) -> None:
    def faults(labels: Labels, pools: list[Pool]) -> Iterator[str]:
        layout, profiles = labels.get("mig.config", ""), sorted({p.kind.profile for p in pools if p.kind.is_slice})
        named, offered = layout.removeprefix("all-"), ", ".join(profiles) or "no slices"
        if (state := labels.get("mig.config.state", "success")) != "success":
            yield f"the MIG layout {layout} is in the state {state}"
        elif layout in UNPARTITIONED:
            yield from [f"the MIG layout is {layout}, but the node offers {offered}"] if profiles else []
        elif layout.startswith("all-") and (not profiles or (named[:1].isdigit() and profiles != [named])):
            yield f"the MIG layout {layout} is said to have succeeded, but the node offers {offered}"
        elif labels.get("gpu.product", "").endswith("-MIG-INVALID"):
            yield f"the MIG layout {layout or 'of the node'} does not fit the strategy 'single'"
        if excess := more_than_the_cards_hold(labels, pools):
            yield excess

    if not any(
        "mig.config" in labels or "-MIG-" in labels.get("gpu.product", "") or counts_cards(labels, _pools(fleet, node))
        for node, labels in _labels_by_node(fleet, site).items()
    ):
        raise NotApplicable("no node names a MIG layout or uses the mixed strategy")
    _fail_by_node(fleet, site, faults, "mig-layout")


def doubtful_counts(fleet: Fleet, site: Site) -> Iterator[tuple[str, str]]:
    """Each node whose resources its own labels or cards contradict, with what is wrong."""
    for node, labels in _labels_by_node(fleet, site).items():
        if (pools := _pools(fleet, node)) and not any(pool.kind.is_dra for pool in pools):
            found = (*_miscounts(labels, pools), more_than_the_cards_hold(labels, pools))
            yield from ((node, summary) for summary in found if summary)


def drivers_by_node(fleet: Fleet, site: Site) -> dict[str, str | None]:
    def version(node: str, labels: Labels) -> str | None:
        older = [labels.get(f"cuda.driver.{part}", "") for part in ("major", "minor", "rev")]
        return labels.get("cuda.driver-version.full") or ".".join(filter(None, older)) or fleet.dra_drivers.get(node)

    return {node: version(node, labels) for node, labels in _labels_by_node(fleet, site).items()}


def describe_nodes(fleet: Fleet, site: Site) -> dict[str, NodeFacts]:
    """For the report, and for comparing runs."""
    offered = {node: each for node, each in offered_by_node(fleet).items() if node not in site.limits.exclude_nodes}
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
def assert_drivers_agree(fleet: Fleet, site: Site) -> None:
    drivers = drivers_by_node(fleet, site)
    if not (site.gpus.drivers or site.gpus.operator or any(drivers.values())):
        raise NotApplicable("no node publishes its driver's version, and the site file expects none")
    allowed = site.gpus.drivers or [usual_driver(drivers) or ""]
    source = "the site file expects" if site.gpus.drivers else "most nodes run"
    strays = defaultdict(list)
    for node, version in drivers.items():
        if version and not is_allowed(version, allowed):
            strays[version].append(node)
    fail_on(
        Problem(
            "driver-skew",
            f"the driver is {version}, where {source} {' or '.join(allowed)}",
            nodes=nodes,
        )
        for version, nodes in strays.items()
    )
    if unknown := [node for node, version in drivers.items() if not version]:
        raise NotVerified(f"{some(unknown)} do not publish their driver's version")


def _labels_by_node(fleet: Fleet, site: Site) -> dict[str, Labels]:
    nodes = [node for node in offered_by_node(fleet) if node not in site.limits.exclude_nodes]
    if not nodes:
        raise NotVerified("no node has a GPU")
    return {
        node: {key.removeprefix(PREFIX): text for key, text in labels_of(fleet.nodes[node]).items()} for node in nodes
    }


def _pools(fleet: Fleet, node: str) -> list[Pool]:
    return [pool for pool in fleet.pools if pool.node == node]


def _miscounts(labels: Labels, pools: list[Pool]) -> Iterator[str]:
    """Under the mixed strategy each profile has a count of its own, and gpu.count is not what the node offers."""
    if labels.get("mig.strategy") != "mixed":
        counted = {"gpu": ("devices", pools)}
    else:
        names = [found[1] for key in sorted(labels) if (found := SLICE_COUNT.fullmatch(key))]
        counted = {
            name: (PREFIX + name, [p for p in pools if p.kind.resource.removesuffix(".shared") == PREFIX + name])
            for name in names
        }
    for name, (noun, alike) in counted.items():
        count, replicas = labels.get(f"{name}.count", ""), labels.get(f"{name}.replicas", "1")
        if count.isdecimal():
            labelled = int(count) * (int(replicas) if replicas.isdecimal() else 1)
            if labelled != (offered := sum(pool.capacity for pool in alike)):
                yield f"the labels count {labelled} {noun}, but {offered} are offered"


def _fail_by_node(fleet: Fleet, site: Site, faults: Callable[[Labels, list[Pool]], Iterator[str]], cause: str) -> None:
    nodes = defaultdict(list)
    for node, labels in _labels_by_node(fleet, site).items():
        for summary in faults(labels, _pools(fleet, node)):
            nodes[summary].append(node)
    fail_on(Problem(cause, summary, nodes=names) for summary, names in nodes.items())


def _numbers(version: str) -> tuple[int, ...]:
    """DRA drops the zero from 535.104.05."""
    return tuple(int(part) for part in version.split(".") if part.isdigit())
