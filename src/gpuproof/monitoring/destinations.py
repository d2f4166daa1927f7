"""Whether Prometheus sends alerts to an Alertmanager other than the one that the site file names."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from gpuproof.core.outcome import NotVerified, some
from gpuproof.kube.client import Client
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import PROMETHEUS, Object, name_of
from gpuproof.monitoring.alertmanager import Alertmanager
from gpuproof.monitoring.prometheus import Json, Prometheus

# The operator mounts rules in a folder named after their server. OpenShift gives its Thanos Ruler the name, and the
# Alertmanagers, of the Prometheus beside it.
RULE_FOLDER = re.compile(r"/(?:prometheus|thanos-ruler)-([^/]+)-rulefiles-\d+/")


def other_alertmanagers(
    prometheus: Prometheus, client: Client, named: Alertmanager | None, rules: Sequence[Json]
) -> str | None:
    """Why these rules' alerts may reach an Alertmanager that we do not read. None if they reach only `named`."""
    servers, are_the_evaluators = _servers(client, rules)
    for server in servers:
        title = f"Prometheus {server['metadata']['namespace']}/{name_of(server)}"
        if secret := server["spec"].get("additionalAlertManagerConfigs"):
            return f"{title} also sends alerts to the Alertmanagers in the Secret {secret['name']}"
    services = sorted({service for server in servers for service in _services(server)} if are_the_evaluators else ())
    if len(services) > bool(named):
        return _beyond(named, services)
    try:
        count, urls = _targets(prometheus, servers if are_the_evaluators else [])
    except NotVerified as reason:
        return str(reason)
    if not named:
        return _beyond(named, urls or ["an Alertmanager"]) if count else None
    if services:
        # One Service, so its URLs are the pods of one Alertmanager. That may still not be the one that we read.
        is_another = urls and named.peers and named.peers.isdisjoint(urlsplit(url).hostname for url in urls)
        return _beyond(named, services) if is_another else None
    if count is None:
        return "Prometheus does not show which Alertmanagers it sends alerts to"
    return _beyond(named, urls or [f"{count} Alertmanagers"]) if count > max(len(named.peers), 1) else None


def _servers(client: Client, rules: Sequence[Json]) -> tuple[list[Object], bool]:
    """The Prometheus objects that evaluate the rules, and True; or, where that is unknown, all of them."""
    try:
        servers = client.items(PROMETHEUS)
    except KubeError:
        return [], False
    folders = (RULE_FOLDER.search(rule.get("file") or "") for rule in rules)
    names = {folder[1] if folder else None for folder in folders}
    if names <= set(map(name_of, servers)):
        return [server for server in servers if name_of(server) in names], True
    return servers, False


def _services(server: Object) -> list[str]:
    targets = (server["spec"].get("alerting") or {}).get("alertmanagers") or []
    return [f"{target.get('namespace', server['metadata']['namespace'])}/{target['name']}" for target in targets]


def _targets(prometheus: Prometheus, servers: list[Object]) -> tuple[int | None, list[str]]:
    """How many Alertmanager replicas get each alert, if that shows, and their URLs."""
    if (urls := prometheus.alertmanager_urls()) is not None:
        return len(urls), urls
    pods = tuple(f"prometheus-{name_of(server)}-" for server in servers)

    def series_of(metric: str) -> list[Json]:
        found = prometheus.query(metric)
        return [each for each in found if each["metric"].get("pod", "").startswith(pods)] or found

    sent = series_of("prometheus_notifications_sent_total")
    urls = sorted({url for each in sent if (url := each["metric"].get("alertmanager"))})
    # The URL of a replaced pod can linger in the counter, so the gauge is the better count.
    counts = (round(float(each["value"][1])) for each in series_of("prometheus_notifications_alertmanagers_discovered"))
    return max(counts, default=len(urls) or None), urls


def _beyond(named: Alertmanager | None, places: list[str]) -> str:
    unread = "does not stand for all of that" if named else "is not set"
    return f"Prometheus sends alerts to {some(places)}, and monitoring.alertmanager {unread}"
