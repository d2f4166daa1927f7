"""What --help imports, and what the report of a class of 200 and of 2,000 costs. The figures are made up."""

import random
import subprocess
import sys
import timeit

from gpuproof.core.records.measuring import (
    BurnPoint,
    BurnRecord,
    BurnSeries,
    MeasuredDevice,
    Measurement,
    WorkloadRecord,
)
from gpuproof.fleet.devices import DeviceKind, Placement
from gpuproof.perf.judges import judge
from gpuproof.pods import timeline
from gpuproof.pods.members import Member
from gpuproof.report.html import report_html
from gpuproof.report.phrases import CLASS_CHECK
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
SLICES_A_NODE, SLICES_A_CARD, BURN_POINTS = 28, 7, 60
FIGURES = {
    "matmul": ("fp32", "tf32", "fp16", "bf16"),
    "memory-bandwidth": ("copy",),
    "host-bandwidth": ("to_device", "to_host"),
    "wide-deep": ("training",),
    "burn": ("sustained",),
}


def class_of(size, devices):
    """With that many slices measured by every workload, as in a whole run."""
    seeded, placement, members = random.Random(size), Placement((DeviceKind("nvidia.com/gpu", "A100"),)), []
    for number in range(size):
        marks = dict(zip(MARKS, sorted(seeded.uniform(0, 300) for _ in MARKS), strict=True))
        spec = {"nodeName": f"gpu-{number // SLICES_A_NODE}"}
        pod = {"metadata": {}, "spec": spec, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        members.append(Member(f"gp-{number}", "gpuproof", "main", "pytorch", placement, number, marks=marks, pod=pod))
    launch = timeline.as_record(members, "notebooks")
    slices = [
        MeasuredDevice(f"gpu-{n // SLICES_A_NODE}", uuid("MIG", n), uuid("GPU", n // SLICES_A_CARD), failed=False)
        for n in range(devices)
    ]
    checks = [Check(id=CLASS_CHECK, status="passed", records=[launch])]
    checks += [Check(id=name, status="passed", records=[workload(name, slices, seeded)]) for name in FIGURES]
    checks[-1].records.append(burn(slices, seeded))
    return Results(run_id="a", simulated=True, gpuproof="0", started="", checks=checks)


def uuid(prefix, number):
    return f"{prefix}-{number:08x}-0000-0000-0000-{number:012x}"


def workload(name, slices, seeded):
    measurements = [
        Measurement("A100", name, "", figure, each.node, each.device, seeded.gauss(100, 1.5), "TFLOPS", card=each.card)
        for each in slices
        for figure in FIGURES[name]
    ]
    judge(measurements, {})
    counts = {"sample": None, "noun": "devices", "offered": len(slices), "covered": len(slices)}
    return WorkloadRecord(name=name, sizing="", devices=slices, measurements=measurements, **counts)


def burn(slices, seeded):
    def points():
        return [
            BurnPoint(10 * at, seeded.gauss(100, 1), seeded.gauss(75 - 40 / (at + 1), 1), seeded.gauss(380, 5))
            for at in range(BURN_POINTS)
        ]

    return BurnRecord(series=[BurnSeries(each.node, each.device, each.card, "A100", points()) for each in slices])


def report():
    runs = {size: class_of(size, size) for size in (200, 2000)}
    seconds = {size: min(timeit.repeat(lambda run=run: report_html(run), number=1)) for size, run in runs.items()}
    print(f"report.html takes {seconds[200]:.2f}s for 200 notebooks, and {seconds[2000]:.2f}s for 2,000")
    yield "the report of 2,000 notebooks and 256 devices, MB", len(report_html(class_of(2000, 256)).encode()) / 1e6, 1
    yield "the same with 2,000 devices, MB", len(report_html(runs[2000]).encode()) / 1e6, 5
    yield "time to build it, 2,000 / 200", seconds[2000] / seconds[200], 12


def imports():
    command = [sys.executable, "-X", "importtime", "-m", "gpuproof", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in packages
    yield "of torch and kubernetes, imported by --help", len(packages & {"torch", "kubernetes"}), 0
