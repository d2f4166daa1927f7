"""Reads Prometheus or Thanos. An answer that may be partial or is not theirs leaves a check unverified."""

import json
from typing import Any

from gpuproof.kube.client import Client
from gpuproof.monitoring.endpoints import Source
from gpuproof.outcome import NotApplicable, NotVerified
from gpuproof.site import Site
from gpuproof.site.monitoring import Endpoint

Json = dict[str, Any]


class Prometheus:
    def __init__(self, endpoint: Endpoint, client: Client) -> None:
        self._source = Source("Prometheus", endpoint, client)

    @classmethod
    def of(cls, site: Site, client: Client) -> "Prometheus":
        if not site.monitoring.expected:
            raise NotApplicable("the site file says that this cluster does not monitor its GPUs")
        if not site.monitoring.prometheus:
            raise NotVerified("set monitoring.prometheus, or monitoring.expected to false")
        return cls(site.monitoring.prometheus, client)

    def query(self, expression: str, at: float | None = None) -> list[Json]:
        return self._get("query", "result", query=expression, **({"time": str(at)} if at else {}))

    def now(self) -> float:
        """By its own clock, which stamps its samples."""
        return float(self.query("vector(time())")[0]["value"][1])

    def rules(self) -> list[Json]:
        """Each with its group's interval."""
        groups = self._get("rules", "groups")
        return [rule | {"interval": group["interval"]} for group in groups for rule in group["rules"]]

    def critical_alerts(self) -> set[str]:
        firing = self.query('ALERTS{alertstate="firing", severity="critical"}')
        labels = ("alertname", "namespace", "node", "pod")
        return {" ".join(each["metric"][name] for name in labels if name in each["metric"]) for each in firing}

    def _get(self, path: str, key: str, **parameters: str) -> list[Json]:
        answer = self._source.json(f"/api/v1/{path}", **parameters, partial_response="false")
        try:
            found, warnings = list(answer["data"][key]), answer.get("warnings")
        except (KeyError, TypeError):
            raise NotVerified(f"{self._source.title} gave no usable answer: {str(answer)[:160]}") from None
        if warnings:
            raise NotVerified(f"{self._source.title} gave a partial answer: {warnings[0]}")
        return found


def quoted(text: str) -> str:
    """As a PromQL string."""
    return json.dumps(text, ensure_ascii=False)
