"""A made-up week for the audit. Each namespace is named for what it does; those that end in -near just stay clear."""

from typing import Any

from gpuproof.sandbox.api import manifest, path_of, timestamp
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.hardware import H100, install_cards
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.past import PastPod
from gpuproof.sandbox.world.settings import World

WAITED_HOURS = {"queued": 30, "queued-near": 0.5}


def wasteful_users(world: World) -> None:
    """has a week of history, with one case of each kind of waste"""
    world.nodes += [Node("cpu-2"), Node("cpu-3"), Node("h100-2", install_cards("h100-2", H100, 2))]
    world.history = [
        PastPod("idle", "notebook-0", "h100-1", 30, 30, ("StatefulSet", "notebook"), gpus=1, idle_for=12),
        PastPod("idle-near", "notebook-0", "h100-1", 30, 30, ("StatefulSet", "notebook"), gpus=1, idle_for=0.7),
        PastPod("inefficient", "train", "h100-2", 100, 50, gpus=2, activity=0.2),
        PastPod("inefficient-near", "train", "h100-2", 45, 40, gpus=2, activity=0.3),
        PastPod("inefficient-cpu", "sweep", "cpu-1", 80, 50, cores=20, used_cores=4),
        PastPod("memory", "assemble", "cpu-1", 90, 20, gibibytes=200, used_gibibytes=20),
        PastPod("memory-near", "assemble", "cpu-1", 90, 20, gibibytes=200, used_gibibytes=80),
        PastPod("memory-near", "killed", "cpu-1", 60, 20, gibibytes=200, used_gibibytes=20, was_killed=True),
        PastPod("serial", "fit", "cpu-2", 70, 20, cores=16, used_cores=0.98),
        PastPod("serial-near", "fit", "cpu-2", 70, 20, cores=16, used_cores=1.5),
        *_job("unused-node", ["cpu-1", "cpu-2", "cpu-3"], 10, cores=100, used_cores=[90, 90, 0.01]),
        *_job("unused-node-near", ["cpu-1", "cpu-2", "cpu-3"], 10, cores=100, used_cores=[90, 90, 10]),
        *_job("fragmented", ["h100-1", "h100-2"], 15, gpus=1),
        *_job("fragmented-cpu", ["cpu-1", "cpu-2", "cpu-3"], 6, cores=16),
        *_job("fragmented-near", ["h100-1", "h100-2"], 15, gpus=2),
        *_job("time-limit", ["cpu-3"], 4, cores=16, deadline=168),
        *_job("time-limit-near", ["cpu-3"], 40, cores=16, deadline=168),
        PastPod("special", "preprocess", "h100-2", 40, 10, cores=8),
        PastPod("special-near", "agent-x", "h100-2", 167, 167, ("DaemonSet", "agent"), cores=1),
        PastPod("small-model", "infer", "h100-1", 120, 42, gpus=1, activity=0.12, gpu_gibibytes=6),
        PastPod("small-model-near", "infer", "h100-1", 75, 26, gpus=1, activity=0.12, gpu_gibibytes=30),
        PastPod("slice-near", "infer", "a100-1", 100, 90, gpus=1, profile="1g.5gb", activity=0.12, gpu_gibibytes=2),
        PastPod("thin-data", "train", "h100-1", 160, 35, gpus=1, activity=0.02, measured=0.3),
    ]
    for namespace in WAITED_HOURS:
        world.objects += [manifest("v1", "Namespace", namespace), manifest("v1", "ServiceAccount", "waiter", namespace)]
    world.preparations.append(_queue)


def _job(
    namespace: str, nodes: list[str], hours: float, used_cores: list[float] | None = None, **alike: Any
) -> list[PastPod]:
    return [
        PastPod(
            namespace,
            f"solve-{rank}",
            node,
            50,
            hours,
            ("Job", "solve"),
            used_cores=used_cores[rank] if used_cores else None,
            **alike,
        )
        for rank, node in enumerate(nodes)
    ]


async def _queue(simulation: Simulation) -> None:
    for namespace, hours in WAITED_HOURS.items():
        pod = waiting_pod(
            "finetune", namespace, gpus=8, serviceAccountName="waiter", schedulingGates=[{"name": "example.edu/queue"}]
        )
        await simulation.api.install(pod)
        since = {"type": "PodScheduled", "lastTransitionTime": timestamp(-hours * 3600)}
        await simulation.api.patch(f"{path_of(pod)}/status", {"status": {"conditions": [since]}}, "strategic-merge")
