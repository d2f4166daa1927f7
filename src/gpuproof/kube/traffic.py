"""Paces our requests, and keeps count of how they fared."""

import threading
import time
from collections import Counter, deque

RECENT = 100


class Traffic:
    """The rate cap that all of a client's requests share, and the count of their retries and outages."""

    def __init__(self, per_second: float) -> None:
        self.last_refusal = ""
        self._gap = 1 / per_second if per_second else 0
        self._next_turn = 0.0
        self._retries: Counter[str] = Counter()
        self._recent: deque[bool] = deque(maxlen=RECENT)
        self._last_answer = self._longest_outage = 0.0
        self._outage_began: float | None = None
        self._lock = threading.Lock()

    def wait_turn(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + self._gap
        if turn > now:
            time.sleep(turn - now)

    def answered(self, *, refused: bool) -> None:
        with self._lock:
            self._recent.append(refused)
            self._last_answer = time.monotonic()
            if self._outage_began is not None:
                self._longest_outage = max(self._longest_outage, self._last_answer - self._outage_began)
                self._outage_began = None

    def unanswered(self, sent: float) -> None:
        with self._lock:
            if self._outage_began is None:
                self._outage_began = max(sent, self._last_answer)

    def take_longest_outage(self) -> float:
        """Of those that ended since the last call: the seconds in which no request was answered."""
        with self._lock:
            longest, self._longest_outage = self._longest_outage, 0.0
        return longest

    def retried_after(self, kind: str) -> None:
        with self._lock:
            self._retries[kind] += 1

    def refused_share(self) -> float:
        with self._lock:
            return sum(self._recent) / RECENT

    def forget_refusals(self) -> None:
        with self._lock:
            self._recent.clear()

    def take_retries(self) -> str:
        """The retries since the last call, in words."""
        with self._lock:
            retries, self._retries = self._retries, Counter()
        return ", ".join(f"{kind} ({count})" for kind, count in retries.most_common())
