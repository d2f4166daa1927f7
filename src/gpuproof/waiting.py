"""The one way to wait, and the one way to do many things at once."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from gpuproof.journal import Journal

QUIETEST, CHATTIEST = 60.0, 3.0  # seconds between progress lines

Item = TypeVar("Item")
Result = TypeVar("Result")


def wait_for(
    what: str,
    is_done: Callable[[], bool],
    timeout: float,
    journal: Journal,
    *,
    state: Callable[[], str] = str,
    every: float = 0.2,
) -> bool:
    """Return whether it happened in time. A long wait reports its state whenever that changes."""
    began = reported = time.monotonic()
    last_state = None
    while True:
        journal.raise_if_interrupted()
        if is_done():
            return True
        now = time.monotonic()
        if now - began >= timeout:
            return False
        if now - reported >= CHATTIEST and ((current := state()) != last_state or now - reported >= QUIETEST):
            journal.progress(f"waiting for {what}{current and ': '}{current} ({now - began:.0f}s)")
            reported, last_state = now, current
        time.sleep(every)


def in_parallel(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    journal: Journal | None = None,
    what: str = "",
    abandon: threading.Event | None = None,
) -> list[Result]:
    """Results in order. After an error or Ctrl-C nothing new starts, and `abandon` tells running work to stop."""
    pool = ThreadPoolExecutor(max(threads, 1))
    try:
        futures = [pool.submit(work, item) for item in items]

        def is_over() -> bool:
            done, pending = wait(futures, timeout=0.5, return_when="FIRST_EXCEPTION")
            for future in done:
                future.result()
            return not pending

        def state() -> str:
            return f"{sum(future.done() for future in futures)} of {len(futures)}"

        wait_for(what, is_over, float("inf"), journal or Journal(), state=state, every=0)
        return [future.result() for future in futures]
    except BaseException:
        if abandon:
            abandon.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)  # a create still in flight must land before the clean-up looks
