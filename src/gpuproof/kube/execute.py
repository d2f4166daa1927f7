"""Commands in containers. Each has its own WebSocket, so any number of threads can run them."""

import json
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from urllib.parse import unquote, urlencode, urlsplit

import urllib3
import websocket

from gpuproof.core.web import log_request
from gpuproof.kube.client import LACKS_PERMISSION, Client
from gpuproof.kube.connection import Connection
from gpuproof.kube.errors import ExecCutOff, ExecError, ExecTimedOut, Forbidden
from gpuproof.kube.kinds import POD

STDIN, STDOUT, STDERR, STATUS = range(4)
KEPT_BYTES = 1 << 20
SERVER_ERROR_ATTEMPTS = 4
PING_SECONDS = 5  # proxies and load balancers drop a connection that stays silent
logger = logging.getLogger(__name__)


class Command:
    """A command in a container, with its output and exit status. `with` starts it."""

    def __init__(self, client: Client, namespace: str, pod: str, container: str, arguments: list[str]) -> None:
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        query += [("command", argument) for argument in arguments]
        self._client, self._path = client, f"{POD.path(namespace, pod)}/exec?{urlencode(query)}"
        self._output = {STDOUT: b"", STDERR: b"", STATUS: b""}
        self.exit_status: int | None = None

    def __enter__(self) -> Self:
        self._socket = self._connect(self._path)
        self._socket.settimeout(1)
        self._pinged = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.shutdown()

    @property
    def stdout(self) -> str:
        return self._output[STDOUT].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._output[STDERR].decode(errors="replace")

    def write_line(self, text: str) -> None:
        data = text.encode() + b"\n"
        try:
            self._socket.settimeout(self._client.timeout)
            for start in range(0, len(data), 16384):
                self._socket.send_binary(bytes([STDIN]) + data[start : start + 16384])
            self._socket.settimeout(1)
        except (OSError, websocket.WebSocketException):
            pass  # the command ended without reading; `wait` finds out why

    def keep_alive(self) -> None:
        if time.monotonic() - self._pinged > PING_SECONDS:
            self._pinged = time.monotonic()
            with suppress(OSError, websocket.WebSocketException):  # the next read finds out why
                self._socket.ping()

    def wait(self, timeout: float, until: Callable[[], bool] = lambda: False) -> None:
        """Read until the command ends or the condition holds. An end without an exit status is an error."""
        began = time.monotonic()
        while self.exit_status is None and not until():
            if time.monotonic() - began > timeout or self._client.abandon.is_set():
                raise ExecTimedOut(f"the command did not finish within {timeout:.0f}s")
            try:
                self.keep_alive()
                opcode, data = self._socket.recv_data(control_frame=True)
            except websocket.WebSocketTimeoutException:
                continue
            except (OSError, websocket.WebSocketException) as error:
                raise ExecCutOff(f"the connection broke before the command ended: {error}") from None
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise ExecCutOff("the connection closed before the command ended")
            if opcode == websocket.ABNF.OPCODE_BINARY and data[1:] and data[0] in self._output:
                self._output[data[0]] = (self._output[data[0]] + data[1:])[-KEPT_BYTES:]
                if data[0] == STATUS:
                    self.exit_status = _exit_status(json.loads(self._output[STATUS]))

    def _connect(self, path: str) -> websocket.WebSocket:
        client, attempt = self._client, 0
        deadline = time.monotonic() + client.patience
        while True:
            client.traffic.wait_turn()
            attempt, sent = attempt + 1, time.monotonic()
            try:
                connected: websocket.WebSocket = websocket.create_connection(
                    "ws" + client.connection.server.removeprefix("http") + path,
                    client.timeout,
                    header=[f"{name}: {value}" for name, value in client.headers()],
                    subprotocols=["v4.channel.k8s.io"],
                    suppress_origin=True,
                    redirect_limit=0,
                    **_transport(client.connection),
                )
                log_request(logger, "GET", path, 101, sent)
                return connected
            except websocket.WebSocketBadStatusException as refusal:
                status, reason = refusal.status_code, _message(refusal.resp_body) or f"HTTP {refusal.status_code}"
                log_request(logger, "GET", path, status, sent)
                if status == 403 and LACKS_PERMISSION.search(reason):
                    raise Forbidden(status, "Forbidden", reason) from None
                if status == 401:
                    client.connection.reload(sent)
                # A gateway's error or a refused credential says nothing about the pod or its node.
                failure = ExecCutOff(reason) if status in (401, 407, 502, 504) else ExecError(reason)
                if status != 429 and (attempt >= SERVER_ERROR_ATTEMPTS or not (status == 401 or status >= 500)):
                    raise failure from None
                retried_after = f"HTTP {status}"
            except (OSError, websocket.WebSocketException) as error:
                log_request(logger, "GET", path, 0, sent)
                retried_after, failure = "no answer", ExecCutOff(str(error))
            if time.monotonic() > deadline or client.abandon.wait(min(attempt, 4)):
                raise failure
            logger.info("Retrying GET %s after %s", path.partition("?")[0], retried_after)
            client.traffic.retried_after(retried_after)


def _transport(connection: Connection) -> dict[str, Any]:
    settings = connection.settings
    tls = {
        "cert_reqs": ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE,
        "check_hostname": bool(settings.verify_ssl),
        "ca_certs": settings.ssl_ca_cert,
        "certfile": settings.cert_file,
        "keyfile": settings.key_file,
        "server_hostname": settings.tls_server_name,
    }
    options: dict[str, Any] = {"sslopt": {key: value for key, value in tls.items() if value is not None}}
    if not isinstance(connection.pool, urllib3.ProxyManager):
        options["http_no_proxy"] = ["*"]
    else:
        proxy = urlsplit(settings.proxy)
        options |= {"http_proxy_host": proxy.hostname, "http_proxy_port": proxy.port or 80}
        if proxy.username:
            options["http_proxy_auth"] = (unquote(proxy.username), unquote(proxy.password or ""))
    return options


def _message(body: bytes | None) -> str:
    try:
        return str(json.loads(body or b"")["message"])
    except (ValueError, KeyError, TypeError):
        return (body or b"")[:300].decode(errors="replace").strip()


def _exit_status(status: dict[str, Any]) -> int:
    if status.get("status") == "Success":
        return 0
    if status.get("reason") == "NonZeroExitCode":
        return next(int(cause["message"]) for cause in status["details"]["causes"] if cause.get("reason") == "ExitCode")
    raise ExecError(status.get("message", "the command failed to start"))
