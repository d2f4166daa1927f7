"""What it costs to run every built-in workload on every device of `campus`, beside the first release."""

import json
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.first_release import COMMIT, TODAY, first_release
from gpuproof.site.perf import Perf
from gpuproof.workloads.catalog import BUILT_IN
from selftests.harness import sandbox_up

CHECKS = ("tests/perf/test_health.py", "tests/perf/test_workloads.py")


class Cost(NamedTuple):
    """Claims and starts are means over the devices."""

    claims: float
    starts: float
    seconds: float


def cost_of(version, folder):
    out = Path(tempfile.mkdtemp(dir=folder))
    shutil.copy(Path(__file__).with_name("count_execs.py"), out)
    counting = {"PYTEST_PLUGINS": "count_execs", "EXECS_FILE": str(out / "execs")}
    counting["PYTHONPATH"] = f"{version.environment['PYTHONPATH']}:{out}"
    every_device = [f"--set=perf.{name.replace('-', '_')}.sample=null" for name in BUILT_IN]
    # The sandbox's smaller waves only spare a laptop's memory. The product's default needs about 10 GB here.
    waves = [f"--set=perf.pods_per_wave={Perf().pods_per_wave}"] * (version is TODAY)
    site = version.site_file(folder / "site.yaml")
    began = time.monotonic()
    done = subprocess.run(
        [*version.command, "run", f"--site={site}", f"--out={out}/run", *every_device, *waves, *CHECKS],
        env=version.environment | counting,
        cwd=version.root,
        capture_output=True,
        text=True,
    )
    seconds = time.monotonic() - began
    # The first release fails on the one MPS device, since its volume at /dev/shm hides the daemon. That saves it work.
    may_fail = int(version is not TODAY)
    assert done.returncode <= may_fail, done.stdout + done.stderr

    checks = json.loads((out / "run/results.json").read_text())["checks"]
    records = [record for check in checks for record in check["records"]]
    measured = {each["name"]: each for each in records if each["kind"] == "workload"}
    assert measured.keys() == BUILT_IN.keys()
    assert all(each["covered"] >= each["offered"] - may_fail for each in measured.values())
    claimed = {
        pod["name"]: len(pod["devices"]) for each in records if each["kind"] == "launch" for pod in each["members"]
    }
    starts, devices = Counter((out / "execs").read_text().split()), measured["matmul"]["offered"]
    assert starts.keys() == claimed.keys(), starts.keys() ^ claimed.keys()
    return Cost(sum(claimed.values()) / devices, sum(starts[pod] * claimed[pod] for pod in claimed) / devices, seconds)


def one_hold():
    with tempfile.TemporaryDirectory() as folder, first_release() as old, sandbox_up(Path(folder), fleet="campus"):
        now = cost_of(TODAY, Path(folder))
        print(f"today: {now}", flush=True)
        then = cost_of(old, Path(folder))
    yield f"claims of a device ({then.claims:.3g} at {COMMIT})", now.claims, 1.25
    yield f"starts of Python for a device ({then.starts:.3g} at {COMMIT})", now.starts, 2
    yield f"wall time ({now.seconds:.0f}s) over {COMMIT}'s ({then.seconds:.0f}s)", now.seconds / then.seconds, 0.5
