"""The real VictoriaMetrics and vmalert, in place of Prometheus."""

import shutil

import yaml

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.monitoring.prometheus import Prometheus

PROGRAMS = ("victoria-metrics", "vmalert")
SECONDS_BEHIND = 3  # its default is 30, where a rule's window is an hour and not seconds


def is_installed() -> bool:
    return all(map(shutil.which, PROGRAMS))


class VictoriaMetrics(Prometheus):
    """It scrapes by itself, and shows vmalert's rules. Its ports accept writes, but only of simulated metrics."""

    def _run(self, address: str, configuration: Object, alertmanagers: list[str]) -> None:
        supervisor, credentials = self._supervisor, self._credentials
        scraping = {"global": {"scrape_interval": "1s"}, "scrape_configs": configuration["scrape_configs"]}
        (supervisor.folder / "scraping.yaml").write_text(yaml.safe_dump(scraping))
        evaluator = f"127.0.0.1:{supervisor.reserve_port()}"
        storing: dict[str, object] = {
            "httpListenAddr": address,
            "storageDataPath": "tsdb",
            "promscrape.config": "scraping.yaml",
            "promscrape.maxScrapeSize": "1GB",
            "search.latencyOffset": f"{SECONDS_BEHIND}s",
            "vmalert.proxyURL": f"http://{evaluator}",
        }
        evaluating: dict[str, object] = {
            "httpListenAddr": evaluator,
            "datasource.url": self.url,
            "rule": self._rules / "*.yaml",
            "evaluationInterval": "1s",
            "notifier.url": ",".join(f"https://{each}" for each in alertmanagers) or self.url,  # it demands one
            "notifier.tlsCAFile": credentials.ca,
            "notifier.tlsCertFile": credentials.certificate,
            "notifier.tlsKeyFile": credentials.key,
            "remoteWrite.url": self.url,
        }
        for name, flags in zip(PROGRAMS, (storing, evaluating), strict=True):
            command = [str(shutil.which(name)), *(f"-{flag}={value}" for flag, value in flags.items())]
            self._program = supervisor.start(name, command)  # the last is the one that loads rules

    async def is_ready(self) -> bool:
        return await self._get("/api/v1/rules") is not None
