"""Faults of the network between nodes and of storage, and Xid errors."""

import asyncio
import os

from gpuproof.sandbox import site_file
from gpuproof.sandbox.api import collection, manifest
from gpuproof.sandbox.nodes.volumes import STORAGE_CLASS
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.hardware import H100, install_cards
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import NAMESPACE, World


def slow_link(world: World) -> None:
    """has one node of five whose network is slow"""
    _training_nodes(world, 5)
    world.node("h100-3").link.rdma_speed = world.node("h100-3").link.tcp_speed = 1.2


def rdma_falls_back(world: World) -> None:
    """has a node where NCCL uses sockets, though the site expects RDMA"""
    _training_nodes(world, 3)
    world.node("h100-2").link.has_rdma = False
    world.site["perf.network.transport"] = "rdma"


def pods_isolated(world: World) -> None:
    """lets no pod reach another, as a NetworkPolicy may, though the site expects jobs to span nodes"""
    _training_nodes(world, 2)
    for node in world.nodes:
        node.link.admits_pods = False
    world.site["perf.network.expected"] = True


def xid_error(world: World) -> None:
    """reports Xid 79 during the run, and an old Xid 13 elsewhere, which is only noted"""
    old, struck = world.node("a100-1"), world.node("h100-1")
    old.last_xid[old.devices[0].card_uuid] = 13

    async def await_a_reading(simulation: Simulation) -> None:
        while struck.is_exported and not struck.was_scraped and not world.monitoring.is_prometheus_down:
            await asyncio.sleep(0.05)

    async def strike(simulation: Simulation) -> None:
        while not any(pod.namespace == NAMESPACE for pod in simulation.kubelets.pods()):
            await asyncio.sleep(0.05)
        struck.last_xid[struck.devices[-1].card_uuid] = 79

    world.preparations.append(await_a_reading)
    world.scripts.append(strike)


def slow_storage(world: World) -> None:
    """has volumes that are fast for one notebook and slow for the class"""
    for node in world.nodes:
        node.disks.collapses_above = 3


def shared_data_set(world: World) -> None:
    """has a healthy data set that every notebook mounts"""
    size = {"requests": {"storage": "1Gi"}}
    spec = {"accessModes": ["ReadOnlyMany"], "storageClassName": STORAGE_CLASS, "resources": size}

    async def fill(simulation: Simulation) -> None:
        await simulation.api.install(manifest("v1", "PersistentVolumeClaim", "datasets", NAMESPACE, spec=spec))
        path = f"{collection('v1', 'PersistentVolumeClaim', NAMESPACE)}/datasets"
        while not (volume := ((await simulation.api.get(path)) or {"spec": {}})["spec"].get("volumeName")):
            await asyncio.sleep(0.05)
        (folder := simulation.kubelets.folder / "volumes" / volume / "images").mkdir(parents=True)
        (folder.parent / "train.bin").write_bytes(os.urandom(2 << 20))
        for number in range(20):
            (folder / f"{number}.png").write_bytes(os.urandom(3000))

    world.preparations.append(fill)
    world.site["perf.storage.data_set"] = {"claim": "datasets", "path": "/data"}


def _training_nodes(world: World, count: int) -> None:
    """At least so many nodes with whole H100s."""
    names = {node.name for node in world.nodes}
    wanted = (f"h100-{number}" for number in range(1, count + 1))
    added = [Node(name, install_cards(name, H100, 2)) for name in wanted if name not in names]
    world.nodes += added
    if "inventory" in world.site:  # an earlier fault has already written it
        world.site["inventory"] += site_file.inventory(added)
