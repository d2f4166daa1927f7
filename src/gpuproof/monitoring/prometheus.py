"""Reads Prometheus or Thanos. An answer that may be partial or is not theirs leaves a check unverified."""

import json
from typing import Any

from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.kube.client import Client
from gpuproof.monitoring.endpoints import Refused, Source
from gpuproof.site import Site
from gpuproof.site.monitoring import Endpoint

Json = dict[str, Any]


class Prometheus:
    """The query API, and the rules API where that is another server."""

    def __init__(self, endpoint: Endpoint, client: Client, rules: Endpoint | None = None) -> None:
        self._source = Source("Prometheus", endpoint, client)
        self._evaluator = Source("The rules API", rules, client) if rules else self._source

    @classmethod
    def of(cls, site: Site, client: Client) -> "Prometheus":
        if not site.monitoring.expected:
            raise NotApplicable("the site file says that this cluster does not monitor its GPUs")
        if not site.monitoring.prometheus:
            raise NotVerified("set monitoring.prometheus, or monitoring.expected to false")
        return cls(site.monitoring.prometheus, client, site.monitoring.rules)

    def query(self, expression: str, at: float | None = None, *, can_shrink: bool = False) -> list[Json]:
        return _get(self._source, "query", "result", can_shrink, query=expression, **({"time": str(at)} if at else {}))

    def now(self) -> float:
        """By its own clock, which stamps its samples."""
        return self._clock()[0]

    def newest(self) -> float:
        """The latest moment that it answers for. VictoriaMetrics stays 30 seconds behind its clock."""
        return self._clock()[1]

    def _clock(self) -> tuple[float, float]:
        try:
            stamp, value = self.query("vector(time())")[0]["value"]
            return float(stamp), float(value)
        except (LookupError, TypeError, ValueError):
            raise NotVerified(f"{self._source.title} does not tell its time") from None

    def rules(self) -> list[Json]:
        """Each with its group's interval and file."""
        groups, title = _get(self._evaluator, "rules", "groups"), self._evaluator.title
        if not groups:  # VictoriaMetrics answers so, whatever vmalert evaluates
            raise NotVerified(
                f"{title} shows no rules at all; if another server evaluates them, name it in monitoring.rules, "
                "or start VictoriaMetrics with -vmalert.proxyURL"
            )
        try:
            return [_with_its_group(rule, group) for group in groups for rule in group["rules"] or []]
        except (KeyError, TypeError, ValueError) as error:
            raise NotVerified(f"{title} gave rules that we cannot read: {error!r}") from None

    def alertmanager_urls(self) -> list[str] | None:
        """One for each replica that it sends alerts to. None from a server that does not tell, such as Thanos."""
        try:
            return sorted(each["url"] for each in _get(self._evaluator, "alertmanagers", "activeAlertmanagers"))
        except Refused:
            return None

    def critical_alerts(self) -> set[str]:
        firing = self.query('ALERTS{alertstate="firing", severity="critical"}')
        labels = ("alertname", "namespace", "node", "pod")
        return {" ".join(each["metric"][name] for name in labels if name in each["metric"]) for each in firing}


def _get(source: Source, path: str, key: str, can_shrink: bool = False, /, **parameters: str) -> list[Json]:
    answer = source.json(f"/api/v1/{path}", can_shrink, **parameters, partial_response="false")
    try:
        found, warnings = list(answer["data"][key]), answer.get("warnings")
    except (KeyError, TypeError):
        raise NotVerified(f"{source.title} gave no usable answer: {str(answer)[:160]}") from None
    if warnings:
        raise NotVerified(f"{source.title} gave a partial answer: {warnings[0]}")
    if answer.get("isPartial"):  # a VictoriaMetrics cluster says it so
        raise NotVerified(f"{source.title} gave a partial answer")
    return found


def _with_its_group(rule: Json, group: Json) -> Json:
    needed = ("type", "name", "query", *(["duration"] if rule["type"] == "alerting" else []))
    if missing := [field for field in needed if field not in rule]:
        raise KeyError(*missing)
    lingers = rule.get("keepFiringFor") or rule.get("keep_firing_for") or 0  # the second is vmalert's spelling
    return rule | {"interval": float(group["interval"]), "file": group.get("file"), "keepFiringFor": lingers}


def quoted(text: str) -> str:
    """As a PromQL string."""
    return json.dumps(text, ensure_ascii=False)
