"""Reads Alertmanager. Nothing here can silence an alert or change one."""

from typing import Any
from urllib.parse import quote

import yaml

from gpuproof.kube.client import Client
from gpuproof.monitoring.endpoints import Source
from gpuproof.monitoring.prometheus import Json, quoted
from gpuproof.monitoring.routing import integrations, possible_receivers
from gpuproof.outcome import NotVerified
from gpuproof.site.monitoring import Endpoint


class Alertmanager:
    def __init__(self, endpoint: Endpoint, client: Client) -> None:
        self._source = Source("Alertmanager", endpoint, client)
        status = self._source.json("/api/v2/status")
        try:
            # Every value stays text, as Alertmanager reads it: `severity: no` is no boolean.
            configuration = yaml.load(status["config"]["original"], yaml.BaseLoader)
            self._route, self.integrations = _with_flags(configuration["route"]), integrations(configuration)
        except (KeyError, TypeError, AttributeError, yaml.YAMLError):
            raise NotVerified(f"{self._source.title} does not show its configuration") from None

    def receivers_of(self, rules: list[Json]) -> set[str]:
        """All that these rules' alerts could be routed to."""
        receivers = set()
        for rule in rules:
            fixed = {name: value for name, value in (rule.get("labels") or {}).items() if "{{" not in value}
            receivers |= possible_receivers(self._route, fixed | {"alertname": rule["name"]})
        return receivers

    def audience(self, rules: list[Json]) -> list[str]:
        """The receivers that their alerts could notify, each with its integrations."""
        reached = {name: self.integrations.get(name) for name in sorted(self.receivers_of(rules))}
        return [f"{name} ({', '.join(ways)})" for name, ways in reached.items() if ways]

    def alerts(self, name: str) -> list[Json]:
        """Silenced and inhibited ones too."""
        found = self._source.json("/api/v2/alerts", filter=f"alertname={quoted(name)}")
        if not isinstance(found, list):
            raise NotVerified(f"{self._source.title} gave no list of alerts")
        return found

    def describe_silence(self, identifier: str) -> str:
        silence = self._source.json(f"/api/v2/silence/{quote(identifier, safe='')}")
        return f"{identifier} by {silence.get('createdBy')} until {silence.get('endsAt')}: {silence.get('comment')}"


def _with_flags(route: dict[str, Any]) -> dict[str, Any]:
    children = [_with_flags(child) for child in route.get("routes") or []]
    return route | {"continue": route.get("continue") == "true", "routes": children}
