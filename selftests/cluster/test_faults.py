"""The sandbox's faults of launching, its nuisances and its tenants, met by the real checks."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from gpuproof.sandbox.faults import FAULTS
from gpuproof.sandbox.preinstalled import CONTROLLER_POD
from gpuproof.sandbox.world.fleets import small
from selftests.harness import CLASS, eventually, run, settings

SHARED_DEVICE = small()[1].devices[0].uuid
CLASS_NODES = {"a100-1", "a100-2"}


def notebooks_where(count, is_struck):
    """The nodes and the names of exactly those notebooks, of which there must be so many."""

    def named(members):
        struck = [member for member in members if is_struck(member)]
        assert len(struck) in count
        return {member["node"] for member in struck} - {None}, {member["name"] for member in struck}

    return named


WHOLE_CLASS = notebooks_where([2], lambda member: True)
TWO_UNUSED = notebooks_where([2], lambda member: not member["devices"])
ON_A100_2 = notebooks_where(range(3, 8), lambda member: member["node"] == "a100-2")
# A pod that the kubelet refuses gives its device back, so the scheduler can send more than seven there.
REFUSED_ON_A100_2 = notebooks_where(range(3, 11), lambda member: member["node"] == "a100-2")
# Fault: what the failure must say, and exactly the nodes and the objects that it names.
FAILURES = {
    "gpu-quota": (
        r"2 of 10 .* course-quota: it allows 8 requests.nvidia.com/gpu, but the launch needs 10",
        TWO_UNUSED,
    ),
    "limit-range": (r"2 of 2 .* maximum memory usage per Container is 1Gi", WHOLE_CLASS),
    "policy-denied": (r"2 of 2 .* Must use one of these images.*'course-images'", WHOLE_CLASS),
    "webhook-down": (r"2 of 2 .* webhook class-label.example.edu", WHOLE_CLASS),
    "untolerated-taint": (r"example.edu/reserved=NVIDIA-A100", lambda _: (CLASS_NODES, set())),
    "image-pull": (r'cannot pull (\S+/pytorch:3.4).*Failed to pull image "\1".*unauthorized', ON_A100_2),
    "volume-unbound": (r"2 of 2 .* storage class campus-block", WHOLE_CLASS),
    "attach-limit": (r"2 of 10 .* limit of 4 attached volumes.*exceed max volume count", TWO_UNUSED),
    "crash-loop": (r"2 of 2 .* status 1.*PermissionError", WHOLE_CLASS),
    "culled": (r"were (deleted|stopped) by someone else.* at \d\d:\d\d:\d\d UTC", TWO_UNUSED),
    "slow-controller": (r"most of it went on the unlock phase", lambda _: (set(), {"the unlock phase"})),
    "device-admission": (r"UnexpectedAdmissionError.*no healthy devices", REFUSED_ON_A100_2),
    "node-lost": (r"node that was lost", ON_A100_2),
    "device-shared": (
        rf"{SHARED_DEVICE} is in 2 notebooks",
        notebooks_where([2], lambda member: member["devices"] == [SHARED_DEVICE]),
    ),
    "route-broken": (r"https://127.0.0.1:\d+/notebook/gpuproof/gp-\S+ HTTP 503", WHOLE_CLASS),
    "auth-open": (r"anonymous.*https://127.0.0.1:\d+/notebook/gpuproof/gp-", WHOLE_CLASS),
    "controller-strain": (r"controller restarted", lambda _: (set(), {f"redhat-ods-applications/{CONTROLLER_POD}"})),
}
# A class is ten, unless its fault shows in a smaller one.
KEYS = {fault: {"scale__notebooks": 2} for fault, (_, named) in FAILURES.items() if named is WHOLE_CLASS} | {
    "culled": {"scale__notebooks": 4},
    "controller-strain": {"scale__notebooks": 4},
    "node-lost": {"timeouts__cleanup": "8s"},
}
NUISANCES = {
    "api-throttling": "HTTP 429",
    "lost-reply": "no answer",
    "watch-expired": "expired watch",
    "api-restart": "no answer",
    "token-rotation": "HTTP 401",
    "pull-qps": "pull QPS exceeded",
    "clock-skew": "The clock of a100-2 is",
}
# Those with different notes can share a run. Each run has a class of this size; eight cannot fit on one node.
TOGETHER = {
    ("api-throttling", "watch-expired"): 4,
    ("lost-reply", "token-rotation", "pull-qps", "clock-skew"): 8,
    ("api-restart",): 4,
}
TESTED_APART = {"too-few-slices", "stuck-finalizer", "gpus-busy", "tenant-arrives", "queue-full", "wasteful-users"}
TESTED_APART |= {"tenant-waited", "job-suspended", "token-ignored"}  # in test_safety.py
TESTED_APART |= {"no-internal-registry", "open-data-hub", "istio", "no-jupyter", "profile-ignored"}  # test_platforms.py


def test_no_fault_goes_untested():
    modules = (import_module(f"{__package__}.{file.stem}") for file in Path(__file__).parent.glob("test_*.py"))
    elsewhere = {fault for module in modules for fault in getattr(module, "TESTED", ())}

    assert FAULTS.keys() == FAILURES.keys() | set().union(*TOGETHER) | TESTED_APART | elsewhere


@pytest.mark.caught
@pytest.mark.parametrize("fault", FAILURES)
def test_fault_fails_with_its_cause(fault, sandbox_with, tmp_path):
    says, expected = FAILURES[fault]
    outcome = sandbox_with(fault).run(tmp_path, CLASS, *settings(**KEYS.get(fault, {}))).expect("failed")

    problems = [each for each in outcome.collected("problems") if each["cause"] != "leftover"]
    assert {problem["cause"] for problem in problems} == {fault}, outcome.output
    assert outcome.says(says), outcome.output
    named = tuple({name for problem in problems for name in problem[key]} for key in ("nodes", "subjects"))
    assert named == expected([member for launch in outcome.records("launch") for member in launch["members"]])
    # Pods on a lost node stay until it returns, on any cluster.
    assert bool(outcome.results["leftovers"]) == (fault == "node-lost")
    assert outcome.results["seconds"] < 240, "it waited out timeouts.ready instead of stopping early"


@pytest.mark.survived
@pytest.mark.parametrize("nuisances", TOGETHER, ids="+".join)
def test_nuisances_pass_with_their_notes(nuisances, sandbox_with, tmp_path):
    sandbox, size = sandbox_with(*nuisances), TOGETHER[nuisances]
    outcome = sandbox.run(tmp_path / "out", CLASS, *settings(scale__notebooks=size)).expect("passed")

    notes = " ".join(outcome.collected("notes"))
    assert [nuisance for nuisance in nuisances if NUISANCES[nuisance] not in notes] == [], outcome.output
    assert [launch["ready"] for launch in outcome.records("launch")] == [size]
    assert sandbox.names() == []


@pytest.mark.caught("too-few-slices")
def test_too_few_slices_on_the_campus_fleet(tmp_path):
    outcome = run(tmp_path, "--sandbox", "--fault=too-few-slices", "tests/scale").expect("failed")

    assert [(each["cause"], each["nodes"]) for each in outcome.collected("problems")] == [
        ("too-few-slices", ["a100-1"])
    ] * 2
    assert "28 of 200 notebooks that each claim 1 nvidia.com/gpu" in outcome.output


@pytest.mark.caught("stuck-finalizer")
def test_stuck_finalizer_is_listed_and_never_stripped(sandbox_with, tmp_path):
    sandbox = sandbox_with("stuck-finalizer")
    keys = settings(scale__notebooks=2, timeouts__cleanup="10s")
    outcome = sandbox.run(tmp_path / "out", CLASS, *keys).expect("failed")
    (notebook,) = sandbox.items("/apis/kubeflow.org/v1/notebooks")

    (leftover,) = (each for each in outcome.results["leftovers"] if each["kind"] == "Notebook")
    assert (leftover["name"], leftover["finalizers"]) == (
        notebook["metadata"]["name"],
        notebook["metadata"]["finalizers"],
    )
    assert f"delete notebooks.kubeflow.org {leftover['name']} -n gpuproof" in outcome.output
    assert "HTTPRoute" in {each["kind"] for each in outcome.results["leftovers"]}


@pytest.mark.undecided("gpus-busy")
def test_busy_gpus_are_left_alone(sandbox_with, tmp_path):
    sandbox = sandbox_with("gpus-busy")

    def theirs():
        return {pod["metadata"]["uid"] for pod in sandbox.items("/api/v1/namespaces/research/pods")}

    before = theirs()
    outcome = sandbox.run(tmp_path / "out", CLASS, "tests/perf", "-k", "class or matmul or keeps_what").expect(
        "incomplete"
    )
    assert len(before) == 6
    assert theirs() == before

    assert "only 8 of 10 notebooks fit now" in outcome.output
    assert "6 of 14 NVIDIA-A100-SXM4-40GB MIG 1g.5gb" in outcome.output
    assert "matmul: 10 of 16 devices; 6 busy" in outcome.output
    filled, timed = outcome.records("workload")
    assert [reading["node"] for reading in filled["readings"]] == ["h100-1"]
    assert {(each["node"], *each["neighbours"].values()) for each in timed["measurements"]} == {
        ("a100-1", 3, 3),
        ("a100-2", 3, 3),
        ("h100-1", 0, 0),
    }


@pytest.mark.undecided("tenant-arrives")
def test_a_waiting_tenant_gets_the_devices(sandbox_with, tmp_path):
    sandbox = sandbox_with("tenant-arrives")
    outcome = sandbox.run(tmp_path / "out", CLASS, *settings(scale__hold__duration="5m")).expect("incomplete")

    assert "research/deadline" in outcome.output
    assert outcome.results["seconds"] < 120
    eventually(lambda: sandbox.items("/api/v1/namespaces/research/pods")[0]["status"]["phase"] == "Running")


@pytest.mark.undecided("queue-full")
def test_a_gated_pod_is_queued_not_broken(sandbox_with, tmp_path):
    outcome = sandbox_with("queue-full").run(tmp_path, CLASS, *settings(timeouts__ready="15s")).expect("incomplete")

    assert re.search("6 of 10 notebooks are queued .*insufficient unused quota for nvidia.com/gpu", outcome.output)


def test_pods_that_cannot_start_hide_no_other_fault(sandbox_with, tmp_path):
    outcome = sandbox_with("image-pull", "ecc-errors").run(tmp_path, "-k", "healthy_under_load").expect("failed")

    assert [(each["cause"], each["nodes"]) for each in outcome.collected("problems")] == [
        ("image-pull", ["a100-2"]),
        ("ecc-errors", ["h100-1"]),
    ]
    assert "health: 9 of 16 devices; 7 failed" in outcome.output
