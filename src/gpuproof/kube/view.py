"""A copy of many objects that a watch keeps current, so that a run need not list them again and again."""

import logging
import math
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Generic, TypeVar

from gpuproof.kube.kinds import Object, uid_of
from gpuproof.kube.watch import Selection

# A silent watch looks like a quiet cluster. Only the server's ending it on time shows that it worked, so each is short.
WATCH_SECONDS = 1
OLDEST_SECONDS = 2.5
CAUGHT_UP_SECONDS = 0.1  # a watch that never pauses for this long may be working through old changes
# Unread, it stops watching once that has cost more than a new list would.
UNREAD_SECONDS, UNREAD_SECONDS_AN_OBJECT = 20, 0.2

Summary = TypeVar("Summary")
logger = logging.getLogger(__name__)


class View(Generic[Summary]):
    """Its copy is used only while a watch has just been seen to work. At any other time, a read is a list."""

    def __init__(self, selection: Selection, summarize: Callable[[Object], Summary]) -> None:
        self._selection, self._summarize = selection, summarize
        self._by_uid: dict[str, Summary] = {}
        self._confirmed_at = -math.inf  # the copy has every change from before this time
        self._read_at, self._is_followed = 0.0, False
        self._lock = threading.Lock()

    def items(self) -> list[Summary]:
        """Changes arrive at once. Should the watch have just gone silent, those of `OLDEST_SECONDS` may be missing."""
        with self._lock:
            self._read_at = _now()
            if 0 <= self._read_at - self._confirmed_at < OLDEST_SECONDS:
                return list(self._by_uid.values())
        items, version = self._selection.snapshot()
        listed = {uid_of(item): self._summarize(item) for item in items}
        with self._lock:
            if not self._is_followed:
                self._by_uid, self._is_followed = dict(listed), True
                threading.Thread(target=self._follow, args=(version,), daemon=True).start()
        return list(listed.values())

    def _follow(self, version: str) -> None:
        """Nothing is repaired here: the next read lists, and so meets any lasting trouble itself."""
        try:
            while _now() - self._read_at < UNREAD_SECONDS + UNREAD_SECONDS_AN_OBJECT * len(self._by_uid):
                version = self._watch_once(version)
        except Exception as error:
            logger.info("The next read lists %s again, after %s", self._selection.path, type(error).__name__)
        finally:
            with self._lock:
                self._confirmed_at, self._is_followed = -math.inf, False

    def _watch_once(self, version: str) -> str:
        asked_at = _now()
        with self._selection.watch(version, WATCH_SECONDS) as reply:
            times = [time.monotonic()]
            for change in self._selection.changes(reply):
                times.append(time.monotonic())
                version = change.version
                if change.item:
                    self._apply(change.item, change.is_gone)
        times.append(time.monotonic())
        if times[-1] - times[0] < WATCH_SECONDS / 2:
            raise EOFError("the watch ended early")
        if any(later - earlier > CAUGHT_UP_SECONDS for earlier, later in pairwise(times)):
            self._confirmed_at = asked_at
        return version

    def _apply(self, item: Object, is_gone: bool) -> None:
        with self._lock:
            if is_gone:
                self._by_uid.pop(uid_of(item), None)
            else:
                self._by_uid[uid_of(item)] = self._summarize(item)


def _now() -> float:
    """The monotonic clock stands still while a laptop sleeps, which would make an old copy look new."""
    return time.time()
