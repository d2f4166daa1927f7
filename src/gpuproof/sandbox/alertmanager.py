"""The real Alertmanager, where it is installed, and a webhook that receives its notifications."""

import secrets
import shutil
import time

import aiohttp
import yaml
from aiohttp import web

from gpuproof.sandbox.api import timestamp
from gpuproof.sandbox.credentials import Credentials
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world import World

PROGRAMS = ("prometheus-alertmanager", "alertmanager")
RECEIVER, NOBODY = "gpu-admins", "Default"


def find_program() -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


class Alertmanager:
    """Its own port can make silences, so it demands the sandbox's certificate."""

    def __init__(self, program: str, supervisor: Supervisor, world: World, credentials: Credentials) -> None:
        self.address, self.webhook_port = f"127.0.0.1:{supervisor.reserve_port()}", supervisor.reserve_port()
        self.url = f"https://{self.address}"
        self.tls = credentials.client_tls()
        self.tls.load_cert_chain(credentials.certificate, credentials.key)
        self.routes = [web.post("/", self._receive), web.get("/", self._show)]
        self._world, self._token, self._received = world, secrets.token_urlsafe(32), list[str]()

        webhook = {
            "url": f"http://127.0.0.1:{self.webhook_port}/",
            "http_config": {"authorization": {"credentials": self._token}},
        }
        routes = [{"matchers": ['severity=~"warning|critical"'], "receiver": RECEIVER}] * world.monitoring.routes_alerts
        configuration = {
            "route": {
                "receiver": NOBODY,
                "group_by": ["..."],
                "group_wait": "0s",
                "group_interval": "1s",
                "routes": routes,
            },
            "receivers": [{"name": NOBODY}, {"name": RECEIVER, "webhook_configs": [webhook]}],
        }
        serving = {
            "cert_file": str(credentials.certificate),
            "key_file": str(credentials.key),
            "client_ca_file": str(credentials.ca),
            "client_auth_type": "RequireAndVerifyClientCert",
        }
        (supervisor.folder / "alertmanager.yaml").write_text(yaml.safe_dump(configuration))
        (supervisor.folder / "alertmanager-web.yaml").write_text(yaml.safe_dump({"tls_server_config": serving}))
        flags = {
            "config.file": "alertmanager.yaml",
            "web.config.file": "alertmanager-web.yaml",
            "storage.path": "alertmanager",
            "web.listen-address": self.address,
            "cluster.listen-address": "",
        }
        supervisor.start("alertmanager", [program, *(f"--{name}={value}" for name, value in flags.items())])

    async def is_ready(self) -> bool:
        return await self._call("GET", "/-/ready")

    async def silence(self, alert: str) -> None:
        matchers = [{"name": "alertname", "value": alert, "isRegex": False}]
        span = {
            "startsAt": timestamp(),
            "endsAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 86400)),
        }
        await self._call(
            "POST", "/api/v2/silences", {"matchers": matchers, "createdBy": "on-call", "comment": "noisy", **span}
        )

    async def _call(self, method: str, path: str, body: object = None) -> bool:
        try:
            async with aiohttp.request(method, self.url + path, json=body, ssl=self.tls) as reply:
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
