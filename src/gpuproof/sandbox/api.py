"""The simulated parts' own API client. It shares no code with the suite's, so that they cannot share a mistake."""

import asyncio
import datetime
import json
import uuid
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from gpuproof.sandbox.errors import SandboxError

Object = dict[str, Any]
RETRY_SECONDS = 0.2


def timestamp(offset: float = 0) -> str:
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=offset)).strftime("%Y-%m-%dT%H:%M:%SZ")


def collection(api_version: str, kind: str, namespace: str | None = None) -> str:
    name = kind.lower()
    plural = name + "es" if name.endswith("s") else name[:-1] + "ies" if name.endswith("cy") else name + "s"
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def path_of(item: Object) -> str:
    metadata = item["metadata"]
    return f"{collection(item['apiVersion'], item['kind'], metadata.get('namespace'))}/{metadata['name']}"


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **fields.pop("metadata", {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


class Api:
    """Requests wait out an API server that is restarting, as real controllers do."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def is_ready(self) -> bool:
        try:
            async with self._session.get("/readyz") as reply:
                return reply.ok
        except aiohttp.ClientError:
            return False

    async def get(self, path: str) -> Object | None:
        return await self._request("GET", path, harmless=(404,))

    async def items(self, path: str) -> list[Object]:
        return list((await self.get(path) or {}).get("items", []))

    async def create(self, item: Object) -> Object | None:
        """None if it exists already, or if its namespace is going."""
        return await self._request("POST", path_of(item).rpartition("/")[0], item, harmless=(403, 404, 409))

    async def install(self, item: Object) -> None:
        await self._request("POST", path_of(item).rpartition("/")[0], item)

    async def patch(self, path: str, changes: Object, style: str = "merge") -> Object | None:
        """None if the object is gone, or if the patch names a UID that it no longer has."""
        return await self._request("PATCH", path, changes, f"application/{style}-patch+json", (404, 409, 422))

    async def delete(self, path: str, options: Object | None = None) -> None:
        await self._request("DELETE", path, options, harmless=(404, 409))

    async def review(self, api_version: str, kind: str, spec: Object) -> Object:
        """The API server's answer to a question about a token or a permission."""
        asked = {"apiVersion": api_version, "kind": kind, "spec": spec}
        return dict((await self._request("POST", collection(api_version, kind), asked) or {})["status"])

    async def record_event(
        self, about: Object, reason: str, message: str, *, warning: bool = False, container: str = ""
    ) -> None:
        metadata = about["metadata"]
        subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
        subject |= {"fieldPath": f"spec.containers{{{container}}}"} if container else {}
        event = manifest("v1", "Event", f"{metadata['name']}.{uuid.uuid4().hex[:16]}", metadata["namespace"])
        event |= {
            "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **subject},
            "reason": reason,
            "message": message,
            "type": "Warning" if warning else "Normal",
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        await self.create(event)

    async def follow(self, api_version: str, kind: str) -> AsyncIterator[tuple[Object, bool]]:
        """Every object of a kind, then each change for ever, with whether the object is gone."""
        path = collection(api_version, kind)
        known: dict[str, Object] = {}
        while True:
            listing = await self.get(path)
            if listing is None:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            now = {
                item["metadata"]["uid"]: item | {"apiVersion": api_version, "kind": kind} for item in listing["items"]
            }
            for uid in known.keys() - now.keys():
                yield known[uid], True
            known = now
            for item in list(now.values()):
                yield item, False
            async for change in self._watch(path, listing["metadata"]["resourceVersion"]):
                item, gone = change["object"], change["type"] == "DELETED"
                known[item["metadata"]["uid"]] = item
                if gone:
                    del known[item["metadata"]["uid"]]
                yield item, gone

    async def _watch(self, path: str, version: str) -> AsyncIterator[Object]:
        try:
            async with self._session.get(path, params={"watch": "1", "resourceVersion": version}) as reply:
                async for line in reply.content:
                    change = json.loads(line)
                    if not reply.ok or change["type"] == "ERROR":
                        break
                    yield change
        except (aiohttp.ClientError, ValueError):
            pass
        await asyncio.sleep(RETRY_SECONDS)

    async def _request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        media_type: str = "application/json",
        harmless: tuple[int, ...] = (),
    ) -> Object | None:
        data = None if body is None else json.dumps(body)
        while True:
            try:
                async with self._session.request(
                    method, path, data=data, headers={"Content-Type": media_type}
                ) as reply:
                    if reply.ok:
                        answer: Object = await reply.json()
                        return answer
                    if reply.status in harmless:
                        return None
                    if reply.status != 429 and reply.status < 500:
                        raise SandboxError(f"{method} {path}: {await reply.text()}")
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(RETRY_SECONDS)
