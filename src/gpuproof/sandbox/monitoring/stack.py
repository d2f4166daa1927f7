"""The cluster's monitoring stack, published as OpenShift publishes it: read-only, behind the cluster's tokens."""

import asyncio
import re
import ssl
from pathlib import Path

import aiohttp
from aiohttp import web

from gpuproof.sandbox.api import Api, Object, manifest
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.monitoring import history, state_metrics
from gpuproof.sandbox.monitoring.alertmanager import Alertmanager, find_program
from gpuproof.sandbox.monitoring.exporter import Exporters
from gpuproof.sandbox.monitoring.prometheus import IDLE_ALERT, Prometheus
from gpuproof.sandbox.monitoring.victoria_metrics import VictoriaMetrics
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.settings import World

NAMESPACE = "openshift-monitoring"
ROUTES = {"prometheus": "thanos-querier", "alertmanager": "alertmanager-main"}


class Monitoring:
    """Prometheus, Alertmanager where it is installed, their exporters, and the addresses that they are published at."""

    def __init__(
        self, world: World, programs: Path, supervisor: Supervisor, credentials: Credentials, api_port: int
    ) -> None:
        self._world, self._supervisor, self._credentials, self._api_port = world, supervisor, credentials, api_port
        server = VictoriaMetrics if world.monitoring.is_victoria_metrics else Prometheus
        self.prometheus = server(programs, supervisor, world, credentials)
        self.alertmanager: Alertmanager | None = None
        self._ports: dict[str, int] = {}
        self._known_tokens: set[str] = set()

    def start_programs(self) -> None:
        if program := find_program():
            self.alertmanager = Alertmanager(program, self._supervisor, self._world, self._credentials)
            self.alertmanager.start()
        addresses = self.alertmanager.addresses if self.alertmanager else []
        self.prometheus.start(self._supervisor.port("exporters"), addresses)
        published = [key for key in ROUTES if key == "prometheus" or self.alertmanager]
        self._ports = {key: self._supervisor.port(f"published-{key}") for key in published}

    async def start(self, api: Api, kubelets: Kubelets, records: Path, tasks: asyncio.TaskGroup) -> None:
        serve, exporters = self._supervisor.serve, Exporters(kubelets, records, self._world.monitoring)
        tls = self._credentials.server_tls(demand_certificate=False) if self._world.is_openshift else None
        tasks.create_task(exporters.collect())
        scraped = exporters.routes() + state_metrics.routes(kubelets) + history.routes(self._world.history)
        await serve(scraped, self._supervisor.port("exporters"))
        await serve(self._front(self.prometheus.url, True), self._ports["prometheus"], tls)
        for item in self.prometheus.objects() + self._routes():
            await api.install(item)
        await self._supervisor.wait_until("Prometheus", self.prometheus.is_ready)
        tasks.create_task(self.prometheus.load_rules(api))
        if manager := self.alertmanager:
            await serve(self._front(manager.url, manager.tls), self._ports["alertmanager"], tls)
            await serve(manager.routes(), manager.webhook_port)
            await self._supervisor.wait_until("Alertmanager", manager.is_ready)
            if self._world.monitoring.is_silenced:
                await manager.silence(IDLE_ALERT)

    def published_keys(self) -> Object:
        """Site keys that `gpuproof init` could not find by itself."""
        keys: Object = {"monitoring.idle_alert": IDLE_ALERT, "monitoring.notify_receivers": True}
        if not self._world.is_openshift:
            keys |= {f"monitoring.{key}.url": f"http://127.0.0.1:{port}" for key, port in self._ports.items()}
        if self.alertmanager:
            return keys | {"monitoring.delivery_log.url": f"http://127.0.0.1:{self.alertmanager.webhook_port}/"}
        return keys | {"monitoring.routing_expected": False}

    def own_keys(self) -> Object:
        """Those that `gpuproof init` finds."""
        trust = {"cluster_token": True, "ca_file": str(self._credentials.ca)}
        routes = {
            f"monitoring.{key}": {"url": f"https://127.0.0.1:{port}", **trust} for key, port in self._ports.items()
        }
        return routes if self._world.is_openshift else {}

    def _routes(self) -> list[Object]:
        routes = (
            manifest("route.openshift.io/v1", "Route", ROUTES[key], NAMESPACE, spec={"host": f"127.0.0.1:{port}"})
            for key, port in self._ports.items()
        )
        return [manifest("v1", "Namespace", NAMESPACE), *routes] if self._world.is_openshift else []

    def _front(self, backend: str, tls: ssl.SSLContext | bool) -> list[web.RouteDef]:
        async def forward(request: web.Request) -> web.Response:
            if self._world.is_openshift and not await self._is_known(request.headers.get("Authorization", "")):
                raise web.HTTPUnauthorized(text="Unauthorized")
            if self._world.monitoring.is_forbidden:
                raise web.HTTPForbidden(text="Forbidden (verb=get, resource=prometheuses, subresource=api)")
            if backend == self.prometheus.url and (answer := self._in_place_of_prometheus(request)) is not None:
                return answer
            async with aiohttp.request("GET", backend + request.path, params=request.query, ssl=tls) as reply:
                return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

        return [web.get("/api/{rest:.*}", forward)]

    def _in_place_of_prometheus(self, request: web.Request) -> web.Response | None:
        setup, path = self._world.monitoring, request.path
        if setup.refuses_name_patterns and re.search(r"__name__\s*[=!]~", request.query.get("query", "")):
            error = "=~ is an unsupported matchtype for the __name__ label"
            return web.json_response({"status": "error", "errorType": "bad_data", "error": error}, status=400)
        if setup.is_prometheus_down:
            return web.Response(status=503, text="Application is not available")
        if path == "/api/v1/rules" and not setup.shows_rules:
            return web.json_response({"status": "success", "data": {"groups": []}})
        if path == "/api/v1/alertmanagers" and self._world.is_openshift:  # a Thanos querier has no such page
            return web.Response(status=404, text="404 page not found")
        return None

    async def _is_known(self, authorization: str) -> bool:
        if authorization and authorization not in self._known_tokens:
            url, headers = f"https://127.0.0.1:{self._api_port}/api", {"Authorization": authorization}
            async with aiohttp.request("GET", url, headers=headers, ssl=self._credentials.client_tls()) as reply:
                self._known_tokens |= {authorization} if reply.ok else set()
        return authorization in self._known_tokens
