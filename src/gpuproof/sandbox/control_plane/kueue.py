"""A simulated Kueue."""

from gpuproof.sandbox.api import Api, Object, path_of
from gpuproof.sandbox.control_plane.admission import Webhook
from gpuproof.sandbox.world.settings import World

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
QUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}


class Kueue:
    """Holds back each pod that names a queue, until the queue has room."""

    def __init__(self, api: Api, world: World) -> None:
        self._api, self._world = api, world

    def webhooks(self) -> list[Webhook]:
        queued = {"matchExpressions": [{"key": QUEUE_LABEL, "operator": "Exists"}]}
        pods = Webhook("mpod.kueue.x-k8s.io", "", "pods", self._queued_pod, queued)
        jobs = Webhook("mjob.kueue.x-k8s.io", "batch", "jobs", self._queued_job)
        return [pods, jobs] if self._world.suspends_jobs else [pods]

    async def run(self) -> None:
        """Lifts the scheduling gate from as many pods as the queue's quota allows."""
        waiting: dict[str, Object] = {}
        admitted: set[str] = set()
        async for pod, gone in self._api.follow("v1", "Pod"):
            uid = pod["metadata"]["uid"]
            if gone:
                waiting.pop(uid, None)
                admitted.discard(uid)
            elif QUEUE_GATE in pod["spec"].get("schedulingGates", []) and uid not in admitted:
                waiting[uid] = pod
            while waiting and len(admitted) < self._world.queue_admits:
                admitted.add(first := next(iter(waiting)))
                await self._api.patch(path_of(waiting.pop(first)), {"spec": {"schedulingGates": None}})

    async def _queued_pod(self, pod: Object) -> None:
        pod["spec"]["schedulingGates"] = [QUEUE_GATE]

    async def _queued_job(self, job: Object) -> None:
        """As with manageJobsWithoutQueueName: a Job that names no queue is never admitted."""
        job["spec"]["suspend"] = True
