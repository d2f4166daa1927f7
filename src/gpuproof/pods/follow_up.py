"""Adds to findings what only a further look at the cluster can tell."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import discover
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import CSI_NODE, Object, name_of
from gpuproof.kube.run import Run
from gpuproof.pods.evidence import read_log
from gpuproof.pods.members import Finding, Member
from gpuproof.site.values import parse_quantity


def with_cluster_facts(findings: dict[Member, Finding], run: Run, fleet: Fleet, size: int) -> dict[Member, Finding]:
    """Asks once for each distinct finding, however many members share it."""
    improved: dict[tuple[str, str], Finding | None] = {}
    for member, finding in findings.items():
        if (key := (finding.cause, finding.summary)) not in improved:
            improved[key] = None
            with suppress(KubeError):
                improved[key] = _improve(finding, member, run, fleet, size)
    return {member: improved[found.cause, found.summary] or found for member, found in findings.items()}


def _improve(finding: Finding, member: Member, run: Run, before: Fleet, size: int) -> Finding | None:
    def taken(fleet: Fleet) -> int:
        return sum(pool.used_by_others for pool in fleet.pools if pool.kind in member.placement.kinds)

    if finding.cause in ("crash-loop", "exited"):
        return replace(
            finding, words="\n".join(read_log(run.client, member).strip().splitlines()[-5:]) or finding.words
        )
    # There was room before the launch, unless we could not look, so others may have come first since.
    if finding.cause == "too-few-slices" and (
        not before.nodes or taken(discover(run.client, run.site, run.id)) > taken(before)
    ):
        return Finding("gpus-busy", "find no free device; other people's pods may hold them", finding.words)
    nodes = before.nodes_for(member.placement)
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


def _room_when_empty(node: Object, pod: Object) -> int:
    allocatable, needs = node["status"]["allocatable"], defaultdict[str, Decimal](Decimal, pods=Decimal(1))
    for container in pod["spec"]["containers"]:
        for resource, amount in container["resources"].get("requests", {}).items():
            needs[resource] += parse_quantity(amount)
    return min(int(parse_quantity(allocatable.get(name, "0")) // need) for name, need in needs.items() if need)
