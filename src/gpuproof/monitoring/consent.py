"""Asks for the site's consent before idle GPU pods can fire an alert that notifies someone."""

from collections.abc import Sequence

from gpuproof.kube.client import Client
from gpuproof.monitoring import rules
from gpuproof.monitoring.prometheus import Json, Prometheus
from gpuproof.outcome import NotVerified, RulesUnknown
from gpuproof.site import Site


def require_consent(site: Site, client: Client, seconds: float, also: Sequence[Json] = ()) -> None:
    if site.monitoring.notify_receivers or not site.monitoring.expected:
        return
    try:
        loaded = Prometheus.of(site, client).rules()
    except NotVerified as reason:
        raise RulesUnknown(str(reason)) from None
    rules.require_consent([*also, *rules.alerts_on_activity(loaded, seconds)], site, client)
