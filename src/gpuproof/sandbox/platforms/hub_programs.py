"""Runs the real JupyterHub, KubeSpawner and proxy, set up as their Helm chart does by default."""

import importlib.util
import json
import secrets
import sys
from typing import Any

import aiohttp

from gpuproof.sandbox import programs
from gpuproof.sandbox.api import Object
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.hub import HUB_NAMESPACE, HubSetup

PROXY = ("configurable-http-proxy ==5.2.0",)
HOME = "/home/jovyan"
CHART_DEFAULTS: dict[str, Object] = {
    "JupyterHub": {
        "spawner_class": "kubespawner.KubeSpawner",
        "cleanup_servers": False,
        "concurrent_spawn_limit": 64,
        "last_activity_interval": 60,
        "tornado_settings": {"slow_spawn_timeout": 0},
    },
    "ConfigurableHTTPProxy": {"should_start": False},
    "KubeSpawner": {
        "consecutive_failure_limit": 5,
        "start_timeout": 300,
        "common_labels": {"app": "jupyterhub"},
        "uid": 1000,
        "fs_gid": 100,
        "mem_guarantee": "1G",
        "storage_pvc_ensure": True,
        "storage_capacity": "10Gi",
        "storage_access_modes": ["ReadWriteOnce"],
        "working_dir": HOME,  # which the chart leaves to the image
        # The chart has only the home. A site adds /dev/shm for GPU work, with singleuser.storage.extraVolumes.
        "volumes": {
            "home": {"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}},
            "shm": {"name": "shm", "emptyDir": {"medium": "Memory"}},
        },
        "volume_mounts": {"home": {"name": "home", "mountPath": HOME}, "shm": {"name": "shm", "mountPath": "/dev/shm"}},
    },
}
CONFIG_FILE = """\
import json
from traitlets.config import Config

with open("jupyterhub.json") as file:
    c.merge(Config(json.load(file)))
"""
# Simulated pods have no addresses of their own, so one port answers for all of them.
ONE_PORT = 'c.KubeSpawner.get_pod_url = lambda spawner, pod: "http://127.0.0.1:{port}"\n'


class HubPrograms:
    """The hub and its proxy, as programs of a supervisor. If the hub exits, so does the sandbox."""

    def __init__(self, supervisor: Supervisor, setup: HubSetup) -> None:
        self._supervisor, self._setup = supervisor, setup
        self.url = f"https://127.0.0.1:{supervisor.port('hub-proxy')}"
        self.api = f"http://{setup.address}:{supervisor.port('hub')}/hub/api"
        self.token_file = supervisor.folder / "hub.token"
        self._own_token = secrets.token_hex(32)

    async def start(self, credentials: Credentials, api_port: int, spawner: Object) -> None:
        """`spawner` has the settings of KubeSpawner that every site must choose, such as its image."""
        if not all(map(importlib.util.find_spec, ("jupyterhub", "kubespawner"))):
            raise SandboxError("this platform needs JupyterHub: install gpuproof with its [sandbox] extra")
        folder, port, binaries = self._supervisor.folder, self._supervisor.port, await programs.fetch(PROXY)
        self._session = await self._supervisor.stack.enter_async_context(aiohttp.ClientSession())
        self._tls = credentials.client_tls()
        self.token_file.write_text(secrets.token_hex(32))
        credentials.write_kubeconfig(folder / "hub.kubeconfig", api_port, credentials.system_token)
        (folder / "jupyterhub.json").write_text(json.dumps(self._config(spawner)))
        one_port = ONE_PORT.format(port=port("hub-servers")) if self._setup.address == "127.0.0.1" else ""
        (folder / "jupyterhub_config.py").write_text(CONFIG_FILE + one_port)
        hub = self.api.removesuffix("/hub/api")
        flags = {
            **{"ip": "127.0.0.1", "port": port("hub-proxy"), "api-ip": "127.0.0.1", "api-port": port("hub-routes")},
            **{"default-target": hub, "error-target": f"{hub}/hub/error", "log-level": "warn"},
            **{"ssl-key": credentials.key, "ssl-cert": credentials.certificate},
        }
        proxy = [str(binaries / "node"), str(binaries / "configurable-http-proxy")]
        shared = {"CONFIGPROXY_AUTH_TOKEN": secrets.token_hex(32)}
        self._supervisor.start("hub-proxy", proxy + [f"--{flag}={value}" for flag, value in flags.items()], shared)
        variables = shared | {"KUBECONFIG": str(folder / "hub.kubeconfig")}
        self._supervisor.start("jupyterhub", [sys.executable, "-m", "jupyterhub"], variables)

    async def is_ready(self) -> bool:
        """The hub listens before it has loaded everything, and adds its own route to the proxy last."""
        if "JupyterHub is now running" not in (self._supervisor.folder / "jupyterhub.log").read_text(errors="replace"):
            return False
        async with self._session.get(f"{self.url}/hub/api/", ssl=self._tls) as reply:
            return reply.ok

    async def ask(self, method: str, path: str, authorization: str = "") -> Any:
        """The hub's answer, or None if it refuses. Without `authorization`, as its culler."""
        headers = {"Authorization": authorization or f"token {self._own_token}"}
        async with self._session.request(method, self.api + path, headers=headers) as reply:
            return json.loads(await reply.text() or "{}") if reply.ok else None

    def _config(self, spawner: Object) -> dict[str, Object]:
        port, tokens = self._supervisor.port, {"gpuproof": self.token_file.read_text(), "culler": self._own_token}
        scopes = {"gpuproof": self._setup.scopes, "culler": ("list:users", "read:servers", "delete:servers")}
        ours: dict[str, Object] = {
            "JupyterHub": {
                "bind_url": self.url,
                "hub_bind_url": self.api.removesuffix("/hub/api"),
                "db_url": "sqlite://",
                "authenticator_class": "null",
                "services": [{"name": name, "api_token": token} for name, token in tokens.items()],
                "load_roles": [{"name": name, "services": [name], "scopes": each} for name, each in scopes.items()],
            },
            "ConfigurableHTTPProxy": {"api_url": f"http://127.0.0.1:{port('hub-routes')}"},
            "KubeSpawner": {"namespace": HUB_NAMESPACE, **spawner},
        }
        layers = (CHART_DEFAULTS, ours, self._setup.config)
        return {
            section: {key: value for layer in layers for key, value in layer.get(section, {}).items()}
            for section in ours | self._setup.config
        }
