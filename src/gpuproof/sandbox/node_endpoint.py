"""The kubelet's port: logs and exec. The API server reaches it with a client certificate."""

import asyncio
import json
from contextlib import suppress

from aiohttp import WSMsgType, web

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.containers import Container
from gpuproof.sandbox.kubelet import Kubelets

STDIN, STATUS, CLOSE = 0, 3, 255


class NodeEndpoint:
    def __init__(self, kubelets: Kubelets) -> None:
        self._kubelets = kubelets
        self.routes = [
            web.get("/containerLogs/{namespace}/{pod}/{container}", self._logs),
            web.route("*", "/exec/{namespace}/{pod}/{container}", self._exec),
        ]

    def _container(self, request: web.Request) -> Container:
        pod = self._kubelets.find(request.match_info["namespace"], request.match_info["pod"])
        if pod is None or pod.node.lost or request.match_info["container"] not in pod.containers:
            raise web.HTTPNotFound(text="pod does not exist")
        return pod.containers[request.match_info["container"]]

    async def _logs(self, request: web.Request) -> web.Response:
        container = self._container(request)
        previous = request.query.get("previous") == "true"
        if not container.last_state and (previous or "waiting" in container.state):
            raise web.HTTPBadRequest(text=f'container "{container.name}" is waiting to start')
        log = container.previous_log if previous and "waiting" not in container.state else container.log
        if "tailLines" in request.query:
            log = b"".join(log.splitlines(keepends=True)[-int(request.query["tailLines"]) :])
        return web.Response(body=log, content_type="text/plain")

    async def _exec(self, request: web.Request) -> web.WebSocketResponse:
        container = self._container(request)
        if not container.is_running:
            raise web.HTTPInternalServerError(text=f'container not found ("{container.name}")')
        socket = web.WebSocketResponse(protocols=("v5.channel.k8s.io", "v4.channel.k8s.io"))
        await socket.prepare(request)
        command = request.query.getall("command")
        stdin: asyncio.Queue[bytes] = asyncio.Queue()

        async def send(channel: int, data: bytes) -> None:
            with suppress(ConnectionError):
                await socket.send_bytes(bytes([channel]) + data)

        async def run() -> None:
            if container.can_run(command[0]):
                status = _status(await container.run(command, send, stdin if "input" in request.query else None))
            else:
                message = f'OCI runtime exec failed: exec: "{command[0]}": executable file not found in $PATH'
                status = {"status": "Failure", "reason": "InternalError", "message": message}
            await send(STATUS, json.dumps(status).encode())
            await socket.close()

        async with asyncio.TaskGroup() as group:
            running = group.create_task(run())
            async for message in socket:
                if message.type is WSMsgType.BINARY and message.data == bytes([CLOSE, STDIN]):
                    stdin.put_nowait(b"")
                elif message.type is WSMsgType.BINARY and message.data[0] == STDIN and message.data[1:]:
                    stdin.put_nowait(message.data[1:])
            running.cancel()
        return socket


def _status(exit_status: int) -> Object:
    if exit_status == 0:
        return {"metadata": {}, "status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: exit status {exit_status}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(exit_status)}]},
    }
