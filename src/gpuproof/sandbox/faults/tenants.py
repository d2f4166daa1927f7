"""Other people on the cluster. The suite must leave them alone, and say what it could not verify."""

import asyncio

from gpuproof.sandbox.api import collection
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.node import PRODUCT
from gpuproof.sandbox.world.queues import LOCAL_QUEUE
from gpuproof.sandbox.world.settings import NAMESPACE, World


def gpus_busy(world: World) -> None:
    """has other people's pods on the GPUs"""
    for node in world.class_nodes:
        for number in range(len(node.devices) // 2):
            world.objects.append(waiting_pod(f"thesis-{node.name}-{number}", "research", gpus=1, nodeName=node.name))


def tenant_arrives(world: World) -> None:
    """gets someone's pod that waits for GPUs that the run holds"""

    async def arrive(simulation: Simulation) -> None:
        await simulation.until_notebook_pods(world.class_size)
        node = world.class_nodes[0]
        wanted = {PRODUCT: node.product_label()}
        await simulation.api.install(waiting_pod("deadline", "research", gpus=len(node.devices), nodeSelector=wanted))

    world.scripts.append(arrive)


def queue_full(world: World) -> None:
    """has a Kueue queue in which others have left room for only four pods"""
    world.kueue.manages_pods, world.kueue.used_by_others = True, world.kueue.quota - 4
    world.site["queue"] = LOCAL_QUEUE


def tenant_waited(world: World) -> None:
    """has a pod that waits for two GPUs from before the run, and frees one of them once the run holds the other"""
    node = world.node("h100-1")
    world.objects += [
        waiting_pod("thesis", "research", gpus=len(node.devices) - 1, nodeName=node.name),
        waiting_pod("deadline", "research", gpus=len(node.devices), nodeSelector={"kubernetes.io/hostname": node.name}),
    ]

    async def finish(simulation: Simulation) -> None:
        while not any(pod.namespace == NAMESPACE for pod in simulation.kubelets.by_node[node.name].pods.values()):
            await asyncio.sleep(0.05)
        await simulation.api.delete(f"{collection('v1', 'Pod', 'research')}/thesis")

    world.scripts.append(finish)


def job_suspended(world: World) -> None:
    """has a Kueue that suspends every Job, so that a killed run would never expire"""
    world.suspends_jobs = True


def token_ignored(world: World) -> None:
    """has Kubeflow notebooks with no gateway, whose Jupyter lets other pods in whatever it is told"""
    world.platform, world.jupyter_ignores_its_config = "kubeflow", True
    world.site["notebooks.url"] = None
