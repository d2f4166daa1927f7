"""Simulated mutating webhooks, which the real API server calls."""

import base64
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web

from gpuproof.sandbox.api import Object, manifest


class Denied(Exception):
    """A webhook refuses the object."""

    def __init__(self, message: str, code: int = 400, reason: str = "") -> None:
        super().__init__(message)
        self.status = {"code": code, "reason": reason, "message": message}


@dataclass(frozen=True)
class Webhook:
    """A function that may change, or refuse, each new object of one kind."""

    name: str
    group: str
    resource: str
    mutate: Callable[[Object], Awaitable[None]]
    selector: Object = field(default_factory=dict)
    reads_request: bool = False  # then it is given the whole request, with its user and `dryRun`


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


def configuration(hook: Webhook, port: int, ca_bundle: str) -> Object:
    client = {"url": f"https://127.0.0.1:{port}/{hook.name}", "caBundle": ca_bundle}
    return webhook(hook.name, client, hook.group, hook.resource, objectSelector=hook.selector)


def routes(hooks: list[Webhook]) -> list[web.RouteDef]:
    return [web.post(f"/{hook.name}", _reviewer(hook)) for hook in hooks]


def _reviewer(hook: Webhook) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def review(request: web.Request) -> web.Response:
        asked = (await request.json())["request"]
        item = asked["object"]
        try:
            await hook.mutate(asked if hook.reads_request else item)
        except Denied as denial:
            verdict = {"allowed": False, "status": denial.status}
        else:
            patch = json.dumps(
                [
                    {"op": "replace", "path": f"/{key}", "value": item[key]}
                    for key in ("metadata", "spec")
                    if key in item
                ]
            )
            verdict = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        response = {"uid": asked["uid"], **verdict}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    return review
