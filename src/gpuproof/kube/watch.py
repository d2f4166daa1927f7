"""Follows a set of objects with one list and a watch that resumes, whatever their number."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import urllib3

from gpuproof.kube.client import Client
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import Kind, Object, uid_of
from gpuproof.kube.shapes import MetadataOnly, Shape, decode, shape_of, without_managed_fields

# The server ends each watch after this long. One that outlasts it has gone silent, and is replaced.
WATCH_SECONDS = 10
GRACE_SECONDS = 3

Listener = Callable[[Object, bool, float], None]
logger = logging.getLogger(__name__)


class Expired(Exception):
    """The server can no longer tell what has changed since our resource version."""


class Line(msgspec.Struct):
    """One line of a watch."""

    type: str
    object: msgspec.Raw = msgspec.Raw()


class Change(NamedTuple):
    """One step of a watch. A bookmark has no item."""

    version: str
    item: Object | None = None
    is_gone: bool = False


@dataclass(frozen=True)
class Selection:
    """Which objects to list and watch, and which of their fields."""

    client: Client
    kind: Kind
    namespace: str | None
    labels: str
    fields: str
    shape: Shape

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace)

    def snapshot(self) -> tuple[list[Object], str]:
        return self.client.snapshot(self.kind, self.namespace, labels=self.labels, fields=self.fields, shape=self.shape)

    def watch(self, version: str, seconds: int) -> urllib3.BaseHTTPResponse:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            "resourceVersion": version,
            "labelSelector": self.labels,
            "fieldSelector": self.fields,
        }
        return self.client.request("GET", self.path, query=query, stream_seconds=seconds + GRACE_SECONDS)

    def changes(self, reply: urllib3.BaseHTTPResponse) -> Iterator[Change]:
        shape = self.shape or shape_of(self.kind)
        for text in reply:
            line = decode(text, Line)
            if line.type == "ERROR":
                raise Expired
            if line.type == "BOOKMARK":
                yield Change(decode(line.object, MetadataOnly)["metadata"]["resourceVersion"])
            else:
                item = without_managed_fields(decode(line.object, shape))
                yield Change(item["metadata"]["resourceVersion"], item, line.type == "DELETED")


class Watch:
    """Calls the listener with each object, whether it is gone, and our own clock's time."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        namespace: str | None,
        listener: Listener,
        labels: str = "",
        fields: str = "",
        shape: Shape = None,
    ) -> None:
        self._stopped = threading.Event()
        self._selection = Selection(client.variant(abandon=self._stopped), kind, namespace, labels, fields, shape)
        self._listener, self._traffic = listener, client.traffic
        self._known: dict[str, Object] = {}
        self._reply: urllib3.BaseHTTPResponse | None = None
        self.error: Exception | None = None  # while it is set, the listener may be missing changes
        self._version = ""

    def start(self) -> Self:
        """The listener has seen all that exists by the time this returns."""
        self._version = self._list()
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()
        if self._reply:
            with suppress(ValueError, RuntimeError, OSError):
                self._reply.shutdown()

    def _list(self) -> str:
        items, version = self._selection.snapshot()
        present = set(map(uid_of, items))
        for uid in self._known.keys() - present:
            self._deliver(self._known[uid], gone=True)
        for item in items:
            self._deliver(item, gone=False)
        return version

    def _follow(self) -> None:
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                self._version = self._version or self._list()
                self._read_changes()
            except Expired:
                self._version = ""
                self._note_restart("it expired", "expired watch")
            except msgspec.ValidationError as error:  # it would come again after every restart
                self.error = error
                return
            except (urllib3.exceptions.HTTPError, msgspec.DecodeError):
                self._note_restart("its connection broke", "broken watch")
            except KubeError as error:
                self.error, self._version = error, ""
                self._note_restart(f"a request failed ({type(error).__name__})")
            except Exception as error:
                self.error = None if self._stopped.is_set() else error
                return
            self._stopped.wait(began + 0.5 - time.monotonic())

    def _read_changes(self) -> None:
        """Unless this watch shows that it works, the next begins with a list: silence is not a quiet cluster."""
        self._reply = reply = self._selection.watch(self._version, WATCH_SECONDS)
        version, opened_at = self._version, time.monotonic()
        self.error, self._version = None, ""
        with reply:
            for change in self._selection.changes(reply):
                if self._stopped.is_set():
                    return
                self._version = change.version
                if change.item:
                    self._deliver(change.item, gone=change.is_gone)
        if time.monotonic() - opened_at > WATCH_SECONDS / 2:  # the server ended it on time, so nothing had changed
            self._version = self._version or version

    def _note_restart(self, reason: str, retried_after: str = "") -> None:
        if not self._stopped.is_set():
            logger.info("Restarting the watch of %s because %s", self._selection.path, reason)
            if retried_after:
                self._traffic.retried_after(retried_after)

    def _deliver(self, item: Object, *, gone: bool) -> None:
        self._known[uid_of(item)] = item
        if gone:
            del self._known[uid_of(item)]
        self._listener(item, gone, time.monotonic())
