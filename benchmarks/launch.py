"""The launch's speed targets, as ratios within one run."""

import asyncio
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from gpuproof.core.records.launching import Percentiles
from gpuproof.sandbox import programs
from gpuproof.sandbox.server import serve
from gpuproof.sandbox.world.fleets import sliced
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import Delays, World

CHECKS = Path(__file__).with_name("checks.py")
ROUNDS = 3


@contextmanager
def sandbox(size, platform="openshift-ai-3", **more):
    world = World([*sliced(nodes=-(-size // 28), cards=4), Node("cpu-1")], platform, size, **more)
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(world, Path(folder)))
        process.start()
        try:
            while not Path(folder, "site.yaml").exists():
                assert process.is_alive(), "the sandbox did not start"
                time.sleep(0.2)
            yield Path(folder)
        finally:
            process.terminate()
            process.join()


def run_check(folder, name, *overrides):
    """Return the check's records by kind."""
    out = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "gpuproof", "run", f"--site={folder}/site.yaml", f"--out={out}", str(CHECKS)]
    with (out / "log").open("w") as log:
        status = subprocess.call(
            [*command, "-k", name, *(f"--set={each}" for each in overrides)], stdout=log, stderr=log
        )
    assert status == 0, (out / "log").read_text()
    (check,) = json.loads((out / "results.json").read_text())["checks"]
    return {record["kind"]: record for record in check["records"]}


def submit():
    program = asyncio.run(programs.fetch((f"kubernetes-client =={programs.KUBERNETES}",))) / "kubectl"
    with sandbox(200, "kubeflow", controllers_run=False) as folder:

        def kubectl(*arguments, document=None):
            command = [program, f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}/cache", *arguments]
            subprocess.run(command, input=json.dumps(document), text=True, check=True, stdout=subprocess.DEVNULL)

        def time_kubectl(batches):
            began = time.monotonic()
            for items in batches:
                kubectl("create", "-f", "-", document={"apiVersion": "v1", "kind": "List", "items": items})
            seconds = time.monotonic() - began
            kubectl("delete", "--raw", "/apis/kubeflow.org/v1/namespaces/gpuproof/notebooks")
            kubectl("delete", "--raw", "/api/v1/namespaces/gpuproof/persistentvolumeclaims")
            kubectl("wait", "--for=delete", "--timeout=2m", "-n", "gpuproof", "pvc", "--all")
            return seconds

        if upstream := os.environ.get("GPUPROOF_UPSTREAM_CRDS"):
            versions = yaml.safe_load(Path(upstream, "notebooks.yaml").read_text())["spec"]["versions"]
            (folder / "patch.json").write_text(json.dumps({"spec": {"versions": versions}}))
            kubectl("patch", "crd", "notebooks.kubeflow.org", "--type=merge", f"--patch-file={folder}/patch.json")
        ours, lists = [], []
        for _ in range(ROUNDS):
            measured = run_check(folder, "test_submit", "timeouts.ready=1ms")["benchmark"]
            ours.append(measured["seconds"])
            lists.append(time_kubectl([[item for pair in measured["pairs"] for item in pair]]))
        loop = time_kubectl(measured["pairs"])
    ours, lists = statistics.median(ours), statistics.median(lists)
    print(
        f"200 notebooks with volumes, {'real' if upstream else 'short'} CRD: ours {ours:.2f}s, "
        f"one List {lists:.2f}s, a loop {loop:.1f}s"
    )
    yield "submit time / one kubectl List", ours / lists, 0.75
    yield "submit time / a kubectl loop", ours / loop, 0.1


def phases():
    """Arrivals are spread out: in a burst the sandbox itself runs late, and the suite rightly reports that."""
    delays = Delays(unlock=0.25, provision=0.15, cold_pull=0, registry=0.6, start=1.1)
    planted = {
        ("requested", "unlocked"): delays.unlock,
        ("requested", "volume_bound"): delays.provision,
        ("scheduled", "image_pulled"): delays.registry,
        ("image_pulled", "running"): delays.start,
        ("running", "ready"): 2,
    }
    with sandbox(100, delays=delays) as folder:
        records = run_check(folder, "test_launch", "scale.arrivals_per_second=2", "notebooks.probe_delay=2s")
    for (start, end), delay in planted.items():
        errors = [abs(each["marks"][end] - each["marks"][start] - delay) for each in records["launch"]["members"]]
        yield f"p99 error from {start} to {end}, ms", Percentiles.of(errors).p99 * 1000, 100
