"""Other people on the cluster. The suite must leave them alone, and say what it could not verify."""

from gpuproof.sandbox.cluster import Cluster
from gpuproof.sandbox.furniture import waiting_pod
from gpuproof.sandbox.nodes import PRODUCT
from gpuproof.sandbox.world import World


def gpus_busy(world: World) -> None:
    """has other people's pods on the GPUs"""
    for node in world.class_nodes:
        for number in range(len(node.devices) // 2):
            world.objects.append(waiting_pod(f"thesis-{node.name}-{number}", "research", gpus=1, nodeName=node.name))


def tenant_arrives(world: World) -> None:
    """gets someone's pod that waits for GPUs that the run holds"""

    async def arrive(cluster: Cluster) -> None:
        await cluster.until_notebook_pods(world.class_size)
        node = world.class_nodes[0]
        wanted = {PRODUCT: node.product_label()}
        await cluster.api.install(waiting_pod("deadline", "research", gpus=len(node.devices), nodeSelector=wanted))

    world.scripts.append(arrive)


def queue_full(world: World) -> None:
    """has a Kueue queue that admits only four pods"""
    world.queue_admits = 4
    world.site["queue"] = "a100-localqueue"
