"""Asks for the site's consent before idle GPU pods can fire an alert that notifies someone."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuproof.core.outcome import NotVerified, RulesUnknown, some
from gpuproof.kube.client import Client
from gpuproof.monitoring.destinations import other_alertmanagers
from gpuproof.monitoring.idle_rules import fired_by_idle_pods
from gpuproof.monitoring.prometheus import Json, Prometheus
from gpuproof.monitoring.rules import alertmanager_of
from gpuproof.site import Site

HOW_TO_CONSENT = "set monitoring.notify_receivers to true to allow that"


@dataclass
class Audience:
    """Whom idle pods could notify."""

    rules: list[str]
    receivers: list[str]
    unseen: str | None = None  # why there may be others


def require_consent(site: Site, client: Client, seconds: float, also: Sequence[Json] = ()) -> None:
    """Raise NotVerified if GPU pods that idle for so long, or the rules in `also`, could notify anyone unasked."""
    settings = site.monitoring
    if settings.notify_receivers or not (settings.expected or settings.prometheus):
        return
    audience = find_audience(site, client, seconds, also)
    firing = f"firing {some(audience.rules)}"
    if audience.receivers:
        others = f". It might notify others too: {audience.unseen}" if audience.unseen else ""
        raise NotVerified(f"{firing} would notify {', '.join(audience.receivers)}; {HOW_TO_CONSENT}{others}")
    if audience.unseen:
        raise NotVerified(f"{firing} might notify someone; {HOW_TO_CONSENT}. We cannot see whom: {audience.unseen}")


def find_audience(site: Site, client: Client, seconds: float, also: Sequence[Json] = ()) -> Audience:
    prometheus, loaded = _read_rules(site, client)
    rules = [*also, *fired_by_idle_pods(loaded, seconds, site.monitoring.idle_alert)]
    audience = Audience(sorted({rule["name"] for rule in rules}), [])
    if rules:
        try:
            manager = alertmanager_of(site, client)
            audience.receivers = manager.audience(rules) if manager else []
            audience.unseen = other_alertmanagers(prometheus, client, manager, rules)
        except NotVerified as reason:
            audience.unseen = str(reason)
    return audience


def _read_rules(site: Site, client: Client) -> tuple[Prometheus, list[Json]]:
    try:
        if not site.monitoring.prometheus:
            raise NotVerified("monitoring.prometheus is not set")
        prometheus = Prometheus(site.monitoring.prometheus, client, site.monitoring.rules)
        return prometheus, prometheus.rules()
    except NotVerified as reason:
        raise RulesUnknown(
            f"idle GPU pods might fire an alert that notifies someone; {HOW_TO_CONSENT}. "
            f"We cannot see the rules: {reason}"
        ) from None
