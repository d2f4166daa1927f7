"""Finds where a cluster publishes its Prometheus and Alertmanager."""

from contextlib import suppress

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import PROMETHEUS, PROMETHEUS_RULE, ROUTE, Object

OPENSHIFT = "openshift-monitoring"
ROUTES = {"prometheus": "thanos-querier", "alertmanager": "alertmanager-main"}


def find_endpoints(client: Client, ca_file: str | None) -> Object:
    """Site keys under `monitoring`. Only OpenShift's own routes are given the cluster's token."""
    found: Object = {}
    with suppress(Forbidden):
        found |= _operated(client)
    with suppress(Forbidden):
        hosts = {
            name: (client.get(ROUTE, OPENSHIFT, name) or {}).get("spec", {}).get("host") for name in ROUTES.values()
        }
        trust = {"cluster_token": True, **({"ca_file": ca_file} if ca_file else {})}
        found |= {key: {"url": f"https://{hosts[name]}", **trust} for key, name in ROUTES.items() if hosts.get(name)}
    return found


def gpu_alerts(client: Client) -> list[str]:
    groups = (group for item in client.items(PROMETHEUS_RULE) for group in item["spec"].get("groups", []))
    rules = (rule for group in groups for rule in group.get("rules", []))
    return sorted({rule["alert"] for rule in rules if "alert" in rule and "dcgm" in str(rule["expr"]).lower()})


def rule_home(client: Client) -> tuple[str, dict[str, str]] | None:
    """A namespace and labels with which the cluster's Prometheus would load a PrometheusRule."""
    if not (server := _server(client)):
        return None
    return server["metadata"]["namespace"], server["spec"].get("ruleSelector", {}).get("matchLabels", {})


def _server(client: Client) -> Object | None:
    servers = client.items(PROMETHEUS)
    return min(servers, key=lambda server: server["metadata"]["namespace"] != OPENSHIFT, default=None)


def _operated(client: Client) -> Object:
    """The Prometheus operator makes a Service beside each server, as under kube-prometheus-stack."""
    if not (server := _server(client)):
        return {}
    spec, home = server["spec"], server["metadata"]["namespace"]
    service = f"{home}/{spec.get('serviceName', 'prometheus-operated')}:9090{spec.get('routePrefix', '').rstrip('/')}"
    found = {"prometheus": {"service": service}}
    for target in spec.get("alerting", {}).get("alertmanagers", [])[:1]:
        place = f"{target.get('namespace', home)}/{target['name']}:{target['port']}"
        found["alertmanager"] = {"service": place + target.get("pathPrefix", "").rstrip("/")}
    return found
