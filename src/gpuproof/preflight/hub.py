"""What `init` finds of a JupyterHub, and what `doctor` foresees on one. Neither starts a server."""

from collections.abc import Iterator
from contextlib import suppress

from gpuproof.core.outcome import some
from gpuproof.core.web import is_loopback
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.jupyterhub import namespaces_of_hubs
from gpuproof.kube.kinds import Kind, Object, name_of
from gpuproof.kube.permissions import Need
from gpuproof.notebooks.platforms.jupyterhub import JupyterHub
from gpuproof.preflight.lines import Line
from gpuproof.site.values import show_duration

TOKEN_FILE = "hub-token"
INGRESS = Kind("Ingress", "networking.k8s.io/v1", "ingresses")
IN_THE_HUBS_NAMESPACE = (
    *(Need(kind, ("list", "watch")) for kind in (kinds.POD, kinds.VOLUME_CLAIM, kinds.EVENT)),
    Need(kinds.POD, ("get",), "log"),
    Need(kinds.POD, ("get", "create"), "exec"),
)


def examine_hub(platform: JupyterHub) -> Iterator[Line]:
    client, hub = platform.client, platform.api.settings
    lacking = [
        f"{verb} {need.resource}"
        for need in IN_THE_HUBS_NAMESPACE
        for verb in need.verbs
        if not client.may(verb, need.kind, hub.namespace, need.subresource)
    ]
    if lacking:
        yield Line("missing", f"in {hub.namespace}, we may not {some(lacking)}; see examples/rbac-jupyterhub.yaml")
    found = [name for name in namespaces_of_hubs(client) if name != hub.namespace]
    with suppress(Forbidden):
        if client.get(kinds.NAMESPACE, None, hub.namespace) is None:
            elsewhere = f"; a hub runs in {some(found)}" if found else ""
            yield Line("missing", f"notebooks.hub.namespace: the namespace {hub.namespace} does not exist{elsewhere}")
    if platform.api.url.startswith("http://") and not is_loopback(platform.api.url):
        yield Line("ok", "the hub's token would be sent unencrypted; use https:// unless this runs in the cluster")
    profile = f"the profile {hub.profile}" if hub.profile else "the default profile"
    yield Line("ok", f"only a first notebook shows whether {profile} exists and claims {platform.site.scale.claim}")
    timeouts = f"start_timeout ({show_duration(hub.start_timeout)}) or http_timeout ({show_duration(hub.http_timeout)})"
    yield Line("ok", f"the hub does not tell its timeouts; correct notebooks.hub if it has a shorter {timeouts}")


def draft_hub(client: Client, notebooks: Object) -> Iterator[str]:
    """Add a hub to the drafted `notebooks` section, unless another platform is there, and yield what to check."""
    published = notebooks.pop("hub", {})
    if not (namespaces := namespaces_of_hubs(client)):
        return
    if notebooks["platform"] != "none":
        yield f"a JupyterHub runs in {some(namespaces)} too; to test it, write a second site file with notebooks.hub"
        return
    namespace, url = namespaces[0], _address_of(client, namespaces[0])
    notebooks["platform"] = JupyterHub.name
    notebooks["hub"] = {"url": url, "token_file": TOKEN_FILE, "namespace": namespace, "profile": None} | published
    if namespaces[1:]:
        yield f"hubs also run in {some(namespaces[1:])}; this file is for the one in {namespace}"
    yield (
        f"the hub's token will be sent to {url}, which was read from the cluster; make sure that it is the hub's"
        if url
        else "set notebooks.hub.url to the address at which students open the hub"
    )
    yield f"put a token of the hub into the file {TOKEN_FILE}; gpuproof doctor prints the Helm values that make one"
    yield "set notebooks.hub.profile to the class's profile, and start_timeout to the hub's if that is not 5m"


def _address_of(client: Client, namespace: str) -> str | None:
    """From the chart's Ingress, or else its load balancer."""
    with suppress(Forbidden):
        for spec in (each["spec"] for each in client.items(INGRESS, namespace, labels="app=jupyterhub")):
            for rule in (rule for rule in spec.get("rules", []) if rule.get("host", "*")[0] != "*"):
                paths = rule.get("http", {}).get("paths") or [{}]
                return f"https://{rule['host']}{paths[0].get('path', '')}".rstrip("/*")
    with suppress(Forbidden):
        for service in (each for each in client.items(kinds.SERVICE, namespace) if name_of(each) == "proxy-public"):
            ports = {each.get("name"): each["port"] for each in service["spec"]["ports"]}
            for place in service.get("status", {}).get("loadBalancer", {}).get("ingress", []):
                scheme, usual = ("https", 443) if "https" in ports else ("http", 80)
                port, host = ports.get(scheme, usual), place.get("hostname") or place["ip"]
                return f"{scheme}://{f'[{host}]' if ':' in host else host}{f':{port}' if port != usual else ''}"
    return None
