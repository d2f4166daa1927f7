"""Kubeflow's notebook controller, which makes a StatefulSet and a Service for each Notebook."""

import asyncio
import copy
from abc import abstractmethod

from aiohttp import web

from gpuproof.sandbox.api import Object, collection, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Webhook
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms import istio
from gpuproof.sandbox.platforms.base import Platform
from gpuproof.sandbox.platforms.jupyter import Jupyter
from gpuproof.sandbox.platforms.router import Logins, Router, logged_in

STOPPED = "kubeflow-resource-stopped"
NOTEBOOK_KIND = "kubeflow.org/v1 Notebook"


class NotebookController(Platform):
    """The controller that Kubeflow and OpenShift AI share."""

    adds_fs_group = False
    labels_stateful_sets = False

    def routes_in_pods(self) -> list[web.RouteDef]:
        return Jupyter(self._kubelets, self._world).routes()

    def published_routes(self) -> list[web.RouteDef]:
        return Router(self._kubelets, self._world, self._logins()).routes()

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._mirror_readiness(tasks))
        changes: dict[str, asyncio.Queue[Object | None]] = {}
        async for notebook, gone in self._api.follow("kubeflow.org/v1", "Notebook"):
            uid = notebook["metadata"]["uid"]
            if uid not in changes:
                changes[uid] = asyncio.Queue()
                tasks.create_task(self._look_after(changes[uid]))
            changes[uid].put_nowait(None if gone else notebook)
            if gone:
                del changes[uid]

    async def _look_after(self, changes: asyncio.Queue[Object | None]) -> None:
        replicas = None
        while notebook := await changes.get():
            metadata = notebook["metadata"]
            if "deletionTimestamp" in metadata:
                await self._finalize(notebook)
                continue
            wanted = 0 if STOPPED in metadata.get("annotations", {}) else 1
            if replicas is None:
                await self._create(notebook, wanted)
            elif wanted != replicas:
                await self._api.patch(path_of(self._stateful_set(notebook, wanted)), {"spec": {"replicas": wanted}})
            replicas = wanted

    async def _create(self, notebook: Object, replicas: int) -> None:
        await self._api.create(self._stateful_set(notebook, replicas))
        await self._api.create(service(notebook, "", {"name": "http-notebook", "port": 80, "targetPort": 8888}))

    async def _finalize(self, notebook: Object) -> None:
        """All that Kubeflow makes has an owner, and the garbage collector removes it."""

    @abstractmethod
    def _logins(self) -> Logins:
        """Who is asked to log in, and where."""

    async def _mirror_readiness(self, tasks: asyncio.TaskGroup) -> None:
        reported: dict[str, int] = {}
        async for item, gone in self._api.follow("apps/v1", "StatefulSet"):
            metadata, ready = item["metadata"], item["status"].get("readyReplicas", 0)
            if reported.pop(metadata["uid"], 0) != ready and not gone:
                path = f"{collection('kubeflow.org/v1', 'Notebook', metadata['namespace'])}/{metadata['name']}/status"
                status = {"readyReplicas": ready, "conditions": [], "containerState": {}}
                tasks.create_task(self._api.patch(path, {"status": status}))
            if not gone:
                reported[metadata["uid"]] = ready

    def _stateful_set(self, notebook: Object, replicas: int) -> Object:
        metadata, pod = notebook["metadata"], copy.deepcopy(notebook["spec"]["template"]["spec"])
        name = metadata["name"]
        first = pod["containers"][0]
        first.setdefault("workingDir", "/home/jovyan")
        first.setdefault("env", []).append({"name": "NB_PREFIX", "value": f"/notebook/{metadata['namespace']}/{name}"})
        if self.adds_fs_group:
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
        copied = metadata.get("labels") if self.labels_stateful_sets else None
        return owned(notebook, "apps/v1", "StatefulSet", copied, spec=spec)


class Kubeflow(NotebookController):
    """Kubeflow Notebooks, behind the site's own ingress or under Istio. Either asks everyone to log in."""

    name = "kubeflow"
    namespace = "kubeflow"
    adds_fs_group = True
    carries_dra_claims = False

    @property
    def kinds(self) -> tuple[str, ...]:
        return (NOTEBOOK_KIND, *(istio.KINDS if self._world.has_istio else ()))

    def objects(self) -> list[Object]:
        return [istio.owner_policy()] * self._world.has_istio

    def webhooks(self) -> list[Webhook]:
        return [istio.INJECTOR] * self._world.has_istio

    def site_keys(self) -> Object:
        return {"notebooks.url": f"https://127.0.0.1:{self._router_port}"}

    def _logins(self) -> Logins:
        async def log_in(request: web.Request, pod: Pod | None = None) -> None:
            await logged_in(self._api, request)

        return Logins(at_the_gateway=log_in) if self._world.has_istio else Logins(at_the_notebook=log_in)

    async def _create(self, notebook: Object, replicas: int) -> None:
        await super()._create(notebook, replicas)
        if self._world.has_istio:
            name, namespace = notebook["metadata"]["name"], notebook["metadata"]["namespace"]
            route = owned(notebook, istio.NETWORKING, "VirtualService", spec=istio.route_spec(name, namespace))
            route["metadata"]["name"] = f"notebook-{namespace}-{name}"
            await self._api.create(route)


def service(notebook: Object, suffix: str, port: Object) -> Object:
    spec = {"selector": {"statefulset": notebook["metadata"]["name"]}, "ports": [port]}
    return owned(notebook, "v1", "Service", suffix=suffix, spec=spec)


def owned(
    notebook: Object, api_version: str, kind: str, labels: Object | None = None, *, suffix: str = "", **fields: object
) -> Object:
    metadata = notebook["metadata"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": metadata["name"], "uid": metadata["uid"]}
    extra = {"labels": labels or {}, "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}
    return manifest(api_version, kind, metadata["name"] + suffix, metadata["namespace"], metadata=extra, **fields)
