"""Failures that the real kubelet, runtime and kernel produce. Each must get its own cause, and no other."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from selftests.harness import ONE_NOTEBOOK, eventually, settings
from selftests.node.machinery import images
from selftests.node.machinery.worker import NODE

ONE_POD = "tests/functional/test_claims.py::test_claiming_pod_sees_exactly_its_device"
MATMUL = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
# What is done to a pod while its command runs. The interpreter's name tells that command from the other runs'.
STRIKES = {
    "deadline": ("/opt/app-root/bin/python", "PATCH", {"spec": {"activeDeadlineSeconds": 1}}),
    "deleted-pod": ("python", "DELETE", None),
}
# A run that lasts until its pod ends. Unlike the perf checks, it does not take the fleet for itself.
LONG_CHECK = """
from gpuproof.workloads.bundle import Payload

def test_long_command(pods):
    cohort = pods.launch()
    cohort.assert_all_ready()
    cohort.each(lambda member: cohort.commands.run(member, Payload("busy", {"seconds": 600})), "work", cohort.members)
"""
# Under cgroup v1 the kernel kills only the command, and the pod's status never shows it.
IS_CGROUP_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
OVER_THE_LIMIT = ("out-of-memory", "OOMKilled") if IS_CGROUP_V2 else ("payload-killed", "exceeds its memory limit")
UNPROBED = {"notebooks__probe_delay": "2m"}  # or on a busy machine the liveness probe strikes first
# Name: the check, its site keys, the cause, and what the failure must say.
FAILURES = {
    "failing-probe": (
        ONE_NOTEBOOK,
        {"notebooks__images": [images.DEAF_WORKBENCH]},
        "probe-failing",
        "liveness probe.*probe failed: ",
    ),
    "deadline": (None, {}, "deadline-exceeded", "past their deadline"),
    "deleted-pod": (None, {}, "culled", r"deleted by someone else.* at \d\d:\d\d:\d\d UTC"),
    "missing-image": (ONE_POD, {"pods__image": "registry.example/absent:1"}, "image-pull", "absent:1: not found"),
    "crash-loop": (
        ONE_NOTEBOOK,
        {"notebooks__images": [images.CRASHING_WORKBENCH], **UNPROBED},
        "crash-loop",
        "PermissionError",
    ),
    "server-out-of-memory": (ONE_NOTEBOOK, {"notebooks__memory": "32Mi", **UNPROBED}, "out-of-memory", "OOMKilled"),
    "command-out-of-memory": (ONE_POD, {"pods__memory": "48Mi"}, *OVER_THE_LIMIT),
    "no-python": (ONE_POD, {"pods__image": images.NO_PYTHON}, "no-python", "python3.*not found"),
    "no-torch": (MATMUL, {"pods__image": images.NO_TORCH, "perf__matmul__sample": 1}, "no-torch", "No module named"),
    "torch-without-cuda": (ONE_POD, {"pods__image": images.TORCH_FOR_CPU}, "no-cuda", "finds no CUDA device"),
}


def strike(cluster, python, method, body):
    def at_work():
        for process in psutil.process_iter(["cmdline", "environ"]):
            if (process.info["cmdline"] or [])[:2] == [python, "-c"]:
                return process.info["environ"].get("HOSTNAME")
        return None

    cluster.client.call(method, f"/api/v1/namespaces/gpuproof/pods/{eventually(at_work, 180)}", body)


@pytest.fixture(scope="module")
def runs(request, check, cluster, tmp_path_factory):
    """Much of a run is waiting, so those that were selected go side by side."""
    long_check = tmp_path_factory.mktemp("checks") / "test_long.py"
    long_check.write_text(LONG_CHECK)
    selected = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]

    def run(name):
        target, keys, _, _ = FAILURES[name]
        if target:
            return check(target, *settings(**keys))
        with ThreadPoolExecutor() as beside:
            striking = beside.submit(strike, cluster, *STRIKES[name])
            outcome = check(long_check, "-k", "test_long_command", *settings(python=STRIKES[name][0]))
        assert not striking.exception(), outcome.output
        return outcome

    with ThreadPoolExecutor(4) as pool:
        yield {name: pool.submit(run, name) for name in selected}


@pytest.mark.parametrize("name", FAILURES)
def test_failure_gets_its_cause(name, runs):
    _, _, cause, says = FAILURES[name]
    outcome = runs[name].result().expect("failed")

    problems = outcome.collected("problems")
    assert [(problem["cause"], problem["nodes"]) for problem in problems] == [(cause, [NODE.name])], outcome.output
    assert outcome.says(says), outcome.output
