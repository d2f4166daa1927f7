"""How a payload reaches an interpreter, and how its result is read."""

import os
import socket
import subprocess
import sys

import pytest

from gpuproof.core.web import Web
from gpuproof.payload.jupyter import TOKEN_CONFIG
from gpuproof.payload.protocol import RESULT_PREFIX, PayloadError
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import read_result, require_device
from selftests.harness import eventually, gpuproof
from selftests.payloads import DEVICES, shipped


def test_a_result_from_the_wrong_device_is_refused():
    with pytest.raises(PayloadError, match="computed on cpu"):
        require_device({"computed_on": {"type": "cpu"}}, "cuda")


def test_the_bundle_needs_nothing_installed():
    assert shipped(Payload("probe"), "-S")["computed_on"] is None
    with pytest.raises(PayloadError) as failure:
        shipped(Payload("matmul"), "-S")

    assert failure.value.cause == "no-torch"


GOOD = RESULT_PREFIX + '{"payload": "matmul", "value": 1.5}\n'


def test_noise_around_a_result_is_ignored():
    assert read_result("matmul", f"a warning\n{GOOD}more\n")["value"] == 1.5


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        ("", 0, "no-result"),
        (GOOD[:-8], 0, "no-result"),
        (GOOD * 2, 0, "no-result"),
        (GOOD.replace("1.5", "NaN"), 0, "no-result"),
        (GOOD.replace("matmul", "probe"), 0, "no-result"),
        (GOOD, 139, "payload-crashed"),
        ("", 137, "payload-killed"),
    ],
)
def test_anything_but_one_whole_result_is_a_named_failure(output, status, cause):
    with pytest.raises(PayloadError) as failure:
        read_result("matmul", output, "", status)

    assert failure.value.cause == cause


def test_a_real_jupyter_kernel_runs_the_probe_and_demands_our_token(tmp_path, monkeypatch):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    base = "/notebook/course/student"
    flags = {"ip": "127.0.0.1", "port": port, "port_retries": 0, "token": "''", "base_url": base, "allow_root": True}
    command = [sys.executable, "-m", "jupyter_server", *(f"--ServerApp.{key}={value}" for key, value in flags.items())]

    def in_kernel(code):
        return shipped(Payload("jupyter", {"base_url": base, "port": port, "code": code, "timeout": 120}), "-S")

    # As on Kubeflow: the image turns the token off, and our configuration must win.
    (tmp_path / "jupyter_server_config.py").write_text(TOKEN_CONFIG)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    environment = os.environ | dict.fromkeys(("HOME", "JUPYTER_CONFIG_PATH"), str(tmp_path))
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            eventually(lambda: Web(None, 5).get(f"http://127.0.0.1:{port}{base}/api").status == 200)
            assert in_kernel(None)["demands_token"]
            output = in_kernel(Payload("probe", {"device": DEVICES[-1]}).as_cell())["output"]
            assert read_result("probe", output)["computed_on"]["type"] == DEVICES[-1]
            with pytest.raises(PayloadError, match="ZeroDivisionError") as raised:
                in_kernel("1 / 0")
            with pytest.raises(PayloadError, match="kernel died") as died:
                in_kernel("import os; os._exit(1)")
            assert (raised.value.cause, died.value.cause) == ("jupyter-error", "kernel-died")
        finally:
            server.kill()  # Jupyter can hang on SIGTERM while it restarts a dead kernel


def test_a_workload_runs_on_this_machine():
    done = gpuproof("workload", "matmul", "--set", "device=cpu", "--set", "perf.matmul.size=64")

    assert read_result("matmul", done.stdout, done.stderr, done.returncode)["computed_on"]["type"] == "cpu"
