"""A simulated Jupyter server for every notebook. Kernels really run their code.

One that is asked for by name, as a notebook does, is IPython's. Any other is a plain Python for each request, which
costs a class of 200 far less.
"""

import uuid
from weakref import WeakKeyDictionary

from aiohttp import web

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.nodes.runtime import KILLED, STDOUT
from gpuproof.sandbox.world.settings import World

BASE = "/notebook/{namespace}/{name}"
# Jupyter runs a configuration file with `c` defined, and PasswordIdentityProvider.token wins over --ServerApp.token.
READ_TOKEN = """
import sys, types
c = types.SimpleNamespace(PasswordIdentityProvider=types.SimpleNamespace(token=""))
exec(open(sys.argv[1]).read())
print(c.PasswordIdentityProvider.token)
"""
VERSION = {"version": "2.17.0"}
KERNEL = "python3"


class Jupyter:
    """The servers of all notebooks, as a command inside their pods finds them."""

    base = BASE

    def __init__(self, kubelets: Kubelets, world: World) -> None:
        self._kubelets, self._world = kubelets, world
        self._tokens: WeakKeyDictionary[Container, str] = WeakKeyDictionary()
        self._named: set[str] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(self.base + "/api", self._version),
            web.get(self.base + "/api/kernelspecs", self._list_kernel_specs),
            web.get(self.base + "/api/kernels", self._list_kernels),
            web.post(self.base + "/api/kernels", self._start_kernel),
            web.delete(self.base + "/api/kernels/{kernel}", self._stop_kernel),
            web.get(self.base + "/api/kernels/{kernel}/channels", self._channels),
        ]

    def _pod_of(self, request: web.Request) -> Pod | None:
        return pod_of(self._kubelets, request)

    def _server(self, request: web.Request) -> Container:
        pod = self._pod_of(request)
        for container in pod.containers.values() if pod else ():
            if container.is_running and container.jupyter_base_url == self.base.format_map(request.match_info):
                break
        else:
            raise web.HTTPNotFound
        imitate(container, request)
        return container

    async def _logged_in(self, request: web.Request) -> Container:
        container = self._server(request)
        xsrf = request.cookies.get("_xsrf")
        if request.method != "GET" and (not xsrf or xsrf != request.headers.get("X-XSRFToken")):
            raise web.HTTPForbidden(text="'_xsrf' argument missing from POST")
        folder = container.environment.get("JUPYTER_CONFIG_PATH")
        if folder and not self._world.jupyter_ignores_its_config and container not in self._tokens:
            printed = bytearray()

            async def keep(channel: int, data: bytes) -> None:
                printed.extend(data)

            file = container.root / folder.lstrip("/") / "jupyter_server_config.py"
            await container.run(["python", "-c", READ_TOKEN, str(file)], keep, wait_turn=False)
            self._tokens[container] = printed.decode().strip()
        if (token := self._tokens.get(container)) and request.headers.get("Authorization") != f"token {token}":
            raise web.HTTPForbidden
        return container

    async def _list_kernels(self, request: web.Request) -> web.Response:
        await self._logged_in(request)
        return web.json_response([])

    async def _list_kernel_specs(self, request: web.Request) -> web.Response:
        await self._logged_in(request)
        return web.json_response({"default": KERNEL, "kernelspecs": {KERNEL: {"spec": {"language": "python"}}}})

    async def _version(self, request: web.Request) -> web.Response:
        self._server(request)
        return web.json_response(VERSION)

    async def _start_kernel(self, request: web.Request) -> web.Response:
        await self._logged_in(request)
        kernel = str(uuid.uuid4())
        if request.can_read_body and (name := (await request.json()).get("name")):
            if name != KERNEL:
                raise web.HTTPInternalServerError(text=f"No such kernel named {name}")
            self._named.add(kernel)
        return web.json_response({"id": kernel, "name": KERNEL}, status=201)

    async def _stop_kernel(self, request: web.Request) -> web.Response:
        await self._logged_in(request)
        self._named.discard(request.match_info["kernel"])
        return web.Response(status=204)

    async def _channels(self, request: web.Request) -> web.WebSocketResponse:
        container = await self._logged_in(request)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        if request.match_info["kernel"] in self._named:
            from gpuproof.sandbox.nodes.kernel import serve_kernel  # most sandboxes never need ZeroMQ

            await serve_kernel(container, socket)
        else:
            async for frame in socket:
                await _execute(container, frame.json(), socket)
        return socket


def imitate(container: Container, request: web.Request) -> None:
    """In an image without Jupyter, nginx answers the probe and the culler with redirects, and has no other API."""
    if container.image.only_imitates_jupyter:
        is_culler = "/api/kernels" in request.path
        raise web.HTTPFound(f"{request.scheme}://{request.host}/api/kernels/" if is_culler else "/codeserver/healthz/")


def pod_of(kubelets: Kubelets, request: web.Request) -> Pod | None:
    return kubelets.find(request.match_info["namespace"], request.match_info["name"] + "-0")


async def _execute(container: Container, request: Object, socket: web.WebSocketResponse) -> None:
    """Each request gets a new process, so no state lasts between them."""

    async def publish(kind: str, **content: object) -> None:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind}
        await socket.send_json({"header": header, "parent_header": request["header"], "content": content})

    async def stream(channel: int, data: bytes) -> None:
        await publish("stream", name="stdout" if channel == STDOUT else "stderr", text=data.decode(errors="replace"))

    await publish("status", execution_state="busy")
    # Whoever asks is a command that holds a turn already.
    status = await container.run(["python", "-c", request["content"]["code"]], stream, wait_turn=False)
    if status and status != KILLED:
        await publish("error", ename="Exception", evalue=f"exit status {status}")
    if status != KILLED:
        await publish("execute_reply", status="error" if status else "ok")
    await publish("status", execution_state="restarting" if status == KILLED else "idle")
