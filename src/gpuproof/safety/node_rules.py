"""Where a pod may go: never to an excluded node, past a pool's ceiling, or where it could preempt someone else's."""

import difflib
from collections.abc import Collection

from gpuproof.core.outcome import InputError, NotVerified, some
from gpuproof.fleet.autoscaling import room_in
from gpuproof.fleet.devices import Fleet, Placement, gpus_requested
from gpuproof.fleet.tenants import cpu_and_memory
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import POD, PRIORITY_CLASS, Object, name_of
from gpuproof.kube.selectors import may_run_on
from gpuproof.site import Site

USE_A_CLASS = "set priority_class to a class with preemptionPolicy: Never"


def refuse_unknown_exclusions(site: Site, nodes: Collection[str]) -> None:
    """A mistyped name would leave the node that was meant unprotected."""
    known = {*nodes, *(name for group in site.inventory for name in group.nodes)}
    for name in (name for name in site.limits.exclude_nodes if name not in known):
        nearest = "".join(f"; the nearest is {each}" for each in difflib.get_close_matches(name, known, 1))
        raise InputError(f"limits.exclude_nodes: {name} is neither in the inventory nor a visible node{nearest}")


def refuse_other_claims(placement: Placement, spec: Object) -> None:
    """A workload's `pod_spec` may change anything but the devices that were counted for it."""
    planned = {} if placement.is_dra or not placement.count else {placement.resource: placement.count}
    if gpus_requested(spec) != planned or len(spec.get("resourceClaims", [])) != placement.is_dra:
        raise NotVerified("pod_spec changes which GPUs the pod claims; use the workload's scope for that")


def possible_nodes(fleet: Fleet, site: Site, placement: Placement, spec: Object) -> set[str]:
    """By the spec as it will be sent, which must keep to the nodes planned for the placement."""
    nodes = (
        {spec["nodeName"]}
        if "nodeName" in spec
        else {name for name, node in fleet.nodes.items() if may_run_on(spec, node)}
    )
    if placement.count:
        nodes &= {pool.node for pool in fleet.pools if pool.kind.resource == placement.resource}
    if excluded := sorted(nodes & set(site.limits.exclude_nodes)):
        raise NotVerified(f"a pod could run on {some(excluded)}, which limits.exclude_nodes rules out")
    if site.only_nodes and placement.autoscaled:
        raise NotVerified("an autoscaled pool may not grow, since the run is confined to certain nodes")
    if others := sorted(filter(site.leaves_out, nodes)):
        raise NotVerified(f"a pod could run on {some(others)}, and the run is confined to {some(site.only_nodes)}")
    return nodes


def refuse_to_pass_the_ceiling(fleet: Fleet, placement: Placement, spec: Object, count: int) -> None:
    for pool in (pool for pool in fleet.autoscaled if pool.selector == placement.autoscaled):
        devices = [each for each in fleet.pools if each.kind in placement.kinds]
        # One pod cannot need more than one node, whose size we do not know before it exists.
        room = room_in(pool, devices, placement.count, cpu_and_memory(spec)) or min(pool.nodes_to_come, not pool.nodes)
        if count > room:
            raise NotVerified(f"{count} more pods would take {pool.settings} past its {pool.settings.max_nodes} nodes")


def refuse_to_preempt(client: Client, priority_class: str | None, fleet: Fleet, nodes: set[str]) -> None:
    """Only a PriorityClass can turn preemption off, so without one we stay away from pods that ours would outrank."""
    named = (
        each
        for each in client.items(PRIORITY_CLASS)
        if (name_of(each) == priority_class if priority_class else each.get("globalDefault"))
    )
    ours = next(named, {"value": 0})
    outranked = sorted(node for node in nodes if fleet.lowest_priority.get(node, ours["value"]) < ours["value"])
    if outranked and ours.get("preemptionPolicy") != "Never":
        raise NotVerified(f"our pods could preempt others on {some(outranked)}; {USE_A_CLASS}")


def refuse_to_preempt_unseen(client: Client, site: Site, spec: Object) -> None:
    """Without the ClusterRole, only a dry run shows a pod's preemption policy."""
    if site.limits.allow_preemption:
        return
    try:
        pod = POD.new({"name": "gp-dry-run", "namespace": site.namespace}, spec=spec)
        policy = client.create(POD, pod, dry_run=True)["spec"].get("preemptionPolicy")
    except ApiError as error:
        policy = f"unknown, since a dry run was refused: {error}"
    if policy != "Never":
        raise NotVerified(
            f"without the ClusterRole we cannot see whom our pod could preempt, and its policy is {policy}; "
            f"{USE_A_CLASS}, or set limits.allow_preemption"
        )
