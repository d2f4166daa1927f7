"""Reads Prometheus or Thanos. An answer that may be partial or is not theirs leaves a check unverified."""

import json
import time
from typing import Any
from urllib.parse import urlencode

from gpuproof.outcome import NotVerified
from gpuproof.site.monitoring import Endpoint
from gpuproof.web import Web

ATTEMPTS = 3
Json = dict[str, Any]


class Prometheus:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint, self._web = endpoint, Web(endpoint.ca_file, timeout)

    def query(self, expression: str) -> list[Json]:
        return list(self._get("query", query=expression)["result"])

    def rules(self) -> list[Json]:
        """Each with its group's interval."""
        return [
            rule | {"interval": group["interval"]} for group in self._get("rules")["groups"] for rule in group["rules"]
        ]

    def critical_alerts(self) -> set[str]:
        firing = self.query('ALERTS{alertstate="firing", severity="critical"}')
        labels = ("alertname", "namespace", "node", "pod")
        return {" ".join(each["metric"][name] for name in labels if name in each["metric"]) for each in firing}

    def _get(self, path: str, **parameters: str) -> Json:
        address = self._endpoint.url.rstrip("/")
        url = f"{address}/api/v1/{path}?{urlencode(parameters | {'partial_response': 'false'})}"
        for attempt in range(ATTEMPTS):
            time.sleep(attempt)
            reply = self._web.get(url, self._endpoint.token_file)
            if reply.status not in (0, 429) and reply.status < 500:
                break
        try:
            answer = json.loads(reply.body)
            data, warnings = dict(answer["data"]), answer.get("warnings")
        except (ValueError, KeyError, TypeError):
            raise NotVerified(f"Prometheus at {address} gave no usable answer: {reply}") from None
        if warnings:
            raise NotVerified(f"Prometheus at {address} gave a partial answer: {warnings[0]}")
        return data


def quoted(text: str) -> str:
    """As a PromQL string."""
    return json.dumps(text, ensure_ascii=False)
