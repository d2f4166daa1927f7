"""Reads the fleet from nodes, resource slices and the pods that hold devices."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpuproof.fleet.autoscaling import sort_autoscaled_nodes
from gpuproof.fleet.cards import nvidia_labels, unexplained_replicas
from gpuproof.fleet.clouds import GKE, INSTANCE_TYPE, cloud_gpus
from gpuproof.fleet.devices import (
    DRA_DRIVER,
    GPU_RESOURCE,
    PRODUCT_LABEL,
    UNKNOWN_SHARING,
    UNLABELLED,
    WHOLE,
    DeviceKind,
    Fleet,
    Obstacle,
    Pool,
    as_label,
)
from gpuproof.fleet.occupants import Occupant, list_occupants, watched_occupants
from gpuproof.fleet.queued import mark_pools_outside_the_queue
from gpuproof.fleet.tenants import mark_wanted_pools
from gpuproof.fleet.untested import untested_gpus
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NODE, RESOURCE_CLAIM, RESOURCE_SLICE, Object, condition_of, labels_of, name_of
from gpuproof.kube.run import Run, name_prefix
from gpuproof.kube.selectors import may_run_on, untolerated_taint
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

PRODUCT = re.compile(r"(?P<model>.*?)(-MIG-(?P<profile>.+?))?(?P<shared>-SHARED)?")
NEEDS_HOST_IPC = Obstacle(
    "not-testable", "shared by GKE's MPS, which needs hostIPC, and gpuproof's pods never ask for that", True
)


def site_scheduling(site: Site) -> Object:
    return {"tolerations": [toleration.model_dump(exclude_none=True) for toleration in site.tolerations]}


def discover(
    client: Client, site: Site, run_id: str = "", scheduling: Object | None = None, *, run: Run | None = None
) -> Fleet:
    """`scheduling` is the tolerations and node selector that the pods will have. A `run` has a view of the pods."""
    nodes = {name_of(node): node for node in client.items(NODE)}
    pools = [pool for node in nodes.values() for pool in _device_plugin_pools(node, site)]
    by_resource = {(pool.node, pool.kind.resource): pool for pool in pools}
    fleet = Fleet(nodes, untested=untested_gpus(nodes.values()))
    occupants = watched_occupants(run) if run else list_occupants(client)
    if not site.priority_class or (scheduling or {}).get("preemptionPolicy") == "PreemptLowerPriority":
        occupants = [each for each in occupants if not each.is_placeholder]  # our pods would take their room
    _note_tenants(fleet, occupants)
    for each in (each for each in occupants if each.gpus):
        for resource, count in each.gpus.items():
            if pool := by_resource.get((each.node or "", resource)):
                _count_use(pool, count, ours=each.run_id == run_id)
    pods = [each.pod for each in occupants]
    slices = [item["spec"] for item in client.items(RESOURCE_SLICE) if item["spec"]["driver"] == DRA_DRIVER]
    claims = client.items(RESOURCE_CLAIM) if slices else []
    pools += [pool for pool in _dra_pools(slices, claims, run_id) if pool.node in nodes]
    fleet.dra_drivers = {
        spec.get("nodeName", ""): version
        for spec in sorted(slices, key=lambda spec: spec["pool"]["generation"])
        for device in spec.get("devices") or []
        if (version := device.get("attributes", {}).get("driverVersion", {}).get("version"))
    }
    for pool in pools:
        pool.obstacle = obstacle_on(nodes[pool.node], site, scheduling or site_scheduling(site)) or pool.obstacle
    fleet.pools = sorted(pools, key=lambda pool: (pool.node, pool.kind))
    sort_autoscaled_nodes(fleet, site, pods)
    mark_pools_outside_the_queue(client, site, fleet)
    mark_wanted_pools(fleet, pods, claims, run_id)
    return fleet


def _note_tenants(fleet: Fleet, occupants: list[Occupant]) -> None:
    tenants = (each for each in occupants if not (each.run_id or each.is_placeholder))
    for node, priority, is_daemon in {(each.node, each.priority, each.is_daemon) for each in tenants if each.node}:
        fleet.lowest_priority[node] = min(priority, fleet.lowest_priority.get(node, priority))
        if not is_daemon:
            fleet.has_tenants.add(node)


def _count_use(pool: Pool, count: int, *, ours: bool) -> None:
    if ours:
        pool.used_by_us += count
    else:
        pool.used_by_others += count


def model_on(labels: dict[str, str]) -> str:
    """By NVIDIA's label, or else the cloud's. Without either, nodes of one instance type count as alike."""
    parts = PRODUCT.fullmatch(labels.get(PRODUCT_LABEL, ""))
    by_instance = "-".join(filter(None, [UNLABELLED, labels.get(INSTANCE_TYPE)]))
    return (parts and parts["model"]) or cloud_gpus(labels).model or by_instance


def _device_plugin_pools(node: Object, site: Site) -> list[Pool]:
    labels, pools = labels_of(node), list(_pools_as_labelled(node))
    cloud = cloud_gpus(labels)
    for pool in pools:
        cards, replicas = unexplained_replicas(nvidia_labels(labels), cloud, pool, pools)
        if replicas:
            pool.replicas = replicas
            pool.kind = replace(pool.kind, sharing=UNKNOWN_SHARING) if pool.kind.is_exclusive else pool.kind
            pool.remark = (
                f"{pool.capacity} {pool.kind.resource} are offered on {cards} whole card{'s' * (cards > 1)}, and no "
                f"label says why; each card is taken as shared {replicas} ways, by sharing of an unknown kind"
            )
        says_so = pool.kind.product or f"{GKE}accelerator" in labels or cloud.cards == pool.capacity
        pool.sharing_is_known = bool(says_so or site.gpus.unlabelled_are_exclusive)
        pool.obstacle = NEEDS_HOST_IPC if cloud.sharing == "mps" else None
    return pools


def _pools_as_labelled(node: Object) -> Iterator[Pool]:
    labels, status = labels_of(node), node.get("status", {})
    product, cloud = labels.get(PRODUCT_LABEL, ""), cloud_gpus(labels)
    parts = PRODUCT.fullmatch(product)
    assert parts is not None
    for resource, amount in status.get("capacity", {}).items():
        name = GPU_RESOURCE.fullmatch(resource)
        if not name or not (capacity := int(parse_quantity(amount))):  # old names linger at 0
            continue
        prefix = resource.removesuffix(".shared")
        stated = labels.get(f"{prefix}.replicas", "")
        replicas = max(int(stated) if stated.isdecimal() else 0, cloud.replicas, 1)
        if cloud.sharing or cloud.replicas > 1:
            sharing = cloud.sharing if cloud.sharing in ("time-slicing", "mps") else UNKNOWN_SHARING
        elif name["renamed"] or (parts["shared"] and not name["profile"]) or replicas > 1:
            sharing = "mps" if labels.get(f"{prefix}.sharing-strategy") == "mps" else "time-slicing"
        else:
            sharing = "none"
        profile = name["profile"] or parts["profile"] or cloud.profile or WHOLE
        kind = DeviceKind(resource, model_on(labels), profile, sharing, product)
        allocatable = int(parse_quantity(status.get("allocatable", {}).get(resource, "0")))
        yield Pool(name_of(node), kind, capacity, allocatable, replicas=replicas)


def _dra_pools(slices: list[Object], claims: list[Object], run_id: str) -> list[Pool]:
    # Slices of a pool's older generations are stale.
    newest = {
        spec["pool"]["name"]: spec["pool"]["generation"]
        for spec in sorted(slices, key=lambda s: s["pool"]["generation"])
    }
    pools: dict[tuple[str, DeviceKind], Pool] = {}
    by_device: dict[tuple[str, str], Pool] = {}
    for spec in (spec for spec in slices if spec["pool"]["generation"] == newest[spec["pool"]["name"]]):
        for device in spec.get("devices") or []:
            text = {key: value.get("string", "") for key, value in device.get("attributes", {}).items()}
            if text.get("type") in ("gpu", "mig"):
                name, node = text.get("productName", ""), spec.get("nodeName", "")
                kind = DeviceKind(
                    f"{text['type']}.nvidia.com", as_label(name), text.get("profile", WHOLE), product=name
                )
                pool = by_device[spec["pool"]["name"], device["name"]] = pools.setdefault(
                    (node, kind), Pool(node, kind, 0, 0)
                )
                pool.capacity += 1
                pool.allocatable += 1
    for claim in claims:
        for result in claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", []):
            held = by_device.get((result["pool"], result["device"]))
            if held and result["driver"] == DRA_DRIVER and not result.get("adminAccess"):
                _count_use(held, 1, ours=name_of(claim).startswith(name_prefix(run_id) + "-"))
    return list(pools.values())


def obstacle_on(node: Object, site: Site, scheduling: Object) -> Obstacle | None:
    ready = condition_of(node, "Ready")
    if name_of(node) in site.limits.exclude_nodes:
        return Obstacle("node-excluded", "excluded by the site file")
    if site.leaves_out(name_of(node)):
        return Obstacle("node-excluded", "not one of the nodes that this run is confined to")
    if ready.get("status") != "True":
        return Obstacle("node-lost", f"not ready: {ready.get('message', 'no status')}")
    if node["spec"].get("unschedulable") and not site.passes_cordon_of(name_of(node)):
        return Obstacle("node-cordoned", "cordoned")
    if taint := untolerated_taint(node, scheduling["tolerations"]):
        return Obstacle("untolerated-taint", f"tainted {taint['key']}={taint.get('value', '')}:{taint['effect']}")
    if not may_run_on(scheduling, node):
        return Obstacle("node-excluded", "outside the profile's node selector")
    return None
