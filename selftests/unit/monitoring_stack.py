"""A Prometheus and an Alertmanager that answer from tables, for tests that need no cluster."""

import json
from urllib.parse import parse_qs, urlsplit

import yaml

from gpuproof.core.web import Reply
from gpuproof.kube.errors import Forbidden
from gpuproof.site import Site

IDLE = "DCGM_FI_DEV_GPU_UTIL < 1"
MAIL = {"name": "mail", "email_configs": [{"to": "admins@example.org"}]}


def alerting(query=IDLE, name="Idle", wait=0, **more):
    labels = {"severity": "warning"}
    return {"type": "alerting", "name": name, "query": query, "duration": wait, "labels": labels, "health": "ok"} | more


def answer(**data):
    return {"status": "success", "data": data}


class Stack:
    """It also stands in for the API client. A page that is a number is that HTTP status."""

    timeout = 1

    def __init__(self, monkeypatch):
        self.pages, self.series, self.servers = {}, {}, []
        self.load(alerting())
        self.send_to("10.0.0.1")
        self.configure({"receiver": "mail"})
        monkeypatch.setattr("gpuproof.core.web.Web.get", lambda _, url, *__: self._get(url))
        monkeypatch.setattr(
            "gpuproof.core.web.ssl.create_default_context", lambda: None
        )  # loading the authorities is slow
        monkeypatch.setattr("gpuproof.monitoring.endpoints.ATTEMPTS", 1)

    def site(self, **keys):
        endpoints = {name: {"url": f"http://{name}"} for name in ("prometheus", "alertmanager")}
        return Site.model_validate({"context": "any", "monitoring": endpoints | keys})

    def load(self, *rules, host="prometheus", folder="prometheus-k8s-rulefiles-0"):
        group = {"interval": 30, "file": f"/etc/prometheus/rules/{folder}/gpu.yaml", "rules": list(rules)}
        self.pages[f"{host}/api/v1/rules"] = answer(groups=[group] if rules else [])

    def send_to(self, *hosts):
        targets = [{"url": f"http://{host}:9093/api/v2/alerts"} for host in hosts]
        self.pages["prometheus/api/v1/alertmanagers"] = answer(activeAlertmanagers=targets)

    def configure(self, route, peers=(), **more):
        text = yaml.safe_dump({"route": route, "receivers": [{"name": "null"}, MAIL], **more})
        cluster = {"peers": [{"address": f"{host}:9094"} for host in peers]}
        self.pages["alertmanager/api/v2/status"] = {"config": {"original": text}, "cluster": cluster}

    def variant(self, **_):
        return self

    def items(self, kind):
        if self.servers is None:
            raise Forbidden(403, "Forbidden", f"cannot list {kind.plural}")
        return self.servers

    def _get(self, url):
        parts = urlsplit(url)
        page = self.pages.get(parts.netloc + parts.path, 404)
        if page == 404 and parts.path == "/api/v1/query":
            (query,) = parse_qs(parts.query)["query"]
            page = answer(result=[each for name, found in self.series.items() if name in query for each in found])
        return Reply(page, "no") if isinstance(page, int) else Reply(200, json.dumps(page))
