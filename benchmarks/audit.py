"""What a week of 500 pods and of 5,000 costs the audit, against the real Prometheus at its default limits."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from gpuproof.sandbox.world.past import PastPod

WEEK = 168


def made_up_week(count):
    """A tenth of the pods run all week, the rest for 2 to 12 hours, and half of each hold a GPU."""
    seeded = random.Random(count)
    for number in range(count):
        hours = WEEK if number % 10 == 0 else seeded.uniform(2, 12)
        gpus, began = seeded.randint(0, 1), seeded.uniform(hours, WEEK)
        use = {"activity": seeded.random(), "used_cores": seeded.uniform(0.1, 2), "idle_for": seeded.choice([0, 0, 2])}
        node, job = "h100-1" if gpus else "cpu-1", ("Job", f"job-{number}")
        yield PastPod(f"user-{number % 200}", f"pod-{number}", node, began, hours, job, gpus=gpus, deadline=200, **use)


def queries_served(folder):
    with urllib.request.urlopen(f"{(folder / 'prometheus.url').read_text()}/metrics") as reply:
        counts = re.findall(r'prometheus_http_requests_total\{[^}]*"/api/v1/query"\} (\d+)', reply.read().decode())
    return sum(map(int, counts))


def cost_of(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with subprocess.Popen([sys.executable, "-m", __name__, name, str(count)], stdin=subprocess.PIPE) as sandbox:
            while not (folder / "site.yaml").exists():
                assert sandbox.poll() is None
                time.sleep(0.5)
            before, began = queries_served(folder), time.monotonic()
            command = [sys.executable, "-m", "gpuproof", "audit", "--site", folder / "site.yaml", "--format=json"]
            audit = subprocess.Popen(command, stdout=subprocess.PIPE)
            output = audit.stdout.read()
            _, status, used = os.wait4(audit.pid, 0)
            seconds, queries = time.monotonic() - began, queries_served(folder) - before
    assert (status, json.loads(output)["pods"]) == (0, count), (
        "the history did not load whole; this needs an idle machine"
    )
    print(f"{count} pods: {seconds:.1f} s, {queries} queries, {used.ru_maxrss / 1024:.0f} MB", flush=True)
    return seconds, queries, used.ru_maxrss / 1024


def audit():
    small, large = cost_of(500), cost_of(5000)
    yield "time for 5,000 pods over that for 500", large[0] / small[0], 12
    yield "queries for 5,000 pods over those for 500", large[1] / small[1], 1
    yield "the runner's memory for 5,000 pods, MB", large[2], 500


if __name__ == "__main__":
    from gpuproof.sandbox.server import make_world, serve

    async def tell_where(cluster):
        (Path(sys.argv[1]) / "prometheus.url").write_text(cluster.monitoring.prometheus.url)

    world = make_world("small", "kubeflow", [])
    world.history = list(made_up_week(int(sys.argv[2])))
    world.preparations.append(tell_where)
    serve(world, Path(sys.argv[1]), until_stdin_closes=True)
