"""What --help imports, and what the report of a class of 200 and of 2,000 costs. The timelines are made up."""

import random
import subprocess
import sys
import timeit

from gpuproof.core.records.measuring import MeasuredDevice, Measurement, WorkloadRecord
from gpuproof.fleet.devices import DeviceKind, Placement
from gpuproof.pods import timeline
from gpuproof.pods.members import Member
from gpuproof.report.html import report_html
from gpuproof.report.results import Check, Results

MARKS = (
    "due",
    "requested",
    "unlocked",
    "pod_created",
    "volume_bound",
    "scheduled",
    "image_pulled",
    "running",
    "ready",
    "asked",
    "first_result",
)
SLICES_A_NODE = 28


def class_of(size):
    """With every device measured too, as in a whole run."""
    seeded, placement, members = random.Random(size), Placement((DeviceKind("nvidia.com/gpu", "A100"),)), []
    for number in range(size):
        marks = dict(zip(MARKS, sorted(seeded.uniform(0, 300) for _ in MARKS), strict=True))
        spec = {"nodeName": f"gpu-{number // SLICES_A_NODE}"}
        pod = {"metadata": {}, "spec": spec, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        members.append(Member(f"gp-{number}", "gpuproof", "main", "pytorch", placement, number, marks=marks, pod=pod))
    launch = timeline.as_record(members, "notebooks")
    devices = [MeasuredDevice(each.node, f"MIG-{each.number:036}", "", failed=False) for each in members]
    measurements = [
        Measurement("A100", "matmul", "", "fp32", each.node, each.device, seeded.gauss(100, 2), "TFLOPS")
        for each in devices
    ]
    counts = {"sample": None, "noun": "devices", "offered": size, "covered": size}
    workload = WorkloadRecord(name="matmul", sizing="", devices=devices, measurements=measurements, **counts)
    checks = [
        Check(id="tests/scale/test_notebooks.py::test", status="passed", records=[launch]),
        Check(id="tests/perf/test_workloads.py::test", status="passed", records=[workload]),
    ]
    return Results(run_id="a", simulated=True, gpuproof="0", started="", checks=checks)


def report():
    runs = {size: class_of(size) for size in (200, 2000)}
    seconds = {size: min(timeit.repeat(lambda run=run: report_html(run), number=1)) for size, run in runs.items()}
    print(f"report.html takes {seconds[200]:.2f}s for 200 notebooks, and {seconds[2000]:.2f}s for 2,000")
    yield "the report of 2,000 notebooks, MB", len(report_html(runs[2000]).encode()) / 1e6, 5
    yield "time to build it, 2,000 / 200", seconds[2000] / seconds[200], 12


def imports():
    command = [sys.executable, "-X", "importtime", "-m", "gpuproof", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in packages
    yield "of torch and kubernetes, imported by --help", len(packages & {"torch", "kubernetes"}), 0
