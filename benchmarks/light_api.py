"""An API server in memory, with what the runner uses of one: TLS, pages, selectors, metadata lists and watches."""

import asyncio
import bisect
import itertools
import re
import uuid
from collections import defaultdict

import msgspec
from aiohttp import web

from gpuproof.sandbox.api import timestamp

GROUPS = (
    *("apps/v1", "batch/v1", "coordination.k8s.io/v1", "scheduling.k8s.io/v1", "networking.k8s.io/v1"),
    *("resource.k8s.io/v1", "rbac.authorization.k8s.io/v1", "kubeflow.org/v1", "gateway.networking.k8s.io/v1"),
    *("datasciencecluster.opendatahub.io/v2", "route.openshift.io/v1", "oauth.openshift.io/v1"),
)
PATH = re.compile(r"/(api|apis/[^/]+)/[^/]+(/namespaces/(?P<namespace>[^/]+)(?=/))?/(?P<plural>[^/]+)(/(?P<name>.+))?")
TERM = re.compile(r"(!?)([^!=]+)(!?=)?(.*)")
encode = msgspec.json.encode


def fields_of(value):
    """As managedFields spells them."""
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": fields_of(each) for key, each in value.items()}
    keyed = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
    return {f'k:{{"name":"{each.get("name") or each.get("type")}"}}': fields_of(each) for each in keyed}


def selector(namespace, query):
    def holds(value, negated, _, operator, wanted):
        return (value == wanted) == (operator == "=") if operator else (value is None) == bool(negated)

    def field(item, path):
        section, _, key = path.rpartition(".")
        return (item.get(section, {}) if section else item).get(key, "")

    labels, fields = (
        [TERM.fullmatch(term).groups() for term in query.get(name, "").split(",") if term]
        for name in ("labelSelector", "fieldSelector")
    )
    fields += [("", "metadata.namespace", "=", namespace)] * bool(namespace)
    return lambda item: (
        all(holds(field(item, term[1]), *term) for term in fields)
        and all(holds(item["metadata"].get("labels", {}).get(term[1]), *term) for term in labels)
    )


class LightApi:
    """Objects are replaced, never changed. A subclass plays the controllers, in `admit`, `created` and `deleted`."""

    def __init__(self):
        self.objects = defaultdict(dict)
        self.requests = 0
        self._version, self._history, self._watchers = 0, defaultdict(list), defaultdict(set)
        self._pages, self._tokens = {}, itertools.count()

    def admit(self, plural, item):
        pass

    def created(self, plural, item):
        pass

    def deleted(self, plural, item):
        self.remove(plural, item)

    def put(self, plural, item):
        key = item["metadata"].get("namespace"), item["metadata"]["name"]
        before = self.objects[plural].get(key)
        metadata = {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp()} | item["metadata"]
        metadata["managedFields"] = [
            {"manager": "light", "operation": "Update", "fieldsV1": msgspec.Raw(encode(fields_of(item[part])))}
            for part in ("spec", "status")
            if part in item
        ]
        self.objects[plural][key] = item = item | {"metadata": metadata}
        self._announce(plural, before, item)
        return item

    def remove(self, plural, item):
        if before := self.objects[plural].pop((item["metadata"].get("namespace"), item["metadata"]["name"]), None):
            self._announce(plural, before | {"metadata": dict(before["metadata"])}, None)

    def _announce(self, plural, before, after):
        self._version += 1
        (after or before)["metadata"]["resourceVersion"] = str(self._version)
        self._history[plural].append((self._version, before, after))
        for wake in self._watchers[plural]:
            wake.set()

    async def answer(self, request):
        self.requests += 1
        if not (parts := PATH.fullmatch(request.path)):
            groups = [{"versions": [{"groupVersion": group}]} for group in GROUPS]
            return _reply({"gitVersion": "v1.34.3", "groups": groups})
        plural, namespace, name = parts["plural"], parts["namespace"], parts["name"]
        if request.method == "POST":
            return self._create(plural, await request.json(), "dryRun" in request.query)
        if not name:
            selects = selector(namespace, request.query)
            is_watch = "watch" in request.query
            return await self._watch(request, plural, selects) if is_watch else self._list(request, plural, selects)
        if not (item := self.objects[plural].get((namespace, name))):
            return _reply({"reason": "NotFound", "message": "not found"}, 404)
        if request.method == "DELETE":
            self.deleted(plural, item)
        return _reply(item)  # a patch changes nothing that a benchmark reads

    def _create(self, plural, item, is_dry_run):
        if plural.endswith("reviews"):
            return _reply({"status": {"allowed": True, "userInfo": {"username": "admin"}}}, 201)
        self.admit(plural, item)
        if not is_dry_run:
            self.created(plural, item := self.put(plural, item))
        return _reply(item, 201)

    def _list(self, request, plural, selects):
        token, limit = request.query.get("continue"), int(request.query["limit"])
        everything = filter(selects, self.objects[plural].values())
        items, version = self._pages.pop(token) if token else (list(everything), self._version)
        metadata = {"resourceVersion": str(version)}
        if items[limit:]:
            metadata["continue"] = token = str(next(self._tokens))
            self._pages[token] = items[limit:], version
        page = items[:limit]
        if "PartialObjectMetadata" in request.headers["Accept"]:
            page = [{"metadata": item["metadata"]} for item in page]
        return _reply({"metadata": metadata, "items": page})

    async def _watch(self, request, plural, selects):
        history, wake = self._history[plural], asyncio.Event()
        sent = bisect.bisect(history, int(request.query["resourceVersion"]), key=lambda change: change[0])
        reply = web.StreamResponse()
        await reply.prepare(request)
        self._watchers[plural].add(wake)
        try:
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    wake.clear()
                    for _, before, after in history[sent : (sent := len(history))]:
                        was, is_now = (bool(item) and selects(item) for item in (before, after))
                        if was or is_now:
                            kind = "MODIFIED" if was and is_now else "ADDED" if is_now else "DELETED"
                            await reply.write(encode({"type": kind, "object": after or before}) + b"\n")
                    await wake.wait()
        except (TimeoutError, ConnectionError):
            return reply
        finally:
            self._watchers[plural].remove(wake)


def _reply(body, status=200):
    return web.Response(body=encode(body), status=status, content_type="application/json")
