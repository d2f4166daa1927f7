"""The inference payloads, on the CPU and on CUDA where there is a GPU. They need only pytest and torch."""

import io
import time

import pytest
import torch

from gpuproof.payload import inference_profile, serving
from gpuproof.payload.inference_clock import Clock
from gpuproof.payload.inference_models import MODELS, Server
from gpuproof.payload.protocol import STARTED, PayloadError

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
each_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture(autouse=True)
def _threads_are_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def go(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n"))


class Script:
    """A clock, and a model whose batches take known times on it."""

    def __init__(self, batch_seconds, stall_at=None):
        self.seconds, self.batch_seconds, self.stall_at = 0.0, batch_seconds, stall_at

    def now(self):
        return self.seconds

    def wait_until(self, moment):
        self.seconds = max(self.seconds, moment)
        return self.seconds

    def answer_batch(self):
        self.seconds += self.batch_seconds
        if self.stall_at and self.seconds > self.stall_at:
            self.seconds, self.stall_at = self.seconds + 2, None

    def serve(self, rate, latency=0.1, longest_wait=0.08):
        return serving.serve(self.answer_batch, self, 8, rate, latency, longest_wait, seconds=20)


@each_device
@each_model
def test_profile_has_a_point_for_each_batch_size(device, model):
    result = inference_profile.run(model, device, width=16, seconds=0.01, batches=[8, 2])

    assert result["computed_on"]["type"] == device
    assert [point["batch"] for point in result["points"]] == [2, 8]
    for point in result["points"]:
        assert 0 < point["batch"] / point["throughput"] < 1
        assert 0 < point["p99"] < 10
        assert point["memory"] > 1 << 20


@pytest.mark.parametrize(("largest_that_fits", "measured"), [(4, [2, 4]), (1, None)])
def test_profile_ends_at_the_batch_size_that_does_not_fit(monkeypatch, largest_that_fits, measured):
    warm_up = Server.warm_up

    def cramped(server, batch):
        if batch > largest_that_fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        warm_up(server, batch)

    monkeypatch.setattr(Server, "warm_up", cramped)
    if measured:
        assert [point["batch"] for point in inference_profile.run("wide-deep", "cpu", 16, 0)["points"]] == measured
    else:
        with pytest.raises(RuntimeError, match="out of memory"):
            inference_profile.run("wide-deep", "cpu", 16, 0)


@each_device
@each_model
@pytest.mark.parametrize("damage", ["weights", "nan", "stale"])
def test_wrong_answers_are_caught(device, model, damage):
    server = Server(model, 16, torch.device(device))
    server.warm_up(4)
    if damage == "stale":
        server.network = lambda requests: server.answers
    else:
        list(server.network.parameters())[-1].add_(0.01 if damage == "weights" else float("nan"))

    with pytest.raises(PayloadError) as caught:
        server.answer_batch()
    assert caught.value.cause == "wrong-results"


def test_neither_payload_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for start in (lambda: inference_profile.run("encoder"), lambda: serving.run("encoder", 2, 10, 1, 0.5)):
        with pytest.raises(PayloadError) as caught:
            start()
        assert caught.value.cause == "no-cuda"


@each_device
def test_clock_counts_the_hosts_stalls(device):
    clock = Clock(torch.device(device))
    before = clock.now()
    time.sleep(0.05)

    assert clock.now() - before >= 0.045


@each_device
@each_model
def test_replica_answers_at_the_rate_of_arrival_and_no_faster(device, model, go, capsys):
    began = time.monotonic()
    result = serving.run(model, 4, 40, latency=60, longest_wait=1, device=device, width=16, seconds=0.5)

    assert STARTED in capsys.readouterr().out
    assert result["computed_on"]["type"] == device
    assert 0 < result["goodput"] == result["throughput"] <= 40 + 1e-6
    assert time.monotonic() - began >= result["seconds"] - 0.1


@each_device
def test_replica_cannot_meet_an_impossible_rate(device, go):
    result = serving.run("wide-deep", 4, 1e9, latency=60, longest_wait=1, device=device, width=16, seconds=0.1)

    assert result["goodput"] < 1e7


def test_replica_does_not_start_without_the_runner(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    with pytest.raises(PayloadError, match="runner left"):
        serving.run("wide-deep", 4, 10, 1, 0.5, device="cpu", width=16)


def test_rate_within_capacity_is_all_goodput():
    result = Script(0.01).serve(rate=640)

    assert result["goodput"] == pytest.approx(640, rel=0.001)
    assert result["p99"] == pytest.approx(7 / 640 + 0.01)
    assert result["batch_seconds"] == pytest.approx(0.01)


def test_slow_arrivals_do_not_wait_for_a_full_batch():
    result = Script(0.01).serve(rate=2)

    assert (result["goodput"], result["batches"]) == (2, 40)
    assert result["p99"] == pytest.approx(0.09)


def test_overload_makes_requests_late():
    result = Script(0.01).serve(rate=1000)

    assert result["throughput"] == pytest.approx(800, rel=0.001)
    assert result["goodput"] < 20


def test_overload_shows_before_anything_is_late():
    assert Script(0.01).serve(rate=1000, latency=60)["goodput"] == pytest.approx(800, rel=0.001)


def test_only_the_late_requests_of_a_batch_are_lost():
    # They arrive 10 ms apart and the batch ends 80 ms after the first, so three of eight take over 55 ms.
    assert Script(0.01).serve(rate=100, latency=0.055)["goodput"] == pytest.approx(62.5, rel=0.001)


def test_requests_keep_arriving_during_a_stall():
    # Two seconds of arrivals queue up, and take two more to work off.
    assert Script(0.01, stall_at=5).serve(rate=400)["goodput"] == pytest.approx(400 * 16.2 / 20, rel=0.01)
