"""Adds to findings what only a further look at the cluster can tell."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import discover, obstacle_on
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import CSI_NODE, NODE, Object, name_of
from gpuproof.kube.run import Run
from gpuproof.pods.evidence import read_log
from gpuproof.pods.members import Finding, Member
from gpuproof.site.values import parse_quantity

QUOTED_LINES = 5
# Where the scheduler's message leaves open which of its reasons concerns the nodes that the pod was meant for.
MAY_BE_CLOSED_OUT = ("too-few-slices", "untolerated-taint", "node-cordoned", "node-lost", "unschedulable")


def with_cluster_facts(findings: dict[Member, Finding], run: Run, fleet: Fleet, size: int) -> dict[Member, Finding]:
    """Asks once for each distinct finding, however many members share it."""
    improved: dict[tuple[str, str, str | None], Finding | None] = {}
    for member, finding in findings.items():
        if (key := (finding.cause, finding.summary, member.placement.node)) not in improved:
            improved[key] = None
            with suppress(KubeError):
                improved[key] = _improve(finding, member, run, fleet, size)
    return {
        member: improved[found.cause, found.summary, member.placement.node] or found
        for member, found in findings.items()
    }


def _improve(finding: Finding, member: Member, run: Run, before: Fleet, size: int) -> Finding | None:
    def taken(fleet: Fleet) -> int:
        return sum(pool.used_by_others for pool in fleet.pools if pool.kind in member.placement.kinds)

    if finding.container and finding.cause in ("crash-loop", "exited", "slow-start"):
        lines = read_log(run.client, member, finding.container).strip().splitlines()[-QUOTED_LINES:]
        return replace(finding, words="\n".join(lines) or finding.words)
    # There was room before the launch, unless we could not look, so others may have come first since.
    if finding.cause == "too-few-slices" and (
        not before.nodes or taken(discover(run.client, run.site, run.id)) > taken(before)
    ):
        return Finding("gpus-busy", "find no free device; other people's pods may hold them", finding.words)
    nodes = before.nodes_for(member.placement)
    if finding.cause in MAY_BE_CLOSED_OUT and nodes and member.pod and not member.node:
        return _closed_since(finding, member.pod, run, {name: before.nodes[name] for name in nodes})
    if finding.cause == "node-full" and nodes & before.has_tenants and member.pod:
        room = sum(_room_when_empty(before.nodes[node], member.pod) for node in nodes)
        if room >= (1 if member.placement.node else size):
            return Finding("nodes-busy", "fit on no node beside other people's pods", finding.words)
    if finding.cause == "attach-limit":
        drivers = [
            driver
            for node in run.client.items(CSI_NODE)
            if name_of(node) in nodes
            for driver in node["spec"]["drivers"] or []
        ]
        if limits := [driver["allocatable"]["count"] for driver in drivers if driver.get("allocatable")]:
            return replace(finding, summary=f"are past a node's limit of {min(limits)} attached volumes")
    return None


def _closed_since(finding: Finding, pod: Object, run: Run, meant: dict[str, Object]) -> Finding | None:
    """Those of the pod's nodes that were open before the launch, and are cordoned, tainted or lost now."""
    scheduling = {"tolerations": pod["spec"].get("tolerations", [])}
    were_open = {name for name, node in meant.items() if not obstacle_on(node, run.site, scheduling)}
    closed = {
        name_of(node): obstacle
        for node in run.client.items(NODE)
        if name_of(node) in were_open and (obstacle := obstacle_on(node, run.site, scheduling))
    }
    is_whole_story = finding.cause != "unschedulable" or closed.keys() == were_open
    if not is_whole_story or len({obstacle.cause for obstacle in closed.values()}) != 1:
        return None
    first = closed[min(closed)]
    # A node under pressure, or one that has just come back, has a taint that nobody should tolerate.
    is_kubernetes_own = "tainted node.kubernetes.io/" in first.words
    cause = first.cause if not is_kubernetes_own else "node-pressure" if "-pressure" in first.words else "node-lost"
    summary = f"cannot be scheduled on nodes that were open before the launch; {min(closed)} is {first.words}"
    return Finding(cause, summary, finding.words, nodes=tuple(closed))


def _room_when_empty(node: Object, pod: Object) -> int:
    allocatable, needs = node["status"]["allocatable"], defaultdict[str, Decimal](Decimal, pods=Decimal(1))
    for container in pod["spec"]["containers"]:
        for resource, amount in container["resources"].get("requests", {}).items():
            needs[resource] += parse_quantity(amount)
    return min(int(parse_quantity(allocatable.get(name, "0")) // need) for name, need in needs.items() if need)
