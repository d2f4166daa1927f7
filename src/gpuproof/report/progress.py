"""Live progress on a terminal: a bar, and what each running check waits for. Logs get plain lines instead."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gpuproof.core.waiting import repeat
from gpuproof.report.results import Check, Status
from gpuproof.report.terminal import printable
from gpuproof.site.values import show_duration

REDRAW_SECONDS = 0.5
COLOURS = {"passed": "green", "failed": "bold red", "not verified": "yellow", "not applicable": "dim"}


def can_be_live() -> bool:
    return os.isatty(1) and not Console(force_terminal=True).is_dumb_terminal


def post_activity(folder: Path, text: str) -> None:
    """Say what this process does now, or with no text that it is idle. Each of pytest's workers has one file."""
    (folder / f"activity-{os.getpid()}").write_text(text, encoding="utf-8", errors="replace")


class LiveProgress:
    """Keeps the run's state at the bottom of the terminal, below the lines that stay."""

    def __init__(self) -> None:
        self.total = 0
        self._statuses: dict[str, Status] = {}
        self._began = time.monotonic()
        self._live: Live | None = None

    def count(self, check: Check) -> None:
        self._statuses = self._statuses | {check.id: check.status}  # a new one, since another thread reads it

    @contextmanager
    def shown(self, folder: Path) -> Iterator[None]:
        # pytest redirects standard output while a check runs, so draw on a copy of it.
        terminal = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
        console, ended = Console(file=terminal, highlight=False), threading.Event()
        live = Live(
            get_renderable=lambda: self.picture(folder),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        live.start()
        console.show_cursor(True)  # a run that is killed could not bring it back
        self._live, redrawing = live, repeat(live.refresh, REDRAW_SECONDS, ended, on_error=lambda error: None)
        try:
            yield
        finally:
            self._live = None
            ended.set()
            redrawing.join()
            with suppress(OSError), terminal:  # a closed terminal must not stop the clean-up
                live.stop()

    def say(self, text: str) -> None:
        """Print a line that stays: above the display, if that is shown."""
        if not self._live:
            print(printable(text), flush=True)
            return
        line = Text(printable(text))
        for status, colour in COLOURS.items():
            line.highlight_regex(f"^{status.upper()}", colour)
        self._live.console.print(line, soft_wrap=True)

    def picture(self, folder: Path) -> RenderableType:
        statuses, elapsed = Counter(self._statuses.values()), show_duration(int(time.monotonic() - self._began))
        tally = [Text(f"{statuses[each]} {each}", COLOURS[each]) for each in get_args(Status) if statuses[each]]
        counts = Text(", ").join([Text(f"{statuses.total()} of {self.total} checks in {elapsed}"), *tally])
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(max(self.total, 1), statuses.total(), width=16, complete_style="blue"), counts)
        activities = (file.read_text(encoding="utf-8", errors="replace") for file in sorted(folder.glob("activity-*")))
        lines = (
            Text(f"  {printable(' '.join(text.split()))}", overflow="ellipsis", no_wrap=True)
            for text in activities
            if text
        )
        return Group(Text(), bar, *lines)
