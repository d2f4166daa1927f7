"""A class through the real JupyterHub, beside a bare loop of the same requests at the same concurrency."""

import ssl
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from benchmarks.launch import run_check, sandbox
from gpuproof.notebooks.hub.spawn import SOON
from gpuproof.site import load_site

CLASS = 200


class BareLoop:
    """It watches no pod and guards against no failure."""

    def __init__(self, folder):
        notebooks = load_site(folder / "site.yaml").notebooks
        self._hub, tls = notebooks.hub, ssl.create_default_context(cafile=notebooks.ca_file)
        headers = {"Authorization": f"token {self._hub.token_file.read_text()}"}
        self._pool = urllib3.PoolManager(maxsize=self._hub.spawns_at_once, headers=headers, ssl_context=tls)

    def seconds(self, prefix, size):
        """One server first and then the rest, from the first request until the last is ready."""
        names = [f"{prefix}-{number}" for number in range(size)]
        with ThreadPoolExecutor(self._hub.spawns_at_once) as threads:
            began = time.monotonic()
            self._start(names[0])
            list(threads.map(self._start, names[1:]))
            took = time.monotonic() - began
            list(threads.map(self._remove, names))
        return took

    def _start(self, name):
        self._ask("POST", name)
        self._ask("POST", f"{name}/server", json=self._hub.user_options)
        time.sleep(SOON)
        while not self._ask("GET", name).json()["servers"][""]["ready"]:
            time.sleep(SOON)

    def _remove(self, name):
        self._ask("DELETE", f"{name}/server")
        while self._ask("GET", name).json()["servers"]:
            time.sleep(SOON)
        self._ask("DELETE", name)

    def _ask(self, method, path, **options):
        reply = self._pool.request(method, f"{self._hub.url}/hub/api/users/{path}", **options)
        assert reply.status < 300, reply.data
        return reply


def our_seconds(folder):
    members = run_check(folder, "test_launch")["launch"]["members"]
    assert len(members) == CLASS
    return max(member["marks"]["ready"] for member in members)  # marks count from before the first request


def hub():
    with sandbox(CLASS, "jupyterhub") as folder:
        loop = BareLoop(folder)
        loop.seconds("warm", 16)  # so that every node has the image
        # A hub slows down as its namespace fills with events, which this order spreads evenly.
        ours = [our_seconds(folder)]
        bare = [loop.seconds(prefix, CLASS) for prefix in ("one", "two")]
        ours.append(our_seconds(folder))
    shown = [" and ".join(f"{each:.1f}" for each in times) for times in (ours, bare)]
    ratio = statistics.mean(ours) / statistics.mean(bare)
    yield f"time to start {CLASS} servers ({shown[0]} s), against a bare loop's ({shown[1]} s)", ratio, 1.15
