"""A troublesome way to the real API server, for the nuisances that it cannot be made to produce."""

import asyncio
import itertools
import json
from contextlib import suppress
from http import HTTPStatus

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.world.settings import ApiTrouble

THROTTLED = (429, "TooManyRequests", "Too many requests, please try again later.")
CREATE_REFUSALS = (
    THROTTLED,
    (409, "Conflict", 'Operation cannot be fulfilled on resourcequotas "course": the object has been modified'),
    (500, "InternalError", 'Internal error occurred: failed calling webhook "notebooks.opendatahub.io": EOF'),
)


class TroubleProxy:
    """One request a connection, passed on as bytes, so that exec works through it too."""

    def __init__(self, trouble: ApiTrouble, credentials: Credentials, api_port: int) -> None:
        self._trouble, self._credentials, self._api_port = trouble, credentials, api_port
        self._tls = credentials.client_tls()
        self._requests, self._creates, self._watches = itertools.count(1), itertools.count(1), itertools.count()
        self._refusals = itertools.cycle(CREATE_REFUSALS)

    async def start(self, port: int) -> asyncio.Server:
        tls = self._credentials.server_tls(demand_certificate=False)
        return await asyncio.start_server(self._serve, "127.0.0.1", port, ssl=tls, backlog=1024)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self._answer(reader, writer)
            await writer.drain()
        writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        first, *lines = head.strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        trouble, is_create = self._trouble, first.startswith("POST")

        if trouble.revoked_token and trouble.revoked_token in headers.get("authorization", ""):
            return _refuse(writer, 401, "Unauthorized", "Unauthorized")
        if _is_turn(next(self._requests), trouble.refuse_every):
            return _refuse(writer, *(next(self._refusals) if is_create else THROTTLED))
        if trouble.breaks_watches and "watch=" in first and (turn := next(self._watches) % 3) < 2:
            return await _break_watch(reader, writer, silently=turn == 1)

        if "upgrade" not in headers:
            head = "\r\n".join([first, "Connection: close", *lines, "", ""])
        answer, upstream = await asyncio.open_connection("127.0.0.1", self._api_port, ssl=self._tls)
        upstream.write(head.encode() + body)
        forwarding = asyncio.create_task(_copy(reader, upstream))
        try:
            if is_create and _is_turn(next(self._creates), trouble.drop_create_reply_every):
                await answer.read()
            else:
                await _copy(answer, writer)
        finally:
            forwarding.cancel()
            upstream.close()
        return None


def _is_turn(number: int, every: int) -> bool:
    return every > 0 and number % every == 0


def _status(code: int, reason: str, message: str) -> Object:
    return {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}


def _refuse(writer: asyncio.StreamWriter, code: int, reason: str, message: str) -> None:
    _start_reply(writer, code, "Retry-After: 1\r\n" if code == 429 else "")
    writer.write(json.dumps(_status(code, reason, message)).encode())


async def _break_watch(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, silently: bool) -> None:
    _start_reply(writer, 200, "Transfer-Encoding: chunked\r\n")
    if silently:
        await reader.read()
        return
    line = json.dumps({"type": "ERROR", "object": _status(410, "Expired", "too old resource version: 1 (2)")}) + "\n"
    writer.write(f"{len(line):x}\r\n{line}\r\n0\r\n\r\n".encode())


def _start_reply(writer: asyncio.StreamWriter, code: int, headers: str) -> None:
    status = f"HTTP/1.1 {code} {HTTPStatus(code).phrase}"
    writer.write(f"{status}\r\nContent-Type: application/json\r\nConnection: close\r\n{headers}\r\n".encode())


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()
    sink.close()
