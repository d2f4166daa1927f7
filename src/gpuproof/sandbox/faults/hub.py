"""What only a JupyterHub can do to a class. Each of these chooses that platform."""

from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.sandbox.world.hub import HUB_NAMESPACE
from gpuproof.sandbox.world.node import PRODUCT
from gpuproof.sandbox.world.settings import World


def hub_cut_off(world: World) -> None:
    """has a JupyterHub that gets no answer from the servers on one node"""
    _hub_config(world, "KubeSpawner")["http_timeout"] = 15
    world.hub.cannot_reach, world.site["notebooks.hub.http_timeout"] = ("a100-2",), "15s"


def hub_server_limit(world: World) -> None:
    """has a JupyterHub that allows fewer servers than the class has students"""
    _hub_config(world, "JupyterHub")["active_server_limit"] = world.class_size - 2


def hub_throttling(world: World) -> None:
    """has a JupyterHub that answers 429 while three spawns are pending"""
    _hub_config(world, "JupyterHub").update(concurrent_spawn_limit=3, spawn_throttle_retry_range=[1, 2])


def hub_shared_home(world: World) -> None:
    """has a JupyterHub whose users all share one claim, which deleting any of them would delete"""
    _hub_config(world, "KubeSpawner").update(pvc_name_template="homes", storage_access_modes=["ReadWriteMany"])


def hub_placeholders(world: World) -> None:
    """has a JupyterHub whose placeholder pods hold every GPU of the class until a notebook preempts them"""
    _hub_config(world, "KubeSpawner")
    name, labels = "user-placeholder", {"app": "jupyterhub", "component": "user-placeholder"}
    wanted = {PRODUCT: world.class_nodes[0].product_label()}
    pod = waiting_pod(name, HUB_NAMESPACE, gpus=1, nodeSelector=wanted, priorityClassName=name)["spec"]
    spec = {
        "replicas": sum(len(node.devices) for node in world.class_nodes),
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod | {"terminationGracePeriodSeconds": 0}},
    }
    world.objects += [
        manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=-10),
        manifest("apps/v1", "StatefulSet", name, HUB_NAMESPACE, spec=spec),
    ]


def _hub_config(world: World, section: str) -> Object:
    world.platform = "jupyterhub"
    return world.hub.config.setdefault(section, {})
