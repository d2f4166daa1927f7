"""What changed from run to run: drivers, operators, images and what the nodes offer."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuproof.core.outcome import some
from gpuproof.core.records.launching import LaunchRecord
from gpuproof.core.records.measuring import FleetRecord, WorkloadRecord
from gpuproof.report.results import Results

NODE_FACTS = {
    "driver": "driver",
    "system": "operating system",
    "kubelet": "kubelet",
    "runtime": "container runtime",
    "offers": "GPUs offered",
}


class Fact(NamedTuple):
    """Something that has a version or a name."""

    what: str
    node: str = ""
    check: str = ""  # each check has images of its own


class Change(NamedTuple):
    """A fact that differs from when it was last seen."""

    what: str
    before: str
    after: str
    nodes: tuple[str, ...] = ()  # empty if it concerns the whole cluster

    def __str__(self) -> str:
        where = f" on {some(self.nodes, 4)}" if self.nodes else ""
        return f"{self.what}{where}: {self.before} -> {self.after}"


def facts_of(results: Results) -> dict[Fact, str]:
    versions = {"gpuproof": results.gpuproof, "Kubernetes": results.cluster.get("kubernetes"), **results.releases}
    facts = {Fact(what): version for what, version in versions.items()}
    for fleet in results.records(FleetRecord):
        for name, node in fleet.nodes.items():
            facts |= {Fact(what, name): getattr(node, field) for field, what in NODE_FACTS.items()}
    for check in results.checks:
        pods = [pod for record in check.records if isinstance(record, LaunchRecord) for pod in record.members]
        readings = [each for record in check.records if isinstance(record, WorkloadRecord) for each in record.readings]
        facts[Fact("image", check=check.id)] = _listed(pod.image for pod in pods)
        facts[Fact("torch", check=check.id)] = _listed(each.get("computed_on", {}).get("torch") for each in readings)
    return {fact: value for fact, value in facts.items() if value}


def changes_by_run(facts_by_run: Iterable[dict[Fact, str]]) -> list[list[Change]]:
    """A run that did not see a fact changes nothing, so a quick run between two whole ones hides no upgrade."""
    known: dict[Fact, str] = {}
    found = []
    for facts in facts_by_run:
        nodes = defaultdict(set)
        for fact, value in facts.items():
            if known.get(fact, value) != value:
                nodes[fact.what, known[fact], value].add(fact.node)
        known |= facts
        found.append([Change(*change, tuple(sorted(where - {""}))) for change, where in nodes.items()])
    return found


def concerning(nodes: Iterable[str], changes: Iterable[list[Change]]) -> list[Change]:
    """Those of the whole cluster and of these nodes. With no nodes, all of them."""
    wanted = set(filter(None, nodes))
    found = []
    for change in (change for of_a_run in changes for change in of_a_run):
        if not (wanted and change.nodes):
            found.append(change)
        elif shared := wanted.intersection(change.nodes):
            found.append(change._replace(nodes=tuple(sorted(shared))))
    return list(dict.fromkeys(found))


def _listed(names: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, names))))
