"""Simulated mutating webhooks, called by the real API server: OpenShift AI's for notebooks, and Kueue's."""

import base64
import json
from collections.abc import Awaitable, Callable

from aiohttp import web

from gpuproof.sandbox.api import Api, Object, collection, manifest, path_of
from gpuproof.sandbox.notebooks import AUTH_ANNOTATIONS, LOCK, STOPPED
from gpuproof.sandbox.registry import STREAM_REPOSITORY, STREAM_TAGS, STREAMS, SYSTEM_IMAGE
from gpuproof.sandbox.world import World

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
QUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}
SIDECARS = {"openshift-ai-2": "oauth-proxy", "openshift-ai-3": "kube-rbac-proxy"}


class Denied(Exception):
    pass


def webhook(name: str, client: Object, group: str, resource: str, **more: object) -> Object:
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}
    hook = {
        "name": name,
        "clientConfig": client,
        "rules": [rule],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **more,
    }
    return manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", name, webhooks=[hook])


class Webhooks:
    def __init__(self, api: Api, world: World) -> None:
        self._api, self._world = api, world
        self.routes = [web.post("/notebook", _reviewer(self._notebook)), web.post("/pod", _reviewer(self._queued_pod))]
        self.routes.append(web.post("/job", _reviewer(self._queued_job)))

    def configurations(self, port: int, ca_bundle: str) -> list[Object]:
        paths = ("pod", "job", "notebook")
        pods, jobs, notebooks = ({"url": f"https://127.0.0.1:{port}/{p}", "caBundle": ca_bundle} for p in paths)
        queued = {"matchExpressions": [{"key": QUEUE_LABEL, "operator": "Exists"}]}
        hooks = [webhook("mpod.kueue.x-k8s.io", pods, "", "pods", objectSelector=queued)]
        if self._world.suspends_jobs:
            hooks.append(webhook("mjob.kueue.x-k8s.io", jobs, "batch", "jobs"))
        if self._world.is_openshift and self._world.controllers_run:
            hooks.append(webhook("notebooks.opendatahub.io", notebooks, "kubeflow.org", "notebooks"))
        return hooks

    async def admit_from_queue(self) -> None:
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

    async def _notebook(self, notebook: Object) -> None:
        name, pod = notebook["metadata"]["name"], notebook["spec"]["template"]["spec"]
        annotations = notebook["metadata"].setdefault("annotations", {})
        annotations.setdefault(STOPPED, LOCK)
        if selection := annotations.get("notebooks.opendatahub.io/last-image-selection"):
            container = next((each for each in pod["containers"] if each["name"] == name), None)
            if container is None:
                raise Denied(f"no container found matching the notebook name {name}")
            if selection.count(":") != 1:
                raise Denied("invalid image selection format")
            stream, tag = selection.split(":")
            if stream in STREAMS and tag in STREAM_TAGS:
                container["image"] = f"{STREAM_REPOSITORY}/{selection}"
        if profile := annotations.get("opendatahub.io/hardware-profile-name"):
            namespace = annotations.get("opendatahub.io/hardware-profile-namespace", notebook["metadata"]["namespace"])
            profiles = collection("infrastructure.opendatahub.io/v1", "HardwareProfile", namespace)
            if not await self._api.get(f"{profiles}/{profile}"):
                raise Denied(f"hardware profile '{profile}' not found in namespace '{namespace}'")
        if annotations.get(AUTH_ANNOTATIONS[self._world.platform]) == "true":
            pod["serviceAccountName"] = name
            pod["containers"].append(_sidecar(SIDECARS[self._world.platform]))


def _sidecar(name: str) -> Object:
    amounts = {"cpu": "100m", "memory": "64Mi"}
    return {
        "name": name,
        "image": SYSTEM_IMAGE,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _reviewer(mutate: Callable[[Object], Awaitable[None]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def review(request: web.Request) -> web.Response:
        asked = (await request.json())["request"]
        item = asked["object"]
        try:
            await mutate(item)
        except Denied as denial:
            verdict = {"allowed": False, "status": {"code": 400, "message": str(denial)}}
        else:
            patch = json.dumps(
                [{"op": "replace", "path": f"/{key}", "value": item[key]} for key in ("metadata", "spec")]
            )
            verdict = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        response = {"uid": asked["uid"], **verdict}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    return review
