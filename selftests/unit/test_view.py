"""The view and the watch against a server that the test plays line by line, on a clock that only the test moves."""

import json
import queue
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import urllib3

from gpuproof.kube.errors import Forbidden, Unreachable
from gpuproof.kube.kinds import POD, name_of
from gpuproof.kube.traffic import Traffic
from gpuproof.kube.view import UNREAD_SECONDS, View
from gpuproof.kube.watch import WATCH_SECONDS, Selection, Watch
from selftests.harness import eventually

END = object()
SILENCE = urllib3.exceptions.ReadTimeoutError(None, "", "timed out")


def pod(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


class Server:
    """Stands in for the client. A list shows `names`, and a watch delivers what the test sends."""

    def __init__(self):
        self.names, self.lists, self.now, self.slept = ["a"], 0, 100.0, 0.0
        self.watched_from, self.refusal, self.traffic = [], None, Traffic(0)
        self._steps, self._is_waiting = queue.Queue(), False

    def variant(self, **_):
        return self

    def snapshot(self, *_, **__):
        self.lists += 1
        if self.refusal:
            raise self.refusal
        return [pod(name) for name in self.names], "1"

    def request(self, *_, query, **__):
        self.watched_from.append(query["resourceVersion"])
        return Reply(self._lines())

    def _lines(self):
        while True:
            self._is_waiting = True
            seconds, step = self._steps.get()
            self.now += seconds
            self._is_waiting = False
            self._steps.task_done()
            if step is END:
                return
            if isinstance(step, Exception):
                raise step
            yield step if isinstance(step, bytes) else json.dumps(step).encode()

    def send(self, step, after=0.0, until=None):
        """Returns when the reader waits for more, or when it has given up."""
        self._steps.put((after, step))
        self._steps.join()
        eventually(until or (lambda: self._is_waiting), 10)


class Reply(nullcontext):
    def __init__(self, lines):
        super().__init__(self)
        self._lines = lines

    def __iter__(self):
        return self._lines

    def shutdown(self):
        pass


@pytest.fixture
def server(monkeypatch):
    made = Server()
    clock = SimpleNamespace(monotonic=lambda: made.now, time=lambda: made.now + made.slept)
    for module in ("view", "watch"):
        monkeypatch.setattr(f"gpuproof.kube.{module}.time", clock)
    return made


@pytest.fixture
def view(server):
    """It has been seen to work, and has missed the pod `unseen`. So a read that shows that pod was a list."""
    made = View(Selection(server, POD, None, "", "", None), name_of)
    assert made.items() == ["a"]
    server.send(END, after=1)
    server.names.append("unseen")
    return made


def test_a_working_view_follows_changes_without_a_list(view, server):
    server.send({"type": "ADDED", "object": pod("b", "2")})
    assert view.items() == ["a", "b"]
    server.send({"type": "DELETED", "object": pod("a", "3")})
    server.send({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}, "spec": {"containers": None}}})
    for _ in range(3):
        server.send(END, after=1)

    assert (view.items(), server.lists, server.watched_from[-1]) == (["b"], 1, "9")


def test_a_view_is_not_used_before_a_watch_has_run_its_course(server):
    view = View(Selection(server, POD, None, "", "", None), name_of)
    view.items()
    server.names.append("b")

    assert view.items() == ["a", "b"]
    assert eventually(lambda: server.watched_from, 10) == ["1"]


@pytest.mark.parametrize(
    "trouble",
    [END, SILENCE, Forbidden(403, "", ""), {"type": "ERROR"}, b"<html>", {"type": "ADDED", "object": {"metadata": {}}}],
    ids=["ends early", "breaks", "refused", "expires", "not JSON", "not a pod"],
)
def test_after_any_trouble_the_next_read_lists_and_watches_anew(trouble, view, server):
    server.send(trouble, until=lambda: not view._is_followed)

    assert view.items() == ["a", "unseen"]
    server.send(END, after=1)
    assert (view.items(), server.lists) == (["a", "unseen"], 2)


@pytest.mark.parametrize(("clock", "seconds"), [("now", 1.6), ("slept", 3600), ("slept", -3600)])
def test_a_silent_watch_is_not_a_quiet_cluster(clock, seconds, view, server):
    setattr(server, clock, getattr(server, clock) + seconds)

    assert view.items() == ["a", "unseen"]


def test_a_watch_that_never_catches_up_is_not_trusted(view, server):
    for _ in range(2):
        for _ in range(20):
            server.send({"type": "MODIFIED", "object": pod("a")}, after=0.05)
        server.send(END)

    assert view.items() == ["a", "unseen"]


def test_an_old_view_does_not_hide_an_outage(view, server):
    server.now += 2
    server.refusal = Unreachable("no answer")

    with pytest.raises(Unreachable):
        view.items()


def test_a_view_that_no_one_reads_stops_watching(view, server):
    server.send(END, after=UNREAD_SECONDS + 1, until=lambda: not view._is_followed)

    assert view.items() == ["a", "unseen"]


@pytest.mark.parametrize(
    ("step", "after", "seen"),
    [(END, WATCH_SECONDS, {"a"}), (SILENCE, 13, {"a", "b"}), (END, 1, {"a", "b"}), (b"<html>", 1, {"a", "b"})],
    ids=["on time", "silent", "ends early", "not JSON"],
)
def test_a_watch_that_showed_nothing_is_followed_by_a_list_unless_it_ended_on_time(step, after, seen, server):
    names = set()
    watch = Watch(server, POD, None, lambda item, gone, at: names.add(name_of(item))).start()
    server.names.append("b")
    server.send(step, after)
    watch.stop()

    assert names == seen
