"""What NVIDIA's GPU Operator shows of itself. The real DaemonSet controller runs its operands."""

from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.registry import SYSTEM_IMAGE
from gpuproof.sandbox.world import World

NAMESPACE = "nvidia-gpu-operator"
OPERANDS = ("nvidia-device-plugin-daemonset", "nvidia-dcgm-exporter")


def objects(world: World) -> list[Object]:
    status = {"state": "notReady" if world.broken_operand else "ready", "namespace": NAMESPACE}
    return [
        manifest("nvidia.com/v1", "ClusterPolicy", "gpu-cluster-policy", status=status),
        *(
            _operand(name, "registry.example/gone:1" if name == world.broken_operand else SYSTEM_IMAGE)
            for name in OPERANDS
        ),
    ]


def _operand(name: str, image: str) -> Object:
    pod = {
        "containers": [{"name": name, "image": image}],
        "nodeSelector": {"nvidia.com/gpu.present": "true"},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "priorityClassName": "system-node-critical",
    }
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return manifest("apps/v1", "DaemonSet", name, NAMESPACE, spec=spec)
