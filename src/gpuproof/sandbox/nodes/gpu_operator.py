"""What NVIDIA's GPU Operator shows of itself. The real DaemonSet controller runs its operands."""

from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.world.images import SYSTEM_IMAGE
from gpuproof.sandbox.world.settings import World

NAMESPACE = "nvidia-gpu-operator"
VERSION = "v25.10.1"
OPERANDS = ("nvidia-device-plugin-daemonset", "nvidia-dcgm-exporter")


def objects(world: World) -> list[Object]:
    if not world.has_gpu_operator:
        return []
    is_ready = not world.broken_operand and not world.operand_requests
    status = {"state": "ready" if is_ready else "notReady", "namespace": NAMESPACE}
    return [
        manifest("nvidia.com/v1", "ClusterPolicy", "gpu-cluster-policy", status=status),
        _controller(world),
        *(_operand(name, world) for name in dict.fromkeys([*OPERANDS, *world.operand_requests])),
    ]


def _controller(world: World) -> Object:
    """As OLM installs it on OpenShift, and as Helm does elsewhere."""
    labels = {"app": "gpu-operator"}
    container: Object = {"name": "gpu-operator", "image": SYSTEM_IMAGE}
    if world.is_openshift:
        container["env"] = [{"name": "OPERATOR_CONDITION_NAME", "value": f"gpu-operator-certified.{VERSION}"}]
    else:
        labels["app.kubernetes.io/version"] = VERSION
    spec = {"containers": [container], **world.system_placement}
    return manifest("v1", "Pod", "gpu-operator-6b8d7c9f5-q4m7z", NAMESPACE, metadata={"labels": labels}, spec=spec)


def _operand(name: str, world: World) -> Object:
    image = "registry.example/gone:1" if name == world.broken_operand else SYSTEM_IMAGE
    pod = {
        "containers": [{"name": name, "image": image, "resources": {"requests": world.operand_requests.get(name, {})}}],
        "nodeSelector": {"nvidia.com/gpu.present": "true"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
    }
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return manifest("apps/v1", "DaemonSet", name, NAMESPACE, spec=spec)
