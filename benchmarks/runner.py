"""What a run costs the machine that it runs on. CPU time is measured, since wall time is the cluster's."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.first_release import TODAY, first_release
from benchmarks.launch import sandbox
from benchmarks.light_cluster import light_cluster

CHECKS = Path(__file__).with_name("launches.py")
PATIENT = ("timeouts.ready=30m", "timeouts.settle=10m", "timeouts.cleanup=20m", "limits.api_latency=1m")
ROUNDS = 3


class Cost(NamedTuple):
    """Of the runner's process, from the command to its exit."""

    seconds: float
    megabytes: float


def cost_of(check, folder, version=TODAY):
    out = Path(tempfile.mkdtemp(dir=folder))
    # A copy, since pytest would load today's conftest.py for a file in this checkout.
    (out / CHECKS.name).write_text(CHECKS.read_text())
    command = [*version.command, "run", f"--site={version.site_file(folder / 'site.yaml')}", f"--out={out}/report"]
    command += [f"{CHECKS.name}::{check}", *(f"--set={each}" for each in PATIENT)]
    with (out / "log").open("w") as log:
        runner = subprocess.Popen(command, cwd=out, env=version.environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(runner.pid, 0)
    assert status == 0, (out / "log").read_text()
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median_cost_of(check, folder, version=TODAY):
    return sorted(cost_of(check, folder, version) for _ in range(ROUNDS))[ROUNDS // 2]


def warm_up(folder, version):
    """pytest compiles its plugins and fixtures in a checkout's first run."""
    cost_of("test_start_up", folder, version)


def crowded():
    """Ten checks that each launch one pod."""
    with first_release() as old, light_cluster(200) as (quiet, _), light_cluster(200, unrelated=5000) as (busy, _):
        warm_up(quiet, old)
        then = [cost_of("test_one_pod", folder, old).seconds for folder in (quiet, busy)]
        now = [median_cost_of("test_one_pod", folder).seconds for folder in (quiet, busy)]
    for name, (alone, beside) in (("the first release", then), ("today", now)):
        print(f"{name}: {alone:.1f}s of CPU on a quiet cluster, {beside:.1f}s beside 5,000 pods")
    yield "runner CPU time beside 5,000 unrelated pods / on a quiet cluster", now[1] / now[0], 1.5


def whole_class():
    """On the whole sandbox, whose slower pace makes the runner wait as a real cluster does."""
    seconds, start_ups = [], []
    with first_release() as old:
        for version in (old, TODAY):
            with sandbox(200) as folder:
                warm_up(folder, version)
                start_ups.append(cost_of("test_start_up", folder, version).seconds)
                seconds.append(cost_of("test_class", folder, version).seconds)
    for name, total, start_up in zip(("the first release", "today"), seconds, start_ups, strict=True):
        print(f"{name}: {total:.1f}s of CPU for 200 notebooks, of which {start_up:.1f}s is start-up")
    yield "runner CPU time for a class of 200 / the first release's", seconds[1] / seconds[0], 0.5


def growth():
    seconds, rates = {}, {}
    for size, measure in ((200, median_cost_of), (2000, cost_of)):
        with light_cluster(size) as (folder, waiting):
            start_up, cost = median_cost_of("test_start_up", folder), measure("test_class", folder)
            waited, requests = waiting
        seconds[size], rates[size] = cost.seconds - start_up.seconds, requests / waited
        print(
            f"{size} notebooks: {cost.seconds:.1f}s of CPU, of which {start_up.seconds:.1f}s is start-up, "
            f"{cost.megabytes:.0f} MB, {requests:.0f} requests in {waited:.0f}s of waiting"
        )
    yield "runner CPU time less start-up, 2,000 / 200", seconds[2000] / seconds[200], 11
    yield "runner memory at 2,000, MB", cost.megabytes, 250
    # The slack is for the watches' renewals, of which a short wait sees one more or one fewer.
    yield "requests a second while waiting, 2,000 / 200", rates[2000] / rates[200], 1.25
