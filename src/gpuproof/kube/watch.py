"""Follows a set of objects with one list and a watch that resumes, whatever their number."""

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import urllib3

from gpuproof.kube.client import Client, without_bookkeeping
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import Kind, Object

# The server ends each watch after this long. One that outlasts it has gone silent, and is replaced.
WATCH_SECONDS = 10
GRACE_SECONDS = 3

Listener = Callable[[Object, bool, float], None]
logger = logging.getLogger(__name__)


class Watch:
    """Calls the listener with each object, whether it is gone, and our own clock's time."""

    def __init__(
        self, client: Client, kind: Kind, namespace: str | None, listener: Listener, labels: str = "", fields: str = ""
    ) -> None:
        self._stopped = threading.Event()
        self._client = client.variant(abandon=self._stopped)
        self._kind, self._namespace, self._listener = kind, namespace, listener
        self._labels, self._fields = labels, fields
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
        items, version = self._client.snapshot(self._kind, self._namespace, labels=self._labels, fields=self._fields)
        present = {item["metadata"]["uid"] for item in items}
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
            except (urllib3.exceptions.HTTPError, json.JSONDecodeError):
                if not self._stopped.is_set():
                    self._log_restart("its connection broke")
                    self._client.traffic.retried_after("broken watch")
            except KubeError as error:
                self.error, self._version = error, ""
                self._log_restart(f"a request failed ({type(error).__name__})")
            except Exception as error:
                self.error = None if self._stopped.is_set() else error
                return
            self._stopped.wait(began + 0.5 - time.monotonic())

    def _read_changes(self) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
            "resourceVersion": self._version,
            "labelSelector": self._labels,
            "fieldSelector": self._fields,
        }
        path = self._kind.path(self._namespace)
        self._reply = reply = self._client.request(
            "GET", path, query=query, stream_seconds=WATCH_SECONDS + GRACE_SECONDS
        )
        self.error = None
        with reply:
            for line in reply:
                change = json.loads(line)
                if self._stopped.is_set():
                    return
                if change["type"] == "ERROR":
                    self._log_restart("it expired")
                    self._client.traffic.retried_after("expired watch")
                    self._version = ""
                    return
                self._version = change["object"]["metadata"]["resourceVersion"]
                if change["type"] != "BOOKMARK":
                    self._deliver(without_bookkeeping(change["object"]), gone=change["type"] == "DELETED")

    def _log_restart(self, reason: str) -> None:
        if not self._stopped.is_set():
            logger.info("Restarting the watch of %s because %s", self._kind.path(self._namespace), reason)

    def _deliver(self, item: Object, *, gone: bool) -> None:
        self._known[item["metadata"]["uid"]] = item
        if gone:
            del self._known[item["metadata"]["uid"]]
        self._listener(item, gone, time.monotonic())
