"""Empties the cluster through etcd, where no finalizer, webhook or grace period can keep an object."""

import base64
import re
from collections.abc import Collection
from pathlib import Path

import aiohttp

from gpuproof.sandbox.api import Object

# The API server keeps these for itself, and makes some of them only after it is ready.
ITS_OWN = re.compile(
    r"/registry/(apiregistration\.k8s\.io/.*|ipaddresses/10\.96\.0\.1|services/specs/default/kubernetes"
    r"|namespaces/(default|kube-.*)|(configmaps|leases)/kube-system/.*)"
)
KEYS_A_TRANSACTION = 128  # etcd's limit


class Storage:
    """The keys of one etcd."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def revision(self) -> int:
        return int((await self._call("range", {"key": _encoded("/")}))["header"]["revision"])

    async def remove_all_newer_than(self, revision: int, but: Collection[str]) -> None:
        # A request that the API server was still working on can add a key after the first pass.
        while keys := await self._keys_newer_than(revision, but):
            for first in range(0, len(keys), KEYS_A_TRANSACTION):
                batch = keys[first : first + KEYS_A_TRANSACTION]
                await self._call("txn", {"success": [{"request_delete_range": {"key": key}} for key in batch]})

    async def _keys_newer_than(self, revision: int, but: Collection[str]) -> list[str]:
        everything = {"key": _encoded("/registry/"), "range_end": _encoded("/registry0"), "keys_only": True}
        found = (await self._call("range", everything | {"min_create_revision": revision + 1})).get("kvs", [])
        names = {each["key"]: base64.b64decode(each["key"]).decode() for each in found}
        return [key for key, name in names.items() if name not in but and not ITS_OWN.fullmatch(name)]

    async def _call(self, method: str, request: Object) -> Object:
        async with (
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(self._socket)), raise_for_status=True) as session,
            session.post(f"http://etcd/v3/kv/{method}", json=request) as reply,
        ):
            answer: Object = await reply.json()
            return answer


def _encoded(key: str) -> str:
    return base64.b64encode(key.encode()).decode()
