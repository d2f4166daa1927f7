"""What OpenShift would put around the real node: a user for each pod, volumes, and a router with a login."""

from pathlib import Path

import aiohttp
from aiohttp import web

from gpuproof.sandbox.api import Api, Object, manifest
from gpuproof.sandbox.control_plane import admission
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.world.settings import NAMESPACE
from selftests.node.machinery.worker import NODE

USER = 1000680000  # in no image's /etc/passwd
STORAGE_CLASS = "node-local"
VOLUMES = Path("/var/lib/volumes")
SMALL_REQUESTS = {"cpu": "5m", "memory": "16Mi"}


async def _admit(pod: Object) -> None:
    """As restricted-v2 and the resource override do. Limits stay; small requests let 200 pods fit on one machine."""
    pod["spec"]["securityContext"] = {"runAsUser": USER, "fsGroup": USER} | pod["spec"].get("securityContext", {})
    # A server that is still starting ignores SIGTERM, and each such ending would cost the tests half a minute.
    pod["spec"]["terminationGracePeriodSeconds"] = min(pod["spec"]["terminationGracePeriodSeconds"], 5)
    for container in pod["spec"]["containers"]:
        container["resources"].setdefault("requests", {}).update(SMALL_REQUESTS)


CONSTRAINTS = admission.Webhook("constraints.openshift.example", "", "pods", _admit)


def objects(port: int, credentials: Credentials) -> list[Object]:
    client = {"url": f"https://127.0.0.1:{port}/{CONSTRAINTS.name}", "caBundle": credentials.ca_bundle}
    ours = {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}}
    return [
        admission.webhook(CONSTRAINTS.name, client, "", "pods", namespaceSelector=ours, timeoutSeconds=30),
        manifest("storage.k8s.io/v1", "StorageClass", STORAGE_CLASS, provisioner="local.sandbox.example"),
    ]


def routes(api_port: int, credentials: Credentials, session: aiohttp.ClientSession) -> list[web.RouteDef]:
    async def forward(request: web.Request) -> web.Response:
        """A student's request reaches the real Jupyter through the API server's Service proxy."""
        if request.headers.get("Authorization") != f"Bearer {credentials.student_token}":
            raise web.HTTPFound("/oauth/start")
        service = "/api/v1/namespaces/{namespace}/services/{name}:http-notebook".format_map(request.match_info)
        async with session.get(
            f"https://127.0.0.1:{api_port}{service}/proxy{request.path}",
            headers={"Authorization": f"Bearer {credentials.system_token}"},
            ssl=credentials.client_tls(),
        ) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    return [*admission.routes([CONSTRAINTS]), web.get("/notebook/{namespace}/{name}/{rest:.*}", forward)]


async def provision(api: Api) -> None:
    """Each volume starts as root's, so only the kubelet's handling of fsGroup lets a pod write to it."""
    on_the_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE.name]}
    async for claim, _ in api.follow("v1", "PersistentVolumeClaim"):
        folder = VOLUMES / f"pvc-{claim['metadata']['uid']}"
        if claim["spec"].get("storageClassName") != STORAGE_CLASS or folder.exists():
            continue
        folder.mkdir(parents=True)
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
            "storageClassName": STORAGE_CLASS,
        }
        await api.create(manifest("v1", "PersistentVolume", folder.name, spec=spec))
