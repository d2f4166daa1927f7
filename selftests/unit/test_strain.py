"""What the watch over a launch makes of answers that never came."""

from types import SimpleNamespace

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.errors import ApiError, Unreachable
from gpuproof.kube.run import Run
from gpuproof.kube.traffic import Traffic
from gpuproof.pods.strain import Strain
from gpuproof.site import Site
from selftests.unit.fake_api import gpu_node

LOST = NotVerified("Prometheus gave no usable answer: HTTP 503")


class Api:
    def __init__(self, error=None):
        self.traffic, self._error = Traffic(0), error

    def variant(self, **_):
        return self

    def get(self, *_):
        if self._error:
            raise self._error


@pytest.fixture(autouse=True)
def watches(monkeypatch):
    made = []

    def watch(*_):
        made.append(SimpleNamespace(error=None))
        return SimpleNamespace(start=lambda: made[-1])

    monkeypatch.setattr("gpuproof.pods.strain.Watch", watch)
    monkeypatch.setattr("gpuproof.pods.strain.SECONDS_BETWEEN_ALERT_QUERIES", -1)
    return made


def strain_of(api, journal, critical_alerts=None, **limits):
    site = Site.model_validate({"context": "any", "limits": limits})
    strain = Strain(Run(api, site, "id"), Fleet(), journal, critical_alerts)
    strain.start()
    return strain


def launch(*answers):
    """The causes at the end, the recorded alerts and the journal, when Prometheus answers so in turn."""
    journal, remaining = Journal(), list(answers)

    def ask():
        if isinstance(answer := remaining.pop(0), Exception):
            raise answer
        return answer

    strain = strain_of(Api(), journal, ask if answers else None)
    for _ in answers[2:]:
        list(strain.problems([], last=False))
    causes = [problem.cause for problem in strain.problems([], last=True)]
    return causes, strain.as_record().new_critical_alerts, journal


@pytest.mark.parametrize("answers", [(set(), LOST), (LOST, set())], ids=["last", "first"])
def test_an_unanswered_first_or_last_query_is_not_verified(answers):
    causes, recorded, journal = launch(*answers)

    assert (causes, recorded) == ([], None)
    assert ["HTTP 503" in gap for gap in journal.gaps] == [True]


def test_an_alert_that_was_seen_is_not_forgotten():
    assert launch({"Old"}, {"Old", "EtcdSlow"}, set())[:2] == (["critical-alert"], ["EtcdSlow"])
    assert launch({"Old"}, {"Old", "EtcdSlow"}, LOST)[:2] == (["critical-alert"], None)


def test_a_lapse_in_between_and_a_site_without_prometheus_get_a_note():
    for answers, expected, says in (((set(), LOST, set()), [], "a part of the launch"), ((), None, "no Prometheus")):
        causes, recorded, journal = launch(*answers)

        assert (causes, recorded, journal.gaps) == ([], expected, [])
        assert [says in note for note in journal.notes] == [True]


@pytest.mark.parametrize(
    ("error", "causes"),
    [(Unreachable("timed out"), []), (ApiError(504, "Timeout", "too slow"), ["api-strain"]), (None, ["api-strain"])],
)
def test_only_an_answered_request_measures_the_api_server(error, causes, monkeypatch):
    seconds = iter(range(0, 10_000, 30))
    monkeypatch.setattr("gpuproof.pods.strain.time", SimpleNamespace(monotonic=lambda: next(seconds)))
    strain = strain_of(Api(error), Journal())
    for _ in range(5):
        strain.sample()

    assert [problem.cause for problem in strain.problems([], last=True)] == causes
    assert bool(strain.as_record().api_latency) == bool(causes)


def test_a_node_that_comes_under_pressure_is_named():
    node = gpu_node("gpu-1", 4)
    node["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    (problem,) = strain_of(Api(), Journal()).problems([node, gpu_node("gpu-2", 4)], last=True)

    assert (problem.cause, problem.nodes) == ("node-pressure", ["gpu-1"])


def test_the_error_of_any_watch_shows(watches):
    strain = strain_of(Api(), Journal(), controller_namespaces=["one", "two"])
    assert strain.error is None

    watches[-1].error = Unreachable("gone")
    assert strain.error is watches[-1].error
