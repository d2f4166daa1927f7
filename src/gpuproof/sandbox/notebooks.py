"""The simulated notebook controllers: Kubeflow's, and OpenShift AI's second one that publishes and unlocks."""

import asyncio
import copy
import time

from gpuproof.sandbox.api import Api, Object, collection, manifest, path_of
from gpuproof.sandbox.world import World

STOPPED = "kubeflow-resource-stopped"
LOCK = "odh-notebook-controller-lock"
AUTH_ANNOTATIONS = {
    "openshift-ai-2": "notebooks.opendatahub.io/inject-oauth",
    "openshift-ai-3": "notebooks.opendatahub.io/inject-auth",
}
FINALIZERS = {
    "openshift-ai-2": "notebook-oauth-client-finalizer.opendatahub.io",
    "openshift-ai-3": "notebook.opendatahub.io/httproute-cleanup",
}
GATEWAY = {"name": "data-science-gateway", "namespace": "openshift-ingress"}


class NotebookControllers:
    def __init__(self, api: Api, world: World, router_port: int, tasks: asyncio.TaskGroup) -> None:
        self._api, self._world, self._router_port, self._tasks = api, world, router_port, tasks
        self._changes: dict[str, asyncio.Queue[Object | None]] = {}
        self._last_unlock = 0.0
        self._held_finalizer: str | None = None

    async def run(self) -> None:
        self._tasks.create_task(self._mirror_readiness())
        async for notebook, gone in self._api.follow("kubeflow.org/v1", "Notebook"):
            uid = notebook["metadata"]["uid"]
            if uid not in self._changes:
                self._changes[uid] = asyncio.Queue()
                self._tasks.create_task(self._look_after(self._changes[uid]))
            self._changes[uid].put_nowait(None if gone else notebook)
            if gone:
                del self._changes[uid]

    async def _look_after(self, changes: asyncio.Queue[Object | None]) -> None:
        replicas = None
        while notebook := await changes.get():
            metadata = notebook["metadata"]
            if "deletionTimestamp" in metadata:
                await self._finalize(notebook)
                continue
            wanted = 0 if STOPPED in metadata.get("annotations", {}) else 1
            if replicas is None:
                # The delay includes the controller's own work, and the next notebook's begins where it ends.
                unlock_at = self._last_unlock = max(time.monotonic(), self._last_unlock) + self._world.delays.unlock
                await self._api.create(self._stateful_set(notebook, wanted))
                await self._api.create(_service(notebook))
                if self._world.is_openshift:
                    await self._publish_and_unlock(notebook, unlock_at)
            elif wanted != replicas:
                await self._api.patch(path_of(self._stateful_set(notebook, wanted)), {"spec": {"replicas": wanted}})
            replicas = wanted

    async def _publish_and_unlock(self, notebook: Object, unlock_at: float) -> None:
        if notebook["metadata"]["annotations"].get(AUTH_ANNOTATIONS[self._world.platform]) == "true":
            await self._api.create(_owned(notebook, "v1", "ServiceAccount"))
        finalizers = [FINALIZERS[self._world.platform]]
        if not await self._api.patch(path_of(notebook), {"metadata": {"finalizers": finalizers}}):
            return
        await self._api.create(self._outside_the_namespace(notebook))
        if self._world.platform == "openshift-ai-2":
            spec = {"host": f"127.0.0.1:{self._router_port}", "tls": {"termination": "reencrypt"}}
            labels = {"notebook-name": notebook["metadata"]["name"]}
            await self._api.create(_owned(notebook, "route.openshift.io/v1", "Route", labels, spec=spec))
        if notebook["metadata"]["annotations"].get(STOPPED) == LOCK:
            await asyncio.sleep(unlock_at - time.monotonic())
            await self._api.patch(path_of(notebook), {"metadata": {"annotations": {STOPPED: None}}})

    async def _finalize(self, notebook: Object) -> None:
        metadata = notebook["metadata"]
        if self._world.holds_one_finalizer:
            self._held_finalizer = self._held_finalizer or metadata["uid"]
        finalizer = FINALIZERS.get(self._world.platform)
        if finalizer in metadata.get("finalizers", []) and metadata["uid"] != self._held_finalizer:
            await self._api.delete(path_of(self._outside_the_namespace(notebook)))
            remaining = [name for name in metadata["finalizers"] if name != finalizer]
            await self._api.patch(path_of(notebook), {"metadata": {"finalizers": remaining}})

    async def _mirror_readiness(self) -> None:
        reported: dict[str, int] = {}
        async for item, gone in self._api.follow("apps/v1", "StatefulSet"):
            metadata, ready = item["metadata"], item["status"].get("readyReplicas", 0)
            if reported.pop(metadata["uid"], 0) != ready and not gone:
                path = f"{collection('kubeflow.org/v1', 'Notebook', metadata['namespace'])}/{metadata['name']}/status"
                status = {"readyReplicas": ready, "conditions": [], "containerState": {}}
                self._tasks.create_task(self._api.patch(path, {"status": status}))
            if not gone:
                reported[metadata["uid"]] = ready

    def _outside_the_namespace(self, notebook: Object) -> Object:
        """What no owner reference can reach, so that a finalizer has to remove it."""
        name, namespace = notebook["metadata"]["name"], notebook["metadata"]["namespace"]
        if self._world.platform == "openshift-ai-2":
            return manifest("oauth.openshift.io/v1", "OAuthClient", f"{name}-{namespace}-oauth-client")
        match = {"path": {"type": "PathPrefix", "value": f"/notebook/{namespace}/{name}"}}
        return manifest(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            f"nb-{namespace}-{name}",
            self._world.applications_namespace,
            metadata={"labels": {"notebook-name": name, "notebook-namespace": namespace}},
            spec={"parentRefs": [GATEWAY], "rules": [{"matches": [match]}]},
        )

    def _stateful_set(self, notebook: Object, replicas: int) -> Object:
        metadata, pod = notebook["metadata"], copy.deepcopy(notebook["spec"]["template"]["spec"])
        name = metadata["name"]
        first = pod["containers"][0]
        first.setdefault("workingDir", "/home/jovyan")
        first.setdefault("env", []).append({"name": "NB_PREFIX", "value": f"/notebook/{metadata['namespace']}/{name}"})
        if not self._world.is_openshift:
            pod.setdefault("securityContext", {"fsGroup": 100})
        labels = {"statefulset": name, "notebook-name": name, **metadata.get("labels", {})}
        annotations = {
            key: value
            for key, value in metadata.get("annotations", {}).items()
            if "notebook" not in key and "kubectl" not in key and key != STOPPED
        }
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"statefulset": name}},
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        }
        copied = metadata.get("labels") if self._world.platform == "openshift-ai-3" else None
        return _owned(notebook, "apps/v1", "StatefulSet", copied, spec=spec)


def _service(notebook: Object) -> Object:
    ports = [{"name": "http-notebook", "port": 80, "targetPort": 8888}]
    spec = {"selector": {"statefulset": notebook["metadata"]["name"]}, "ports": ports}
    return _owned(notebook, "v1", "Service", spec=spec)


def _owned(notebook: Object, api_version: str, kind: str, labels: Object | None = None, **fields: Object) -> Object:
    metadata = notebook["metadata"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": metadata["name"], "uid": metadata["uid"]}
    extra = {"labels": labels or {}, "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}
    return manifest(api_version, kind, metadata["name"], metadata["namespace"], metadata=extra, **fields)
