"""A simulated Kueue, with its pod integration. It counts quota for GPUs only, and never preempts."""

import asyncio
from collections import Counter

from gpuproof.sandbox.api import Api, Object, collection, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Denied, Webhook
from gpuproof.sandbox.control_plane.flavors import assign_flavor, gpus_of
from gpuproof.sandbox.world.queues import CLUSTER_QUEUE, LOCAL_QUEUE
from gpuproof.sandbox.world.settings import NAMESPACE, World

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MANAGED = "kueue.x-k8s.io/managed"  # a label and a finalizer
MANAGED_NAMESPACE = "kueue.openshift.io/managed"
QUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}


class Kueue:
    """Holds back each pod that names a queue, until a flavor of the queue suits it and has room."""

    def __init__(self, api: Api, world: World) -> None:
        self._api, self._world, self._setup = api, world, world.kueue
        self._waiting: dict[str, tuple[Object, Object]] = {}  # each pod and its Workload, by the pod's UID
        self._admitted: dict[str, tuple[str, Counter[str]]] = {}  # each pod's flavor and GPUs
        self._queues_seen: set[str] = set()

    @property
    def _is_old(self) -> bool:
        return self._world.platform.startswith("openshift-ai-2")

    @property
    def _api_version(self) -> str:
        return f"kueue.x-k8s.io/{'v1beta1' if self._is_old else 'v1beta2'}"

    @property
    def kinds(self) -> list[str]:
        return [f"{self._api_version} {kind}" for kind in ("LocalQueue", "ClusterQueue", "ResourceFlavor", "Workload")]

    def objects(self) -> list[Object]:
        setup, gpus = self._setup, sorted({resource for node in self._world.nodes for resource in node.offered()})
        quota = {"cpu": "10k", "memory": "100Ti"} | dict.fromkeys(gpus, str(setup.quota))
        nominal = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
        reserved = [{"name": name, "total": str(setup.used_by_others)} for name in gpus]
        group = {"coveredResources": list(quota), "flavors": [{"name": f, "resources": nominal} for f in setup.flavors]}
        spec: Object = {
            "namespaceSelector": {},
            "resourceGroups": [group],
            "stopPolicy": "Hold" if setup.is_stopped else "None",
        }
        status = self._activity("Can't admit new workloads: is stopped.")
        status["flavorsReservation"] = [{"name": name, "resources": reserved} for name in setup.flavors]
        return [
            *(manifest(self._api_version, "ResourceFlavor", name, spec=each) for name, each in setup.flavors.items()),
            manifest(self._api_version, "ClusterQueue", CLUSTER_QUEUE, spec=spec, status=status),
            self._local_queue(LOCAL_QUEUE, NAMESPACE),
        ]

    def webhooks(self) -> list[Webhook]:
        queued = {"matchExpressions": [{"key": QUEUE_LABEL, "operator": "Exists"}]}
        labels = "kubeflow-kueuelabels-validator.opendatahub.io"
        manages_pods = not self._is_old if self._setup.manages_pods is None else self._setup.manages_pods
        hooks = (
            (manages_pods, Webhook("mpod.kueue.x-k8s.io", "", "pods", self._queued_pod, queued)),
            (self._world.suspends_jobs, Webhook("mjob.kueue.x-k8s.io", "batch", "jobs", self._queued_job)),
            (self._setup.demands_label, Webhook(labels, "kubeflow.org", "notebooks", self._labelled_notebook)),
        )
        return [hook for is_on, hook in hooks if is_on]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._world.is_openshift:
                tasks.create_task(self._add_default_queues())
            async for pod, gone in self._api.follow("v1", "Pod"):
                if MANAGED in pod["metadata"].get("labels", {}):
                    await self._reconcile(pod, gone)

    async def _reconcile(self, pod: Object, gone: bool) -> None:
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        if gone or "deletionTimestamp" in metadata or pod["status"].get("phase") in ("Succeeded", "Failed"):
            self._waiting.pop(uid, None)
            if not gone and MANAGED in metadata.get("finalizers", []):
                others = [each for each in metadata["finalizers"] if each != MANAGED]
                await self._api.patch(path_of(pod), {"metadata": {"finalizers": others}})
            if self._admitted.pop(uid, None):
                for waiting in list(self._waiting):
                    await self._try_to_admit(waiting)
        elif QUEUE_GATE in pod["spec"].get("schedulingGates", []) and uid not in {*self._admitted, *self._waiting}:
            self._waiting[uid] = pod, (workload := self._workload(pod))
            await self._api.create(workload)
            await self._try_to_admit(uid)

    async def _try_to_admit(self, uid: str) -> None:
        pod, workload = self._waiting[uid]
        queue = pod["metadata"]["labels"][QUEUE_LABEL]
        path = path_of(self._local_queue(queue, pod["metadata"]["namespace"]))
        if path not in self._queues_seen and not await self._api.get(path):
            return await self._report(workload, "Inadmissible", f"LocalQueue {queue} doesn't exist")
        self._queues_seen.add(path)
        if self._setup.is_stopped:
            return await self._report(workload, "Inadmissible", f"ClusterQueue {CLUSTER_QUEUE} is inactive")
        flavor, reasons = assign_flavor(pod["spec"], self._setup, self._admitted.values())
        if not flavor:
            return await self._report(workload, "Pending", f"couldn't assign flavors to pod set main: {reasons}")
        del self._waiting[uid]
        self._admitted[uid] = flavor, gpus_of(pod["spec"])
        await self._report(workload, "QuotaReserved", f"Quota reserved in ClusterQueue {CLUSTER_QUEUE}")
        spec = self._setup.flavors[flavor]
        tolerations = pod["spec"].get("tolerations", []) + spec.get("tolerations", [])
        changes = {"schedulingGates": None, "nodeSelector": spec.get("nodeLabels", {}), "tolerations": tolerations}
        await self._api.patch(path_of(pod), {"spec": changes})
        return None

    async def _report(self, workload: Object, reason: str, message: str) -> None:
        condition = {"type": "QuotaReserved", "status": str(reason == "QuotaReserved"), "reason": reason}
        status = {"conditions": [condition | {"message": message}]}
        if workload.get("status") != status:
            workload["status"] = status
            await self._api.patch(path_of(workload), {"status": status})

    def _workload(self, pod: Object) -> Object:
        """Newer releases give a notebook's Workload to its StatefulSet."""
        metadata = pod["metadata"]
        sets = [each for each in metadata.get("ownerReferences", []) if each["kind"] == "StatefulSet"]
        source = sets[0] if sets and not self._is_old else {"apiVersion": "v1", "kind": "Pod", **metadata}
        owner = {key: source[key] for key in ("apiVersion", "kind", "name", "uid")}
        return manifest(
            self._api_version,
            "Workload",
            f"{owner['kind'].lower()}-{owner['name']}-{owner['uid'][:5]}",
            metadata["namespace"],
            metadata={"labels": {"kueue.x-k8s.io/job-uid": owner["uid"]}, "ownerReferences": [owner]},
            spec={"queueName": metadata["labels"][QUEUE_LABEL]},
        )

    def _local_queue(self, name: str, namespace: str) -> Object:
        spec, status = {"clusterQueue": CLUSTER_QUEUE}, self._activity("Can't submit new workloads to clusterQueue")
        return manifest(self._api_version, "LocalQueue", name, namespace, spec=spec, status=status)

    def _activity(self, when_stopped: str) -> Object:
        is_active = not self._setup.is_stopped
        return {
            "conditions": [{"type": "Active", "status": str(is_active), "message": "" if is_active else when_stopped}]
        }

    async def _add_default_queues(self) -> None:
        """OpenShift AI's operator does this."""
        async for namespace, gone in self._api.follow("v1", "Namespace"):
            metadata = namespace["metadata"]
            if not gone and "deletionTimestamp" not in metadata and metadata["labels"].get(MANAGED_NAMESPACE) == "true":
                await self._api.create(self._local_queue("default", metadata["name"]))

    async def _queued_pod(self, pod: Object) -> None:
        pod["spec"]["schedulingGates"] = [QUEUE_GATE]
        pod["metadata"]["labels"][MANAGED] = "true"
        pod["metadata"].setdefault("finalizers", []).append(MANAGED)

    async def _queued_job(self, job: Object) -> None:
        """As with manageJobsWithoutQueueName: a Job that names no queue is never admitted."""
        job["spec"]["suspend"] = True

    async def _labelled_notebook(self, notebook: Object) -> None:
        metadata = notebook["metadata"]
        namespace = await self._api.get(f"{collection('v1', 'Namespace')}/{metadata['namespace']}")
        is_managed = namespace and namespace["metadata"]["labels"].get(MANAGED_NAMESPACE) == "true"
        if is_managed and not metadata.get("labels", {}).get(QUEUE_LABEL):
            raise Denied(f'Kueue label validation failed: missing required label "{QUEUE_LABEL}"')
