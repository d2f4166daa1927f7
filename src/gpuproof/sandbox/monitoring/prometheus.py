"""The real Prometheus, and a simulated operator that gives it the rules which its selector picks."""

import asyncio
import signal
from pathlib import Path

import aiohttp
import yaml

from gpuproof.sandbox.api import Api, Object, manifest
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.monitoring.history import LOADED
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.settings import World

API_VERSION = "monitoring.coreos.com/v1"
RULE_SELECTOR = {"release": "monitoring"}
IDLE_ALERT = "GPUIdle"
# Every stack ships rules of its own, so its list of rules is never empty.
STOCK_RULES = {"name": "general", "rules": [{"record": "count:up1", "expr": "count without (instance) (up == 1)"}]}


class Prometheus:
    """It is read-only: the lifecycle, admin and remote-write endpoints stay off."""

    def __init__(self, programs: Path, supervisor: Supervisor, world: World, credentials: Credentials) -> None:
        self._programs, self._supervisor, self._credentials = programs, supervisor, credentials
        self._world, self._setup = world, world.monitoring
        self._rules = supervisor.folder / "prometheus-main-rulefiles-0"  # as the operator names it

    def start(self, exporter_port: int, alertmanagers: list[str]) -> None:
        self._rules.mkdir()
        (self._rules / "stock.yaml").write_text(yaml.safe_dump({"groups": [STOCK_RULES]}))
        address = f"127.0.0.1:{self._supervisor.reserve_port()}"
        self.url = f"http://{address}"
        self._run(address, self._configuration(exporter_port, address), alertmanagers)

    def _run(self, address: str, configuration: Object, alertmanagers: list[str]) -> None:
        supervisor, credentials = self._supervisor, self._credentials
        if alertmanagers:
            files = {"ca_file": credentials.ca, "cert_file": credentials.certificate, "key_file": credentials.key}
            tls = {"scheme": "https", "tls_config": {key: str(path) for key, path in files.items()}}
            configuration["alerting"] = {"alertmanagers": [{**tls, "static_configs": [{"targets": alertmanagers}]}]}
        (supervisor.folder / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
        flags = [
            "--config.file=prometheus.yaml",
            "--rules.alert.resend-delay=2s",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={address}",
        ]
        flags += [
            "--storage.tsdb.min-block-duration=30d",
            "--storage.tsdb.max-block-duration=30d",
        ]  # to take old samples
        self._program = supervisor.start("prometheus", [str(self._programs / "prometheus"), *flags])

    def objects(self) -> list[Object]:
        """The site's own monitoring, with a window of seconds where a real rule has an hour."""
        setup = self._setup
        held = 'pod!~"nvidia-dcgm-exporter.*"' if setup.honors_labels else 'exported_pod!=""'
        held = 'pod_name!=""' if setup.has_legacy_names else held
        activity = f"{setup.rule_metric}{{{', '.join([held, *setup.rule_matchers])}}}"
        idle = f"max_over_time({activity}[5s]) < {setup.rule_threshold} and {activity} and {activity} offset 5s"
        rule = {"alert": IDLE_ALERT, "expr": idle + setup.rule_tail, "for": "2s", "labels": {"severity": "warning"}}
        spec: Object = {"ruleSelector": {"matchLabels": RULE_SELECTOR}, "ruleNamespaceSelector": {}}
        if setup.has_second_alertmanager:
            secret = {"name": "prometheus-main-additional-alertmanager-configs", "key": "alertmanager-configs.yaml"}
            spec["additionalAlertManagerConfigs"] = secret
        return [
            manifest(API_VERSION, "Prometheus", "main", "monitoring", spec=spec),
            manifest(
                API_VERSION,
                "PrometheusRule",
                "gpu-rules",
                "monitoring",
                metadata={"labels": self._setup.rule_labels},
                spec={"groups": [{"name": "gpu", "rules": [rule]}]},
            ),
        ]

    async def is_ready(self) -> bool:
        return await self._get("/-/ready") is not None

    async def has_loaded_rules(self) -> bool:
        if "__name__" not in (await self._get('/api/v1/query?query=go_info{job="prometheus"}') or ""):
            return False
        selected = RULE_SELECTOR.items() <= self._setup.rule_labels.items()
        return not selected or '"health":"ok"' in (await self._get("/api/v1/rules?type=alert") or "")

    async def until_history_is_loaded(self) -> None:
        while self._world.history and LOADED not in (await self._get(f"/api/v1/query?query={LOADED}[1h]") or ""):
            self._supervisor.raise_if_any_ended()
            await asyncio.sleep(0.2)

    async def load_rules(self, api: Api) -> None:
        async for item, gone in api.follow(API_VERSION, "PrometheusRule"):
            metadata = item["metadata"]
            file = self._rules / f"{metadata['namespace']}-{metadata['name']}-{metadata['uid']}.yaml"
            if gone or not RULE_SELECTOR.items() <= metadata.get("labels", {}).items():
                file.unlink(missing_ok=True)
            else:
                file.write_text(yaml.safe_dump(item["spec"]))
            self._program.process.send_signal(signal.SIGHUP)

    async def _get(self, path: str) -> str | None:
        try:
            async with aiohttp.request("GET", self.url + path) as reply:
                return await reply.text() if reply.ok else None
        except aiohttp.ClientError:
            return None

    def _configuration(self, exporter_port: int, address: str) -> Object:
        def target(node: str) -> Object:
            labels = {
                "__metrics_path__": f"/{node}/metrics",
                "instance": f"{node}:9400",
                "namespace": "nvidia-gpu-operator",
                "pod": f"nvidia-dcgm-exporter-{node}",
                "container": "nvidia-dcgm-exporter",
            }
            return {"targets": [f"127.0.0.1:{exporter_port}"], "labels": labels}

        targets = [target(node.name) for node in self._world.nodes if node.devices]
        here = {"static_configs": [{"targets": [f"127.0.0.1:{exporter_port}"]}]}
        slowly = {"scrape_interval": "5s", "scrape_timeout": "5s"}
        return {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(self._rules / "*.yaml")],
            "scrape_configs": [
                {
                    "job_name": "nvidia-dcgm-exporter",
                    "scrape_interval": f"{self._setup.scrape_seconds}s",
                    "honor_labels": self._setup.honors_labels,
                    "static_configs": targets,
                },
                {"job_name": "kube-state-metrics", "metrics_path": "/state", **here},
                {"job_name": "prometheus", "static_configs": [{"targets": [address]}]},
                *(
                    [{"job_name": "history", "metrics_path": "/history", **slowly, **here}]
                    if self._world.history
                    else []
                ),
            ],
        }
