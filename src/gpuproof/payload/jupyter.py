"""Runs code in a new kernel of the Jupyter server in this container, the way a browser does."""

from __future__ import annotations

import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

import websocket

from .protocol import Json, PayloadError

HOST = "127.0.0.1"
TOKEN_FILE = "gpuproof-jupyter-token"
# For a Jupyter that its image starts with --ServerApp.token="". That sets IdentityProvider.token, over which the
# default provider's own key wins. The token never leaves the pod.
TOKEN_CONFIG = f"""
import os, secrets, tempfile
path = os.path.join(tempfile.gettempdir(), "{TOKEN_FILE}")
if not os.path.exists(path):
    with open(path, "w") as file:
        file.write(secrets.token_hex(24))
with open(path) as file:
    c.PasswordIdentityProvider.token = file.read()
"""


def run(base_url: str, code: str | None, timeout: float, port: int = 8888, kernel: str | None = None) -> Json:
    """Without code, only tell whether Jupyter refuses a request that has no token.

    Where another server has the port, as in images of code-server and RStudio, `jupyter` is None and nothing is run.
    """
    with connected(base_url, port, timeout) as server:
        if code is None:
            return {"demands_token": server.request("GET", "/api/kernels")[0] in (401, 403)}
        if not (version := server.log_in()):
            return {"jupyter": None}
        output = []
        is_offered = kernel and kernel in server.call("GET", "/api/kernelspecs")["kernelspecs"]
        with server.kernel(kernel if is_offered else None) as running:
            for kind, content in running.execute(code, timeout):
                if kind == "stream" and content["name"] == "stdout":
                    output.append(content["text"])
                elif kind == "error":
                    raise PayloadError("jupyter-error", f"the kernel raised {content['ename']}: {content['evalue']}")
        return {"jupyter": version, "output": "".join(output)}


@contextmanager
def connected(base_url: str, port: int, timeout: float) -> Iterator[Server]:
    # JupyterHub tells its server where to listen, and so tells us.
    base_url = os.environ.get("JUPYTERHUB_SERVICE_PREFIX", base_url).rstrip("/")
    try:
        yield Server(urlsplit(os.environ.get("JUPYTERHUB_SERVICE_URL", "")).port or port, base_url, timeout)
    except (OSError, HTTPException, ValueError, KeyError, websocket.WebSocketException) as error:
        raise PayloadError("jupyter-error", f"Jupyter at {base_url} did not run the code: {error!r}") from error


def own_token() -> str | None:
    """A hub's server demands one even on 127.0.0.1, and accepts the pod's own."""
    with suppress(FileNotFoundError), open(os.path.join(tempfile.gettempdir(), TOKEN_FILE)) as file:
        return file.read()
    return os.environ.get("JUPYTERHUB_API_TOKEN")


class Server:
    """A client of the Jupyter server in this pod."""

    def __init__(self, port: int, base_url: str, timeout: float) -> None:
        self.port, self.base_url, self.timeout = port, base_url, timeout
        # Jupyter's forgery check asks only that the cookie and the header agree.
        xsrf = uuid.uuid4().hex
        self.headers = {"Cookie": f"_xsrf={xsrf}", "X-XSRFToken": xsrf}

    def log_in(self) -> str | None:
        """Return Jupyter's version, if this is Jupyter."""
        if token := own_token():
            self.headers["Authorization"] = f"token {token}"
        if self.request("GET", "/api")[0] == 302:  # Jupyter itself tells anyone its version
            return None
        return str(self.call("GET", "/api")["version"])

    def request(self, method: str, path: str, body: Json | None = None) -> tuple[int, bytes]:
        with closing(HTTPConnection(HOST, self.port, timeout=self.timeout)) as connection:
            connection.request(method, self.base_url + path, None if body is None else json.dumps(body), self.headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        status, answer = self.request(method, path, body)
        if status >= 300:
            raise PayloadError("jupyter-error", f"{method} {self.base_url}{path}: {status} {answer[:200]!r}")
        return json.loads(answer) if answer else None

    @contextmanager
    def kernel(self, name: str | None = None) -> Iterator[Kernel]:
        path = "/api/kernels/" + self.call("POST", "/api/kernels", {"name": name} if name else {})["id"]
        try:
            url = f"ws://{HOST}:{self.port}{self.base_url}{path}/channels"
            options: Json = {"header": self.headers, "http_no_proxy": [HOST], "skip_utf8_validation": True}
            with closing(websocket.create_connection(url, self.timeout, **options)) as channel:
                yield Kernel(channel)
        finally:
            with suppress(OSError, PayloadError):
                self.call("DELETE", path)


class Kernel:
    """The channels of one running kernel."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._session = channel, uuid.uuid4().hex

    def execute(self, code: str, timeout: float, **options: Any) -> Iterator[tuple[str, Json]]:
        """The kind and the content of each message that answers it. Raises `TimeoutError` at the deadline."""
        request, deadline = uuid.uuid4().hex, time.monotonic() + timeout
        header = {"msg_id": request, "session": self._session, "username": "gpuproof", "version": "5.3"}
        content = {"code": code, "silent": False, "store_history": False, "allow_stdin": False, **options}
        message = {"header": {**header, "msg_type": "execute_request"}, "content": content}
        self._channel.settimeout(timeout)
        self._channel.send(json.dumps({**message, "parent_header": {}, "metadata": {}, "channel": "shell"}))
        awaited = {"execute_reply", "idle"}  # they come by two channels, in either order
        while awaited:
            answer = self._receive(deadline)
            kind, state = answer["header"]["msg_type"], answer["content"].get("execution_state")
            if kind == "status" and state in ("restarting", "dead"):
                raise PayloadError("kernel-died", "the kernel died while it ran the code")
            if answer["parent_header"].get("msg_id") == request:
                awaited -= {kind, state}
                yield kind, answer["content"]

    def _receive(self, deadline: float) -> Json:
        """Jupyter's pings would keep a plain `recv` waiting for ever. Binary messages are widgets' data."""
        while (left := deadline - time.monotonic()) > 0:
            self._channel.settimeout(left)
            with suppress(websocket.WebSocketTimeoutException):
                opcode, data = self._channel.recv_data(control_frame=True)
                if opcode == websocket.ABNF.OPCODE_CLOSE:
                    raise PayloadError("jupyter-error", "Jupyter closed the connection to the kernel")
                if opcode == websocket.ABNF.OPCODE_TEXT:
                    return dict(json.loads(data))
        raise TimeoutError("the kernel did not answer in time")
