"""A simulated kube-state-metrics, for the pods that are on nodes now."""

import json
import re
from collections.abc import Iterator

from aiohttp import web
from kubernetes.utils import parse_quantity

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.nodes.kubelet import Kubelets


def series(name: str, **labels: object) -> str:
    return name + "{" + ",".join(f"{key}={json.dumps(str(value))}" for key, value in labels.items()) + "}"


def routes(kubelets: Kubelets) -> list[web.RouteDef]:
    async def metrics(request: web.Request) -> web.Response:
        pods = kubelets.pods()
        lines = (
            line for pod in pods for line in _lines(pod.item, any(each.is_running for each in pod.containers.values()))
        )
        return web.Response(text="".join(lines))

    return [web.get("/state", metrics)]


def _lines(pod: Object, is_running: bool) -> Iterator[str]:
    metadata, spec = pod["metadata"], pod["spec"]
    who = {"namespace": metadata["namespace"], "pod": metadata["name"]}
    owner: Object = next((each for each in metadata.get("ownerReferences", []) if each.get("controller")), {})
    made_by = {f"created_by_{key}": owner.get(key, "<none>") for key in ("kind", "name")}
    yield f"{series('kube_pod_status_phase', **who, phase='Running')} {int(is_running)}\n"
    yield f"{series('kube_pod_info', **who, node=spec['nodeName'], **made_by)} 1\n"
    own = {"label_" + re.sub(r"\W", "_", key): value for key, value in metadata.get("labels", {}).items()}
    yield f"{series('kube_pod_labels', **who, **own)} 1\n"
    for container in spec["containers"]:
        for resource, amount in container.get("resources", {}).get("requests", {}).items():
            labels = {"container": container["name"], "resource": re.sub(r"\W", "_", resource)}
            yield f"{series('kube_pod_container_resource_requests', **who, **labels)} {parse_quantity(amount):f}\n"
