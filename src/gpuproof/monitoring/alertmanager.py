"""Reads Alertmanager. Nothing here can silence an alert or change one."""

from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import quote, urlsplit

import yaml

from gpuproof.core.outcome import NotVerified
from gpuproof.kube.client import Client
from gpuproof.monitoring.endpoints import Source
from gpuproof.monitoring.prometheus import Json, quoted
from gpuproof.monitoring.routing import Match, integrations, possible_receivers, possible_routes
from gpuproof.monitoring.time_intervals import muting, names_an_interval, time_intervals
from gpuproof.site.monitoring import Endpoint


class Alertmanager:
    """One Alertmanager, with the configuration that it had when it was read."""

    def __init__(self, source: Source, configuration: Json, peers: set[str | None]) -> None:
        self._source, self.peers = source, peers  # the hosts of its replicas; one that runs alone may list none
        self._route, self.integrations = _with_flags(configuration["route"]), integrations(configuration)
        self._intervals = time_intervals(configuration)

    @classmethod
    def read(cls, endpoint: Endpoint, client: Client) -> Self:
        source = Source("Alertmanager", endpoint, client)
        status = source.json("/api/v2/status")
        try:
            # Every value stays text, as Alertmanager reads it: `severity: no` is no boolean.
            configuration = yaml.load(status["config"]["original"], yaml.BaseLoader)
            peers = (status.get("cluster") or {}).get("peers") or []
            return cls(source, configuration, {urlsplit(f"//{peer['address']}").hostname for peer in peers})
        except (KeyError, TypeError, ValueError, AttributeError, yaml.YAMLError):
            raise NotVerified(f"{source.title} does not show its configuration") from None

    def receivers_of(self, rules: list[Json]) -> set[str]:
        """All that these rules' alerts could be routed to."""
        return {name for rule in rules for name in possible_receivers(self._route, _fixed_labels(rule))}

    def audience(self, rules: list[Json]) -> list[str]:
        """The receivers that their alerts could notify, each with its integrations."""
        reached = {name: self.integrations.get(name) for name in sorted(self.receivers_of(rules))}
        return [f"{name} ({', '.join(ways)})" for name, ways in reached.items() if ways]

    def alerts(self, name: str) -> list[Json]:
        """Silenced and inhibited ones too."""
        return self._list("/api/v2/alerts", name)

    def muting_of(self, alert: Json) -> str | None:
        """How time intervals keep the alert from every receiver that has an integration. None if one gets it."""
        heard = {each["name"] for each in alert["receivers"] if self.integrations.get(each["name"])}
        matches = [each for each in possible_routes(self._route, alert["labels"], "") if each.receiver in heard]
        if self._intervals and not matches:
            raise NotVerified(f"we cannot tell by which route the alert reaches {', '.join(sorted(heard))}")
        if not any(names_an_interval(match.route) for match in matches):
            return None
        if intervals := self._muted_in_groups(alert, heard):
            return f"muted by the time interval {', '.join(intervals)}"
        # Prometheus sends a firing alert again and again, so this is about now by Alertmanager's own clock.
        return self._muting(matches, datetime.fromisoformat(alert["updatedAt"]))

    def foreseen_muting(self, rules: list[Json]) -> str | None:
        """The same for the alerts that these rules would fire now."""
        matches = [match for rule in rules for match in possible_routes(self._route, _fixed_labels(rule))]
        return self._muting([each for each in matches if self.integrations.get(each.receiver)], datetime.now(UTC))

    def describe_silence(self, identifier: str) -> str:
        silence = self._source.json(f"/api/v2/silence/{quote(identifier, safe='')}")
        return f"{identifier} by {silence.get('createdBy')} until {silence.get('endsAt')}: {silence.get('comment')}"

    def _muting(self, matches: list[Match], at: datetime) -> str | None:
        mutings, doubt = list[str | None](), None
        for match in matches:
            try:
                mutings.append(muting(match.route, self._intervals, at))
            except NotVerified as reason:
                doubt = reason
                continue
            if match.is_certain and not mutings[-1]:
                return None
        if doubt:
            raise doubt
        if any(mutings) and not all(mutings):
            raise NotVerified(f"we cannot tell whether the alert takes a route that is {next(filter(None, mutings))}")
        return next(iter(mutings), None)

    def _muted_in_groups(self, alert: Json, receivers: set[str]) -> list[str]:
        """Only the groups tell, from 0.28 on; the list of alerts calls a muted alert active."""
        intervals = [
            each["status"].get("mutedBy") or []
            for group in self._list("/api/v2/alerts/groups", alert["labels"]["alertname"])
            for each in group["alerts"]
            if group["receiver"]["name"] in receivers and each["fingerprint"] == alert["fingerprint"]
        ]
        is_in_every_group = len(intervals) >= sum(each["name"] in receivers for each in alert["receivers"])
        return sorted({name for names in intervals for name in names}) if is_in_every_group and all(intervals) else []

    def _list(self, path: str, alert: str) -> list[Json]:
        found = self._source.json(path, filter=f"alertname={quoted(alert)}")
        if not isinstance(found, list):
            raise NotVerified(f"{self._source.title} gave no list at {path}")
        return found


def _fixed_labels(rule: Json) -> dict[str, str]:
    fixed = {name: value for name, value in (rule.get("labels") or {}).items() if "{{" not in value}
    return fixed | {"alertname": rule["name"]}


def _with_flags(route: dict[str, Any]) -> dict[str, Any]:
    children = [_with_flags(child) for child in route.get("routes") or []]
    return route | {"continue": route.get("continue") == "true", "routes": children}
