"""The class's nodes as an autoscaled pool, and what keeps it from growing."""

from gpuproof.sandbox import site_file
from gpuproof.sandbox.control_plane.autoscaler import POOL, Autoscaler
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.fleets import sliced
from gpuproof.sandbox.world.node import GPU
from gpuproof.sandbox.world.settings import World


def autoscaled(world: World) -> None:
    """has the class's nodes in an autoscaled pool that starts empty"""
    _make_a_pool(world)


def quick_scale_down(world: World) -> None:
    """has an autoscaled pool that removes a node three seconds after its last GPU pod"""
    _make_a_pool(world).unneeded_seconds = 3


def no_scale_up(world: World) -> None:
    """has an autoscaled pool that the cloud's quota keeps empty"""
    _make_a_pool(world).refusal = _failure("GCE quota exceeded")


def cloud_has_no_gpus(world: World) -> None:
    """has an autoscaled pool for which the provider has no machine"""
    _make_a_pool(world).refusal = _failure("GCE out of resources")


def _failure(why: str) -> tuple[str, str]:
    message = f"Node scale up in zones zone-a associated with this pod failed: {why}."
    return "FailedScaleUp", f"{message} Pod is at risk of not being scheduled."


def _make_a_pool(world: World) -> Autoscaler:
    """The pool could grow by one node more than the site file allows."""
    ceiling, devices = len(world.class_nodes), world.class_nodes[0].devices
    world.nodes.append(sliced(ceiling + 1, len({device.card_uuid for device in devices}))[-1])
    autoscaler = Autoscaler(world.class_nodes)
    for node in autoscaler.nodes:
        node.lost = True
    world.site["inventory"] = site_file.inventory([node for node in world.nodes if not node.lost])
    world.site["autoscaled"] = [{"selector": POOL, "resources": {GPU: len(devices)}, "max_nodes": ceiling}]

    async def run(simulation: Simulation) -> None:
        await autoscaler.run(simulation.api, simulation.kubelet_port)

    world.scripts.append(run)
    return autoscaler
