"""The one way to wait, to do many things at once, and to do one thing again and again."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpuproof.core.journal import Journal

log = logging.getLogger(__name__)
LONGEST_SILENCE, SHORTEST_SILENCE = 60.0, 3.0  # seconds between progress lines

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
    began = reported = journal.clock.monotonic()
    last_state = None
    while True:
        journal.raise_if_interrupted()
        if is_done():
            return True
        now = journal.clock.monotonic()
        if now - began >= timeout:
            log.info("gave up waiting for %s after %.0fs", what, now - began)
            return False
        if now - reported >= SHORTEST_SILENCE and (
            (current := state()) != last_state or now - reported >= LONGEST_SILENCE
        ):
            journal.progress(f"waiting for {what}{current and ': '}{current} ({now - began:.0f}s)")
            reported, last_state = now, current
        journal.clock.sleep(every)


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
        pending, has_news = set(futures), threading.Event()
        failed: list[Future[Result]] = []

        def note(future: Future[Result]) -> None:
            if not future.cancelled() and future.exception():
                failed.append(future)
            pending.discard(future)
            if failed or not pending:
                has_news.set()

        for future in futures:  # `concurrent.futures.wait` would go through them all at every look
            future.add_done_callback(note)

        def is_over() -> bool:
            return not futures or has_news.wait(0.5)

        def state() -> str:
            return f"{len(futures) - len(pending)} of {len(futures)}"

        wait_for(what, is_over, float("inf"), journal or Journal(), state=state, every=0)
        if failed:
            failed[0].result()
        return [future.result() for future in futures]
    except BaseException:
        if abandon:
            abandon.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)  # a create still in flight must land before the clean-up looks


def repeat(
    step: Callable[[], None], every: float, until: threading.Event, on_error: Callable[[Exception], None]
) -> threading.Thread:
    """In a thread of its own, which cannot die unnoticed: any error ends it, and goes to `on_error`."""

    def loop() -> None:
        try:
            while not until.wait(every):
                step()
        except Exception as error:
            if not until.is_set():
                on_error(error)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    return thread
