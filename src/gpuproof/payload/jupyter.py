"""Runs code in a new kernel of the Jupyter server in this container, the way a browser does."""

from __future__ import annotations

import json
import os
import tempfile
import uuid
from contextlib import closing, suppress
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


def run(base_url: str, code: str | None, timeout: float, port: int = 8888) -> Json:
    """Without code, only tell whether Jupyter refuses a request that has no token.

    Where another server has the port, as in images of code-server and RStudio, `jupyter` is None and nothing is run.
    """
    # JupyterHub tells its server where to listen, and so tells us.
    base_url = os.environ.get("JUPYTERHUB_SERVICE_PREFIX", base_url).rstrip("/")
    server = _Server(urlsplit(os.environ.get("JUPYTERHUB_SERVICE_URL", "")).port or port, base_url, timeout)
    try:
        if code is None:
            return {"demands_token": server.request("GET", "/api/kernels")[0] in (401, 403)}
        if token := _token():
            server.headers["Authorization"] = f"token {token}"
        if server.request("GET", "/api")[0] == 302:  # Jupyter itself tells anyone its version
            return {"jupyter": None}
        version = server.call("GET", "/api")["version"]
        kernel = server.call("POST", "/api/kernels")["id"]
        try:
            return {"jupyter": version, "output": server.execute(kernel, code)}
        finally:
            with suppress(OSError, PayloadError):
                server.call("DELETE", f"/api/kernels/{kernel}")
    except (OSError, HTTPException, ValueError, KeyError, websocket.WebSocketException) as error:
        raise PayloadError("jupyter-error", f"Jupyter at {base_url} did not run the code: {error!r}") from error


def _token() -> str | None:
    """A hub's server demands one even on 127.0.0.1, and accepts the pod's own."""
    with suppress(FileNotFoundError), open(os.path.join(tempfile.gettempdir(), TOKEN_FILE)) as file:
        return file.read()
    return os.environ.get("JUPYTERHUB_API_TOKEN")


class _Server:
    """A client of the Jupyter server in this pod."""

    def __init__(self, port: int, base_url: str, timeout: float) -> None:
        self.port, self.base_url, self.timeout = port, base_url, timeout
        # Jupyter's forgery check asks only that the cookie and the header agree.
        xsrf = uuid.uuid4().hex
        self.headers = {"Cookie": f"_xsrf={xsrf}", "X-XSRFToken": xsrf}

    def request(self, method: str, path: str) -> tuple[int, bytes]:
        with closing(HTTPConnection(HOST, self.port, timeout=self.timeout)) as connection:
            connection.request(method, self.base_url + path, "{}" if method == "POST" else None, self.headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, method: str, path: str) -> Any:
        status, body = self.request(method, path)
        if status >= 300:
            raise PayloadError("jupyter-error", f"{method} {self.base_url}{path}: {status} {body[:200]!r}")
        return json.loads(body) if body else None

    def execute(self, kernel: str, code: str) -> str:
        url = f"ws://{HOST}:{self.port}{self.base_url}/api/kernels/{kernel}/channels"
        request = _execute_request(code)
        output = []
        channel = websocket.create_connection(url, self.timeout, header=self.headers, http_no_proxy=[HOST])
        with closing(channel):
            channel.send(json.dumps(request))
            while True:
                message = json.loads(channel.recv())
                kind, content = message["header"]["msg_type"], message["content"]
                state = content.get("execution_state")
                if state in ("restarting", "dead"):
                    raise PayloadError("kernel-died", "the kernel died while it ran the code")
                if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                    continue
                if kind == "stream" and content["name"] == "stdout":
                    output.append(content["text"])
                elif kind == "error":
                    raise PayloadError("jupyter-error", f"the kernel raised {content['ename']}: {content['evalue']}")
                elif state == "idle":
                    return "".join(output)


def _execute_request(code: str) -> Json:
    header = {
        "msg_id": uuid.uuid4().hex,
        "session": uuid.uuid4().hex,
        "username": "gpuproof",
        "msg_type": "execute_request",
        "version": "5.3",
    }
    content = {"code": code, "silent": False, "store_history": False, "allow_stdin": False}
    return {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
