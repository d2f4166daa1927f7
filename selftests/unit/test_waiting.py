"""Waits, on a clock that only their own sleeps move."""

import threading

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.waiting import repeat, wait_for
from selftests.unit.fake_api import FakeClock


@pytest.mark.parametrize(("happens_at", "result", "ends_at"), [(0, True, 0), (3600, True, 3600), (3601, False, 3600)])
def test_a_wait_ends_when_it_happens_or_at_its_deadline(happens_at, result, ends_at):
    clock = FakeClock()

    assert wait_for("it", lambda: clock.now >= happens_at, 3600, Journal(clock=clock), every=1) == result
    assert clock.now == ends_at


def test_a_long_wait_reports_changes_and_otherwise_once_a_minute():
    clock, lines = FakeClock(), []
    wait_for("pods", bool, 150, Journal(lines.append, clock), state=lambda: f"{int(clock.now >= 20)} ready", every=1)

    assert lines == [
        f"waiting for pods: {each}" for each in ("0 ready (3s)", "1 ready (20s)", "1 ready (80s)", "1 ready (140s)")
    ]


def test_an_interruption_ends_a_wait_at_its_next_look():
    journal = Journal(clock=FakeClock())

    with pytest.raises(NotVerified, match="a tenant waits"):
        wait_for("it", lambda: journal.interrupt("a tenant waits"), 3600, journal, every=1)
    assert journal.clock.now == 1


def test_a_repeated_step_cannot_die_unnoticed():
    errors = []
    repeat(lambda: 1 / 0, 0, threading.Event(), errors.append).join()

    assert [type(error) for error in errors] == [ZeroDivisionError]
