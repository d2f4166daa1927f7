"""The unchanged checks on a healthy real node, under the `restricted` level and the shipped RBAC."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from gpuproof.kube.execute import Command
from selftests.harness import CLASS, gpuproof, settings
from selftests.node.machinery import images, openshift
from selftests.node.machinery.worker import NODE

WORKLOADS = (
    "tests/perf/test_workloads.py::test_matmul_is_right_and_fast",
    "tests/perf/test_workloads.py::test_wide_and_deep_learns_and_is_fast",
)
OWN_CHECK = """
from gpuproof.pods.evidence import read_log
from gpuproof.payload.protocol import STARTED
from gpuproof.core.waiting import wait_for
from gpuproof.workloads.bundle import Payload

def test_payload_as_the_pods_command(pods):
    cohort = pods.launch_on(pods.reserve(), Payload("busy", {"seconds": 600, "size": 64}))
    assert wait_for("the log", lambda: STARTED in read_log(cohort.client, cohort.members[0]), 120, pods.journal)
    cohort.assert_all_ready()
"""


def members(outcome):
    return [member for launch in outcome.records("launch") for member in launch["members"]]


def record_and_judge(check, baselines):
    """No shim touches torch here. The bounds lie far to each side, so that a busy machine changes no verdict."""
    on_cpu = settings(
        device="cpu",
        pods__image=images.TORCH_FOR_CPU,
        perf__baselines=str(baselines),
        perf__matmul={"sample": 1, "size": 1024, "products": 2, "repeats": 3},
        perf__wide_deep__sample=1,
    )
    first = check(*WORKLOADS, *on_cpu).expect("incomplete")
    assert [entry["status"] for entry in first.results["checks"]] == ["not verified"] * 2
    assert gpuproof("baseline", "record", first.folder, "--out", baselines).returncode == 0

    recorded = yaml.safe_load(baselines.read_text())
    for baseline in recorded["baselines"]:
        baseline["value"] *= 100 if baseline["workload"] == "matmul" else 0.01
    baselines.write_text(yaml.safe_dump(recorded))
    return recorded["baselines"], check(*WORKLOADS, *on_cpu)


@pytest.fixture(scope="module", autouse=True)
def timings(request, check, tmp_path_factory):
    """They keep one core busy, so they run beside the first tests, which do not take the whole fleet."""
    is_wanted = any(item.name == "test_workloads_are_timed_on_the_real_cpu" for item in request.session.items)
    baselines = tmp_path_factory.mktemp("timings") / "baselines.yaml"
    with ThreadPoolExecutor() as pool:
        yield pool.submit(record_and_judge, check, baselines) if is_wanted else None


def test_launch_of_pods_that_compute(check, tmp_path):
    """Payloads arrive both ways: on the standard input of an exec, and in a ConfigMap with their answer in the log."""
    (tmp_path / "test_own.py").write_text(OWN_CHECK)
    claims = "tests/functional/test_claims.py::test_claiming_pod_sees_exactly_its_device"
    outcome = check(
        "tests/functional/test_inventory.py::test_gpus_match_the_inventory", claims, tmp_path / "test_own.py"
    )

    assert outcome.expect("passed").results["cluster"]["identity"] == "system:serviceaccount:gpuproof:gpuproof"
    assert [member["node"] for member in members(outcome)] == [NODE.name] * 2


def test_launch_stop_and_start_with_a_volume(check, cluster, site):
    """The notebook is kept, to see from outside what the check stood on."""
    restart = "tests/functional/test_notebook.py::test_stopped_notebook_keeps_its_files"
    outcome = check(restart, "--keep").expect("passed")
    try:
        name = members(outcome)[0]["name"]
        script = "id -u; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status"
        with Command(cluster.client, "gpuproof", f"{name}-0", name, ["sh", "-c", script]) as command:
            command.wait(60)
        service = f"/api/v1/namespaces/gpuproof/services/{name}:http-notebook/proxy"
        page = cluster.client.request("GET", f"{service}/notebook/gpuproof/{name}/lab").data
        volume = cluster.client.call("GET", f"/api/v1/namespaces/gpuproof/persistentvolumeclaims/{name}")
    finally:
        assert gpuproof("cleanup", "--site", site, "--run", outcome.results["run_id"]).returncode == 0

    assert command.stdout.split() == [str(openshift.USER), "CapEff:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]
    assert b"<title>JupyterLab</title>" in page
    kept = openshift.VOLUMES / volume["spec"]["volumeName"] / "gpuproof-saved-file.txt"
    assert kept.stat().st_uid == openshift.USER
    assert f"{name}-0" not in [pod["metadata"]["name"] for pod in cluster.items("/api/v1/namespaces/gpuproof/pods")]


def test_workloads_are_timed_on_the_real_cpu(timings):
    recorded, judged = timings.result()

    assert {(each["hardware"], each["workload"]) for each in recorded} == {("CPU", "matmul"), ("CPU", "wide-deep")}
    assert [entry["status"] for entry in judged.expect("failed").results["checks"]] == ["failed", "passed"]
    assert [problem["cause"] for problem in judged.collected("problems")] == ["slow-gpu"]


def test_launch_of_a_class_of_real_notebooks(check):
    outcome = check(CLASS, *settings(scale__notebooks=3, scale__hold__duration="1s")).expect("passed")

    assert len({uuid for member in members(outcome) for uuid in member["devices"]}) == 3
    assert all({"image_pulled", "ready", "first_result"} <= member["marks"].keys() for member in members(outcome))
    assert [hold["size"] for hold in outcome.records("hold")] == [3]


def test_launch_of_200_pods_at_once(check):
    """Their image has no torch, which 200 processes could not import in one machine's memory.

    This test comes last and keeps its pods, since a kubelet takes a minute to remove so many.
    """
    many = settings(scale__pods=200, pods__image=images.NO_TORCH, timeouts__settle="30s")
    outcome = check("tests/scale/test_pods.py::test_many_pods_each_get_a_gpu", "--keep", *many).expect("passed")

    given = {uuid for member in members(outcome) for uuid in member["devices"]}
    assert len(given) == 200
    assert given <= {device.uuid for device in NODE.devices}
