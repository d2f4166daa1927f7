"""The kubelet's port: logs and exec. The API server reaches it with a client certificate."""

import asyncio
import json
import secrets
from contextlib import suppress

from aiohttp import WSMsgType, web

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.nodes.pods import Pod, no_such_program

STDIN, STATUS, CLOSE = 0, 3, 255
PULL_ERRORS = {"ErrImagePull": "image can't be pulled", "ImagePullBackOff": "trying and failing to pull image"}


class NodeEndpoint:
    """Serves logs and exec for every simulated node."""

    def __init__(self, kubelets: Kubelets) -> None:
        self._kubelets = kubelets

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/containerLogs/{namespace}/{pod}/{container}", self._logs),
            web.route("*", "/exec/{namespace}/{pod}/{container}", self._exec),
        ]

    def _pod(self, request: web.Request) -> Pod:
        pod = self._kubelets.find(request.match_info["namespace"], request.match_info["pod"])
        if pod is None or pod.node.lost:
            raise web.HTTPNotFound(text="pod does not exist")
        return pod

    async def _logs(self, request: web.Request) -> web.Response:
        pod, name = self._pod(request), request.match_info["container"]
        which, previous = f'container "{name}" in pod "{pod.name}"', request.query.get("previous") == "true"
        if not (container := pod.containers.get(name)):
            raise web.HTTPBadRequest(text=f"{which} is not available")
        if previous and not container.last_state:
            raise web.HTTPBadRequest(text=f"previous terminated {which} not found")
        if (waiting := container.state.get("waiting")) and not container.last_state:
            why = PULL_ERRORS.get(waiting["reason"], waiting["reason"])
            raise web.HTTPBadRequest(text=f"{which} is waiting to start: {why}")
        if previous and "terminated" in container.state:  # a kubelet keeps one dead container, and still says 200
            return web.Response(text=f"unable to retrieve container logs for containerd://{secrets.token_hex(32)}")
        log = container.previous_log if previous and not waiting else container.log
        if "tailLines" in request.query:
            log = b"".join(log.splitlines(keepends=True)[-int(request.query["tailLines"]) :])
        return web.Response(body=log, content_type="text/plain")

    async def _exec(self, request: web.Request) -> web.WebSocketResponse:
        container = self._pod(request).containers.get(name := request.match_info["container"])
        if not container or not container.is_running:
            raise web.HTTPInternalServerError(text=f'container not found ("{name}")')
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
                message = (
                    "Internal error occurred: error executing command in container: failed to exec in container: "
                    f'failed to start exec "{secrets.token_hex(32)}": OCI runtime exec failed: exec failed: '
                    + no_such_program(command[0])
                )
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
