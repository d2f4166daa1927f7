"""Kueue, projects and quotas, as sites set them up."""

from gpuproof.sandbox.api import collection, manifest
from gpuproof.sandbox.control_plane.kueue import MANAGED_NAMESPACE
from gpuproof.sandbox.control_plane.projects import QUOTAS
from gpuproof.sandbox.simulation import Simulation
from gpuproof.sandbox.world.node import GPU, PRODUCT
from gpuproof.sandbox.world.queues import LOCAL_QUEUE
from gpuproof.sandbox.world.settings import NAMESPACE, World


def queue_ignored(world: World) -> None:
    """has a Kueue that manages no pods, so that the site's queue does not apply"""
    _use_queue(world)
    world.kueue.manages_pods = False


def queue_stopped(world: World) -> None:
    """has a ClusterQueue that an administrator has put on hold"""
    _use_queue(world)
    world.kueue.is_stopped = True


def queue_too_small(world: World) -> None:
    """has a ClusterQueue whose GPU quota is below the class size"""
    _use_queue(world)
    world.kueue.quota = world.class_size - 2


def queue_flavors(world: World) -> None:
    """has a Kueue flavor for each GPU product, the class's last"""
    _use_queue(world)
    products = dict.fromkeys(node.product_label() for node in reversed(world.nodes) if node.devices and not node.dra)
    world.kueue.flavors = {product.lower(): {"nodeLabels": {PRODUCT: product}} for product in products}


def outside_queue(world: World) -> None:
    """has a queue whose only flavor tolerates the taint of the A100 nodes, and so is not meant for the others"""
    _use_queue(world)
    toleration = {"key": PRODUCT, "value": world.class_nodes[0].devices[0].model.product, "effect": "NoSchedule"}
    world.kueue.flavors = {"a100": {"tolerations": [toleration]}}


def queue_demanded(world: World) -> None:
    """refuses a Notebook that names no queue, as OpenShift AI 2.23 to 3.3 do in a namespace labelled for Kueue"""

    async def label(simulation: Simulation) -> None:
        changes = {"metadata": {"labels": {MANAGED_NAMESPACE: "true"}}}
        await simulation.api.patch(f"{collection('v1', 'Namespace')}/{NAMESPACE}", changes)

    _use_queue(world)
    world.kueue.demands_label = True
    world.preparations.append(label)


def project_template(world: World) -> None:
    """gives each new project a LimitRange, and a quota with no GPU"""
    limits = {"limits": [{"type": "Container", "max": {"memory": "16Gi"}}]}
    world.projects.template = [
        manifest("v1", "ResourceQuota", "student", "${PROJECT_NAME}", spec={"hard": {f"requests.{GPU}": "0"}}),
        manifest("v1", "LimitRange", "student-sizes", "${PROJECT_NAME}", spec=limits),
    ]
    world.site["notebooks.namespace_per_student"] = True


def cluster_quota(world: World) -> None:
    """has two course namespaces that share a ClusterResourceQuota below the class size"""
    course, namespaces = {"example.edu/course": "vision"}, ["vision-a", "vision-b"]
    gpus = str(world.class_size - 2)
    spec = {"selector": {"labels": {"matchLabels": course}}, "quota": {"hard": {f"requests.{GPU}": gpus}}}
    world.projects.cluster_quotas.append(manifest(QUOTAS, "ClusterResourceQuota", "vision", spec=spec))
    world.objects += [manifest("v1", "Namespace", name, metadata={"labels": course}) for name in namespaces]
    world.site["notebooks.namespaces"] = namespaces


def secret_quota(world: World) -> None:
    """has a quota on Secrets that OpenShift AI's controller uses up before the class has started"""
    world.objects.append(manifest("v1", "ResourceQuota", "objects", NAMESPACE, spec={"hard": {"secrets": "8"}}))


def _use_queue(world: World) -> None:
    world.kueue.manages_pods, world.site["queue"] = True, LOCAL_QUEUE
