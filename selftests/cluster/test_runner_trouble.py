"""Trouble on the machine that runs gpuproof is never blamed on the cluster."""

import os
import select
import signal
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil

from selftests.harness import CLASS, eventually, gpuproof, run, settings

SMALL_CLASS = [CLASS, *settings(scale__notebooks=2)]
LONG_HOLD = settings(scale__hold__duration="5m")


@contextmanager
def proxied(sandbox, folder, idle_seconds):
    """A site file whose way to the API server cuts idle connections, and all of them once `is_cut` is set."""
    server, is_cut = sandbox.client.connection.server, threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(server).port)) as upstream, suppress(OSError):
                ends, active = {self.request: upstream, upstream: self.request}, time.monotonic()
                while not is_cut.is_set() and time.monotonic() - active < idle_seconds:
                    for end in select.select(list(ends), [], [], 0.1)[0]:
                        if not (data := end.recv(65536)):
                            return
                        ends[end].sendall(data)
                        active = time.monotonic()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        config = (sandbox.folder / "kubeconfig").read_text()
        (folder / "kubeconfig").write_text(config.replace(server, f"https://127.0.0.1:{proxy.server_address[1]}"))
        try:
            yield settings(kubeconfig=str(folder / "kubeconfig")), is_cut
        finally:
            is_cut.set()
            proxy.shutdown()


def until_the_class_is_ready(sandbox):
    eventually(
        lambda: [pod["status"]["phase"] for pod in sandbox.items("/api/v1/namespaces/gpuproof/pods")] == ["Running"] * 2
    )


def test_a_proxy_that_cuts_idle_connections_changes_nothing(healthy, tmp_path):
    with proxied(healthy, tmp_path, idle_seconds=8) as (through_it, _):
        hold = settings(scale__hold__duration="10s")
        run(tmp_path / "out", "--site", healthy.site, *SMALL_CLASS, *through_it, *hold).expect("passed")


def test_a_lost_network_is_incomplete_and_says_how_to_clean_up(healthy, tmp_path):
    keys = [*LONG_HOLD, *settings(timeouts__api_outage="2s")]
    with (
        proxied(healthy, tmp_path, idle_seconds=600) as (through_it, is_cut),
        healthy.running(tmp_path / "out", *SMALL_CLASS, "tests/scale/test_pods.py", *through_it, *keys) as outcome,
    ):
        until_the_class_is_ready(healthy)
        is_cut.set()
    run_id = outcome.results["run_id"]
    gpuproof("cleanup", "--site", healthy.site, "--run", run_id)

    assert [check["status"] for check in outcome.expect("incomplete").results["checks"]] == ["not verified"] * 2
    assert "the runner lost its connection to the API server" in outcome.output
    assert f"gpuproof cleanup --run {run_id}" in outcome.output


def test_a_run_that_slept_until_its_pods_expired_blames_no_culler(healthy, tmp_path):
    with healthy.running(tmp_path, *SMALL_CLASS, *LONG_HOLD, *settings(timeouts__expiry="8s")) as outcome:
        until_the_class_is_ready(healthy)
        os.kill(outcome.pid, signal.SIGSTOP)
        try:
            eventually(lambda: not healthy.items("/api/v1/namespaces/gpuproof/pods"))
        finally:
            os.kill(outcome.pid, signal.SIGCONT)

    assert "trouble on the runner: its process was suspended" in outcome.expect("incomplete").output


def test_a_killed_workers_pods_are_removed(healthy, tmp_path):
    with healthy.running(tmp_path, *SMALL_CLASS, *LONG_HOLD, "-n1", "--keep") as outcome:
        until_the_class_is_ready(healthy)
        (worker,) = psutil.Process(outcome.pid).children()
        worker.kill()

    assert "one of pytest's workers died" in outcome.expect("incomplete").output
