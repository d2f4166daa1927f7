"""Decides to which nodes a run is confined, by --node and --rerun."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches

from gpuproof.core.outcome import InputError, some
from gpuproof.fleet.discovery import discover
from gpuproof.fleet.inventory import expected_by_node, offered_by_node
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import NODE, name_of
from gpuproof.kube.run import Run
from gpuproof.plugin.rerun import Repeat
from gpuproof.site import Site


@dataclass
class Confinement:
    """The nodes that a run may use. With none, it may use all."""

    nodes: list[str] = field(default_factory=list)
    cordoned: list[str] = field(default_factory=list)  # only a node that someone has named with --node
    is_narrowed: bool = False  # by --rerun, to fewer nodes than were asked for
    failed_on: dict[str, list[str]] = field(default_factory=dict)  # by selector, nodes that --rerun must reach
    notes: list[str] = field(default_factory=list)


def confine(run: Run, named: list[str], repeat: Repeat | None) -> Confinement:
    chosen = Confinement(named)
    if repeat and not repeat.has_own_nodes:
        chosen = _narrowed(run, named or repeat.earlier.scope.nodes, repeat)
    if chosen.nodes:
        nodes = {name_of(node): node for node in run.client.items(NODE)}
        _refuse_bad_names(chosen.nodes, nodes, run.site)
        cordoned = {name for name, node in nodes.items() if node["spec"].get("unschedulable")}
        chosen.cordoned = [name for name in chosen.nodes if name in named and name in cordoned]
        for name in (name for name in chosen.nodes if name in cordoned):
            tested = "It is tested all the same, and stays cordoned."
            chosen.notes.append(f"{name} is cordoned. {tested if name in named else f'To test it, add --node {name}.'}")
    if repeat:
        chosen.failed_on = _still_in_scope(run, chosen.nodes, repeat.failed_on)
    return chosen


def _still_in_scope(run: Run, only: list[str], failed_on: dict[str, list[str]]) -> dict[str, list[str]]:
    """No one waits for a node that has left the cluster, is excluded, or was not named."""
    nodes = {node for each in failed_on.values() for node in each if not run.site.confined_to(only).leaves_out(node)}
    with suppress(Forbidden):
        nodes &= set(map(name_of, run.client.items(NODE)))
    return {selector: [node for node in each if node in nodes] for selector, each in failed_on.items()}


def _narrowed(run: Run, before: list[str], repeat: Repeat) -> Confinement:
    concerned, why_not = repeat.nodes_concerned(run.site)
    if concerned:
        why_not = "we have no permission to list them"
        with suppress(Forbidden):
            with_gpus = offered_by_node(discover(run.client, run.site)).keys() | expected_by_node(run.site).keys()
            usable = set(before or with_gpus) & with_gpus - set(run.site.limits.exclude_nodes)
            if not (others := [node for node in concerned if node not in usable]):
                return Confinement(concerned, is_narrowed=True)
            why_not = f"{some(others)} cannot be tested alone now"
    return Confinement(before, notes=[f"The checks are repeated on all of the earlier run's nodes, since {why_not}."])


def _refuse_bad_names(names: list[str], visible: Collection[str], site: Site) -> None:
    """A listed node that has left the cluster is no mistake of the user's: the inventory's check reports it."""
    known = {*visible, *(name for group in site.inventory for name in group.nodes)}
    for name in names:
        if name in site.limits.exclude_nodes:
            raise InputError(f"--node {name}: limits.exclude_nodes rules it out; take it off that list to test it")
        if name not in known:
            close = sorted(each for each in known if each.startswith(f"{name}.")) or get_close_matches(name, known, 1)
            nearest = f"; the nearest is {close[0]}" if close else ""
            raise InputError(f"--node {name}: neither the cluster nor the inventory has such a node{nearest}")
