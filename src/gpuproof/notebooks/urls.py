"""Finds where notebooks are published, and tries each address as a stranger and as a student."""

import json
from collections.abc import Iterator

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import GATEWAY, HTTP_ROUTE, ROUTE, Object, labels_of
from gpuproof.notebooks.platforms import base_url
from gpuproof.pods.members import Finding, Member
from gpuproof.site import Site

REFUSALS = (302, 303, 307, 401, 403)
PRIVATE_PATH = "/api/kernels"  # some proxies let anyone read /api itself


def published_urls(client: Client, site: Site, platform: str, members: list[Member]) -> dict[Member, str]:
    if site.notebooks.url:
        hosts = dict.fromkeys((member.name for member in members), site.notebooks.url.rstrip("/"))
    elif platform == "openshift-ai-2":
        routes = (
            route
            for name in {m.namespace for m in members}
            for route in client.items(ROUTE, name, labels="notebook-name")
        )
        hosts = {
            labels_of(route)["notebook-name"]: f"https://{route['spec']['host']}"
            for route in routes
            if route["spec"].get("host")
        }
    else:
        hosts = dict(_behind_gateways(client, site.notebooks.applications_namespace))
    return {member: hosts[member.name] + base_url(member) for member in members if member.name in hosts}


def try_url(web: Web, url: str, site: Site, platform: str) -> Finding | None:
    reply = web.get(url + PRIVATE_PATH)
    if _lists_kernels(reply):
        return Finding(
            "auth-open", "let an anonymous request in", f"{url}{PRIVATE_PATH} answered without a login", "final"
        )
    if reply.status not in (200, *REFUSALS):  # a 200 that lists no kernels is a login page
        return Finding("route-broken", "do not answer at their published URL", f"{url}: {reply}")
    if not site.notebooks.student_token_file:
        return None
    reply = web.get(url + PRIVATE_PATH, site.notebooks.student_token_file)
    if _lists_kernels(reply):
        return None
    if reply.status not in (200, *REFUSALS):
        return Finding("route-broken", "do not answer a student at their published URL", f"{url}: {reply}")
    if platform == "openshift-ai-2":
        raise NotVerified(f"the proxy of OpenShift AI 2 may want a browser login, and did not take the token: {reply}")
    return Finding("student-refused", "refuse the student's token", f"{url}: {reply}")


def _lists_kernels(reply: Reply) -> bool:
    try:
        return reply.status == 200 and isinstance(json.loads(reply.body), list)
    except ValueError:
        return False


def _behind_gateways(client: Client, namespace: str) -> Iterator[tuple[str, str]]:
    addresses: dict[tuple[str, str], str] = {}
    for route in client.items(HTTP_ROUTE, namespace, labels="notebook-name"):
        parent = route["spec"]["parentRefs"][0]
        gateway = (parent.get("namespace", namespace), parent["name"])
        if gateway not in addresses:
            addresses[gateway] = _address(client.get(GATEWAY, *gateway) or {})
        yield labels_of(route)["notebook-name"], addresses[gateway]


def _address(gateway: Object) -> str:
    for listener in gateway.get("spec", {}).get("listeners", []):
        if listener["protocol"] == "HTTPS" and not listener.get("hostname", "*").startswith("*"):
            return f"https://{listener['hostname']}:{listener['port']}".removesuffix(":443")
    raise NotVerified("the notebooks' Gateway names no host; set notebooks.url")


def refuses_anything(web: Web, url: str) -> bool:
    """Whether a gateway asks for a login before it routes, so that a stranger cannot tell a notebook from none."""
    return web.get(f"{url}-absent{PRIVATE_PATH}").status in (200, *REFUSALS)
