"""However a run ends, it leaves nothing behind and touches nothing of others'."""

import json
import os
import signal
import time

import psutil
import pytest

from gpuproof.sandbox.preinstalled import waiting_pod
from selftests.harness import CLASS, ONE_NOTEBOOK, Outcome, eventually, gpuproof, settings, start, survivors

NOTEBOOKS = "/apis/kubeflow.org/v1/notebooks"
SIZE = 3
LONG_HOLD = settings(scale__notebooks=SIZE, scale__hold__duration="5m")


def launch_a_class(sandbox, folder, *arguments):
    process = start(
        "run", "--site", sandbox.site, "--out", folder, CLASS, *LONG_HOLD, *arguments, start_new_session=True
    )
    eventually(lambda: len(sandbox.items(NOTEBOOKS)) >= SIZE)
    return process, json.loads((folder / "results.json").read_text())["run_id"]


@pytest.mark.parametrize(
    ("send", "number", "workers"),
    [
        (os.killpg, signal.SIGINT, 0),
        (os.kill, signal.SIGTERM, 0),
        (os.killpg, signal.SIGINT, 2),
        (os.kill, signal.SIGTERM, 2),
    ],
    ids=["ctrl-c", "sigterm", "ctrl-c-xdist", "sigterm-xdist"],
)
def test_a_signal_cleans_up_and_reports(send, number, workers, healthy, tmp_path):
    process, _ = launch_a_class(healthy, tmp_path, f"-n{workers}")
    children = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, number)
    output = process.communicate(timeout=90)[0]

    results = Outcome(process.returncode, output, tmp_path).results
    assert (process.returncode, results["verdict"], results["unfinished"]) == (2, "incomplete", "it was interrupted"), (
        output
    )
    assert "Incomplete" in (tmp_path / "report.html").read_text()
    assert "Traceback" not in output
    assert survivors(children) == []


def test_cleanup_after_kill_removes_ours_and_only_ours(sandbox_with, tmp_path):
    sandbox = sandbox_with()
    sandbox.create(waiting_pod("thesis", "research", gpus=1))
    killed, killed_id = launch_a_class(
        sandbox, tmp_path / "killed", *settings(notebooks__namespaces=["gpuproof", "research"])
    )
    live = gpuproof("cleanup", "--site", sandbox.site, "--older-than", "0s")
    assert f"Skipping run {killed_id}: it is live" in live.stdout
    second = sandbox.run(tmp_path / "second", "tests/scale/test_pods.py", *settings(timeouts__lease="1s"))
    assert f"run {killed_id} is using the whole fleet" in second.expect("incomplete").output
    killed.kill()
    killed.communicate()
    assert json.loads((tmp_path / "killed/results.json").read_text())["verdict"] == "incomplete"

    namesake = f"gp-{killed_id}-imitation"
    sandbox.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": namesake, "namespace": "gpuproof"}})
    small = start(
        "run",
        "--site",
        sandbox.site,
        "--out",
        tmp_path / "small",
        ONE_NOTEBOOK,
        *settings(notebooks__probe_delay="12s"),
    )
    eventually(lambda: len(sandbox.items(NOTEBOOKS)) == SIZE + 1)
    assert "Notebook research/" in gpuproof("cleanup", "--site", sandbox.site, "--run", killed_id, "--dry-run").stdout
    assert len(sandbox.items(NOTEBOOKS)) == SIZE + 1
    assert gpuproof("cleanup", "--site", sandbox.site, "--run", killed_id).returncode == 0

    output = small.communicate(timeout=120)[0]
    Outcome(small.returncode, output, tmp_path / "small").expect("passed")
    assert sandbox.names() == [f"configmaps/{namesake}"]
    assert sandbox.names("thesis") == ["pods/thesis"]


def test_the_cluster_removes_a_dead_run_but_not_a_live_one(healthy, tmp_path):
    process, _ = launch_a_class(healthy, tmp_path, *settings(timeouts__expiry="10s"))
    time.sleep(13)
    assert len(healthy.items(NOTEBOOKS)) == SIZE
    process.kill()
    process.communicate()

    eventually(lambda: not healthy.names())


def test_keep_leaves_objects_until_cleanup(healthy, tmp_path):
    outcome = healthy.run(
        tmp_path, ONE_NOTEBOOK, "--keep", *settings(timeouts__expiry="8s", timeouts__keep="1h")
    ).expect("passed")

    (owner,) = healthy.items("/apis/batch/v1/jobs")
    assert 3600 <= owner["spec"]["activeDeadlineSeconds"] < 3700
    assert len(healthy.items(NOTEBOOKS)) == 1
    assert f"gpuproof cleanup --run {outcome.results['run_id']}" in outcome.output
    assert "Removing" not in gpuproof("cleanup", "--site", healthy.site, "--older-than", "1h").stdout
    eventually(lambda: "Removing" in gpuproof("cleanup", "--site", healthy.site).stdout)


def test_the_sandbox_stops_with_a_parent_that_was_killed(tmp_path):
    process = start("run", "--sandbox", "--fleet=small", "--out", tmp_path, CLASS, *LONG_HOLD)
    eventually((tmp_path / "results.json").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    assert {"etcd", "kube-apiserver", "kube-scheduler", "prometheus"} <= {child.name() for child in children}
    process.kill()
    process.communicate()

    eventually(lambda: not survivors(children), 20)
