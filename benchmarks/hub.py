"""A class through the real JupyterHub, beside a bare loop of the same requests at the same concurrency."""

import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from benchmarks.launch import run_check, sandbox
from gpuproof.site import load_site

CLASS = 200
SECONDS_BETWEEN_LOOKS = 1  # asking more often would slow the hub down, and so flatter us


def bare_seconds(folder):
    """One server first and then the rest, as we do. It watches no pod and guards against no failure."""
    notebooks = load_site(folder / "site.yaml").notebooks
    hub, tls = notebooks.hub, ssl.create_default_context(cafile=notebooks.ca_file)
    headers = {"Authorization": f"token {hub.token_file.read_text()}"}
    pool = urllib3.PoolManager(maxsize=hub.spawns_at_once, headers=headers, ssl_context=tls)

    def ask(method, path, **options):
        reply = pool.request(method, f"{hub.url}/hub/api/users/{path}", **options)
        assert reply.status < 300, reply.data
        return reply

    def start(name):
        ask("POST", name)
        ask("POST", f"{name}/server", json=hub.user_options)
        time.sleep(SECONDS_BETWEEN_LOOKS)
        while not ask("GET", name).json()["servers"][""]["ready"]:
            time.sleep(SECONDS_BETWEEN_LOOKS)

    first, *rest = (f"student-{number}" for number in range(CLASS))
    began = time.monotonic()
    start(first)
    with ThreadPoolExecutor(hub.spawns_at_once) as threads:
        list(threads.map(start, rest))
    return time.monotonic() - began


def our_seconds(folder):
    members = run_check(folder, "test_launch")["launch"]["members"]
    assert len(members) == CLASS
    return max(member["marks"]["ready"] for member in members)  # marks count from before the first request


def on_a_new_hub(measure):
    """A hub slows down as its namespace fills with events."""
    with sandbox(CLASS, "jupyterhub") as folder:
        return measure(folder)


def hub():
    ours, bare = on_a_new_hub(our_seconds), on_a_new_hub(bare_seconds)
    yield f"time to start {CLASS} servers ({ours:.1f} s), against a bare loop's ({bare:.1f} s)", ours / bare, 1.15
