"""Faults that stop a class from launching. One that strikes a single node strikes a100-2."""

from gpuproof.sandbox.api import Object, collection, manifest, timestamp
from gpuproof.sandbox.control_plane.admission import webhook
from gpuproof.sandbox.platforms.jupyterhub import JupyterHub
from gpuproof.sandbox.platforms.kubeflow import STOPPED
from gpuproof.sandbox.preinstalled import CONTROLLER_POD
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.node import GPU
from gpuproof.sandbox.world.settings import NAMESPACE, World


def _where_we_launch(world: World) -> Object:
    names = sorted({NAMESPACE, world.notebook_namespace})
    return {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}]}


def gpu_quota(world: World) -> None:
    """has a GPU quota below the class size"""
    spec = {"hard": {f"requests.{GPU}": "8"}}
    world.objects.append(manifest("v1", "ResourceQuota", "course-quota", world.notebook_namespace, spec=spec))


def limit_range(world: World) -> None:
    """has a LimitRange that refuses the pod; only a StatefulSet event says so"""
    spec = {"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}
    if world.platform == "jupyterhub":  # whose pods have a request, and no limit
        spec = {"limits": [{"type": "Container", "min": {"memory": "2Gi"}}]}
    world.objects.append(manifest("v1", "LimitRange", "course-limits", world.notebook_namespace, spec=spec))


def policy_denied(world: World) -> None:
    """refuses the image by admission policy"""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    validation = {
        "expression": "object.spec.containers.all(c, c.image.startsWith('registry.example/approved/'))",
        "message": "Must use one of these images: [registry.example/approved/*]",
    }
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    binding = {
        "policyName": "course-images",
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": _where_we_launch(world)},
    }
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        world.objects.append(manifest("admissionregistration.k8s.io/v1", kind, "course-images", spec=spec))


def webhook_down(world: World) -> None:
    """has a mandatory webhook that does not answer"""
    missing = {"service": {"namespace": "research", "name": "class-label"}}
    world.objects.append(
        webhook("class-label.example.edu", missing, "", "pods", namespaceSelector=_where_we_launch(world))
    )


def untolerated_taint(world: World) -> None:
    """taints GPU nodes with a key that the site does not tolerate"""
    for node in world.nodes:
        node.taint_key = "example.edu/reserved"


def too_few_slices(world: World) -> None:
    """has 28 slices for 200 notebooks"""
    for node in world.class_nodes[1:]:
        world.nodes.remove(node)


def image_pull(world: World) -> None:
    """cannot pull the image on one node"""
    world.node("a100-2").pull_error = "unauthorized: authentication required"


def pull_rate_limit(world: World) -> None:
    """has used up its anonymous pulls from Docker Hub"""
    world.docker_hub_allows_anonymous = False


def volume_unbound(world: World) -> None:
    """never binds the PVCs"""
    world.provisions_volumes = False


def attach_limit(world: World) -> None:
    """allows 16 volumes a node (4 in the smaller fleets)"""
    for node in world.class_nodes:
        node.volume_limit = len(node.devices) * 4 // 7


def crash_loop(world: World) -> None:
    """starts notebooks that keep exiting"""
    world.notebooks_crash = True


def culled(world: World) -> None:
    """deletes one notebook and stops another during the run"""

    async def cull(simulation: Simulation) -> None:
        if isinstance(simulation.platform, JupyterHub):
            await simulation.platform.cull(2)
            return
        notebooks = collection("kubeflow.org/v1", "Notebook", NAMESPACE)
        deleted, stopped, *_ = (pod.name.removesuffix("-0") for pod in await simulation.until_notebook_pods(4))
        await simulation.api.delete(f"{notebooks}/{deleted}")
        await simulation.api.patch(f"{notebooks}/{stopped}", {"metadata": {"annotations": {STOPPED: timestamp()}}})

    world.scripts.append(cull)


def slow_controller(world: World) -> None:
    """unlocks notebooks one at a time, slowly"""
    world.delays.unlock = 1.5
    world.site["scale.ready_p90"] = f"{world.class_size}s"


def device_admission(world: World) -> None:
    """rejects pods on one node with UnexpectedAdmissionError"""
    world.node("a100-2").admission_error = f"no healthy devices present; cannot allocate unhealthy devices {GPU}"


def node_lost(world: World) -> None:
    """loses a node during the launch"""

    async def lose(simulation: Simulation) -> None:
        await simulation.until_notebook_pods(world.class_size)
        await simulation.kubelets.by_node["a100-2"].vanish()

    world.scripts.append(lose)


def device_shared(world: World) -> None:
    """hands one exclusive device to two pods"""
    world.node("a100-2").repeats_a_device = True


def route_broken(world: World) -> None:
    """has ready notebooks whose published URL does not answer"""
    world.routes_answer = False


def auth_open(world: World) -> None:
    """lets an anonymous request into a notebook"""
    world.routes_check_identity = False


def controller_strain(world: World) -> None:
    """has a shared controller that restarts under the launch"""

    async def crash(simulation: Simulation) -> None:
        await simulation.until_notebook_pods(4)
        platform = simulation.platform
        if controller := simulation.kubelets.find(platform.namespace, platform.controller or CONTROLLER_POD):
            controller.containers["main"].end(137)

    world.scripts.append(crash)


def stuck_finalizer(world: World) -> None:
    """never finishes deleting one notebook"""
    world.holds_one_finalizer = True
