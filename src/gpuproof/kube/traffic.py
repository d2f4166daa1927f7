"""Paces our requests, and keeps count of how they fared."""

import threading
import time
from collections import Counter, deque

RECENT = 100


class Traffic:
    def __init__(self, per_second: float) -> None:
        self.last_refusal = ""
        self._gap = 1 / per_second if per_second else 0
        self._next_turn = 0.0
        self._setbacks: Counter[str] = Counter()
        self._recent: deque[bool] = deque(maxlen=RECENT)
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

    def setback(self, kind: str) -> None:
        with self._lock:
            self._setbacks[kind] += 1

    def refused_share(self) -> float:
        with self._lock:
            return sum(self._recent) / RECENT

    def forget_refusals(self) -> None:
        with self._lock:
            self._recent.clear()

    def take_setbacks(self) -> str:
        """What was ridden out since the last call, in words."""
        with self._lock:
            setbacks, self._setbacks = self._setbacks, Counter()
        return ", ".join(f"{kind} ({count})" for kind, count in setbacks.most_common())
