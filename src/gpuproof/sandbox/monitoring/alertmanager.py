"""The real Alertmanager, where it is installed, and a webhook that receives its notifications."""

import secrets
import shutil
import time

import aiohttp
import yaml
from aiohttp import web

from gpuproof.sandbox.api import Object, timestamp
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.settings import World

PROGRAMS = ("prometheus-alertmanager", "alertmanager")
RECEIVER, NOBODY = "gpu-admins", "Default"
MAINTENANCE = "maintenance"


def find_program() -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


class Alertmanager:
    """Its own port can make silences, so it demands the sandbox's certificate."""

    def __init__(self, program: str, supervisor: Supervisor, world: World, credentials: Credentials) -> None:
        self._program, self._supervisor, self._world, self._credentials = program, supervisor, world, credentials
        self._received: list[str] = []

    @property
    def webhook_port(self) -> int:
        return self._supervisor.port("alert-receiver")

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/", self._receive), web.get("/", self._show)]

    def start(self) -> None:
        program, supervisor, credentials = self._program, self._supervisor, self._credentials
        self._token = secrets.token_urlsafe(32)
        self.tls = credentials.client_tls(with_certificate=True)
        serving = {
            "cert_file": str(credentials.certificate),
            "key_file": str(credentials.key),
            "client_ca_file": str(credentials.ca),
            "client_auth_type": "RequireAndVerifyClientCert",
        }
        (supervisor.folder / "alertmanager-web.yaml").write_text(yaml.safe_dump({"tls_server_config": serving}))
        setup = self._world.monitoring
        self.addresses = [self._start(program, supervisor, "alertmanager", notifies=setup.routes_alerts)]
        if setup.has_second_alertmanager:
            self.addresses.append(self._start(program, supervisor, "hub-alertmanager", notifies=True))
        self.url = f"https://{self.addresses[0]}"  # the only one that the cluster publishes

    async def is_ready(self) -> bool:
        return all([await self._call("GET", f"https://{address}/-/ready") for address in self.addresses])

    async def silence(self, alert: str) -> None:
        matchers = [{"name": "alertname", "value": alert, "isRegex": False}]
        span = {
            "startsAt": timestamp(),
            "endsAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 86400)),
        }
        silence = {"matchers": matchers, "createdBy": "on-call", "comment": "noisy", **span}
        await self._call("POST", f"{self.url}/api/v2/silences", silence)

    def _start(self, program: str, supervisor: Supervisor, name: str, *, notifies: bool) -> str:
        address = f"127.0.0.1:{supervisor.reserve_port()}"
        (supervisor.folder / f"{name}.yaml").write_text(yaml.safe_dump(self._configuration(notifies)))
        flags = {
            "config.file": f"{name}.yaml",
            "web.config.file": "alertmanager-web.yaml",
            "storage.path": name,
            "web.listen-address": address,
            "cluster.listen-address": "",
        }
        supervisor.start(name, [program, *(f"--{flag}={value}" for flag, value in flags.items())])
        return address

    def _configuration(self, notifies: bool) -> Object:
        webhook = {
            "url": f"http://127.0.0.1:{self.webhook_port}/",
            "http_config": {"authorization": {"credentials": self._token}},
        }
        route: Object = {"matchers": ['severity=~"warning|critical"'], "receiver": RECEIVER}
        if self._world.monitoring.is_muted:
            route["mute_time_intervals"] = [MAINTENANCE]
        always = {"weekdays": ["sunday:saturday"], "times": [{"start_time": "00:00", "end_time": "24:00"}]}
        return {
            "route": {
                "receiver": NOBODY,
                "group_by": ["..."],
                "group_wait": "0s",
                "group_interval": "1s",
                "routes": [route] * notifies,
            },
            "receivers": [{"name": NOBODY}, {"name": RECEIVER, "webhook_configs": [webhook]}],
            "mute_time_intervals": [{"name": MAINTENANCE, "time_intervals": [always]}],
        }

    async def _call(self, method: str, url: str, body: object = None) -> bool:
        try:
            async with aiohttp.request(method, url, json=body, ssl=self.tls) as reply:
                return reply.ok
        except aiohttp.ClientError:
            return False

    async def _receive(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self._token}" or not self._world.monitoring.receiver_works:
            raise web.HTTPUnauthorized
        self._received.append(await request.text())
        return web.Response()

    async def _show(self, request: web.Request) -> web.Response:
        return web.Response(text="".join(self._received))
