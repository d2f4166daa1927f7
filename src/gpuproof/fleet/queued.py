"""Which nodes the site's Kueue queue can put a pod on."""

from gpuproof.fleet.devices import Fleet, Obstacle
from gpuproof.kube.client import Client
from gpuproof.kube.kueue import readable_queues
from gpuproof.site import Site

OUTSIDE_QUEUE = "outside-queue"
ALWAYS_REQUESTED = ("cpu", "memory")


def mark_pools_outside_the_queue(client: Client, site: Site, fleet: Fleet) -> None:
    """A pod sent to such a node would hold quota and never run, or be charged for another model of GPU."""
    if not site.queue or site.limits.allow_unqueued or not (queues := readable_queues(client)):
        return
    places = [site.namespace, *site.notebooks.namespaces]
    behind = {queue.name: queue for place in places if (queue := queues.behind(place, site.queue))}
    for pool in (pool for pool in fleet.pools if behind and not pool.obstacle and pool.node in fleet.nodes):
        resources = (*ALWAYS_REQUESTED, pool.kind.resource)
        if not any(queue.covers(fleet.nodes[pool.node], resources) for queue in behind.values()):
            words = f"in no flavor of the ClusterQueue {' or '.join(behind)}"
            pool.obstacle = Obstacle(OUTSIDE_QUEUE, words, is_our_limit=True)
