"""Every kind of notebook and claim, on a healthy cluster."""

import pytest

from gpuproof.sandbox.api import manifest, path_of
from gpuproof.sandbox.preinstalled import waiting_pod
from selftests.harness import CLASS, ONE_NOTEBOOK, settings

MATMUL = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"
QUICK = settings(scale__hold__duration="0.5s")
TWO_DEVICES = {"product": "NVIDIA-H100-80GB-HBM3"}


def members(outcome):
    return [member for launch in outcome.records("launch") for member in launch["members"]]


def test_without_a_gateway_kubeflows_notebooks_are_closed_to_other_pods(sandbox_with, tmp_path):
    sandbox = sandbox_with(platform="kubeflow")
    checks = ["tests/functional/test_notebook.py", "--keep", *settings(notebooks__url=None)]
    sandbox.run(tmp_path, *checks).expect("passed")
    policies, pods = (
        sandbox.items(f"{root}/namespaces/gpuproof/{plural}")
        for root, plural in (("/apis/networking.k8s.io/v1", "networkpolicies"), ("/api/v1", "pods"))
    )

    assert len(pods) == 2
    for policy, pod in zip(policies, pods, strict=True):
        assert policy["spec"]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert "ingress" not in policy["spec"]
        assert "JUPYTER_CONFIG_PATH" in {each["name"] for each in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("claim", "size", "node", "devices"),
    [
        ({"product": "NVIDIA-H100-80GB-HBM3", "count": 2}, 1, "h100-1", 2),
        ("nvidia.com/mig-1g.5gb", 2, "mixed-1", 2),
        ({"sharing": "time-slicing"}, 4, "timesliced-1", 1),
        ({"sharing": "mps"}, 2, "mps-1", 1),
        ({"resource": "gpu.nvidia.com", "count": 2}, 1, "dra-1", 2),
        ({"resource": "mig.nvidia.com", "profile": "1g.5gb"}, 2, "dra-2", 2),
    ],
    ids=["several", "mig-mixed", "time-slicing", "mps", "dra-gpus", "dra-mig"],
)
def test_each_kind_of_claim(claim, size, node, devices, healthy, tmp_path):
    outcome = healthy.run(tmp_path, CLASS, *QUICK, *settings(scale__claim=claim, scale__notebooks=size)).expect(
        "passed"
    )

    assert [member["node"] for member in members(outcome)] == [node] * size
    assert len({uuid for member in members(outcome) for uuid in member["devices"]}) == devices


def test_namespace_each_with_a_profile_a_queue_and_a_rate(healthy, tmp_path):
    options = settings(
        notebooks__namespace_per_student=True,
        notebooks__profile="nvidia-a100-gpu",
        notebooks__images=["pytorch:2025.1", "pytorch"],
        tolerations=[],
        queue="default",
        scale__notebooks=4,
        scale__arrivals_per_second=2,
        limits__exclude_nodes=["a100-1"],
    )
    launched = members(healthy.run(tmp_path, CLASS, *QUICK, *options).expect("passed"))

    assert len({member["namespace"] for member in launched}) == 4
    assert [member["image"].rpartition(":")[2] for member in launched] == ["2025.1", "3.4"] * 2
    assert {member["node"] for member in launched} == {"a100-2"}
    assert launched[3]["marks"]["requested"] > 1
    stages = [
        "requested",
        "unlocked",
        "pod_created",
        "scheduled",
        "volume_bound",
        "image_pulled",
        "running",
        "ready",
        "first_result",
    ]
    assert all(set(stages) <= member["marks"].keys() for member in launched)


def test_notebooks_are_created_as_the_student(healthy, tmp_path):
    student = settings(notebooks__create_as="student-{n}")
    assert (
        'User "student-1" cannot create'
        in healthy.run(tmp_path / "a", ONE_NOTEBOOK, *student).expect("incomplete").output
    )

    rbac, rule = (
        "rbac.authorization.k8s.io/v1",
        {"apiGroups": ["", "kubeflow.org"], "resources": ["*"], "verbs": ["create"]},
    )
    healthy.create(manifest(rbac, "Role", "student", "gpuproof", rules=[rule]))
    binding = {"roleRef": {"kind": "Role", "name": "student"}, "subjects": [{"kind": "User", "name": "student-1"}]}
    healthy.create(manifest(rbac, "RoleBinding", "student", "gpuproof", **binding))
    healthy.run(tmp_path / "b", ONE_NOTEBOOK, *student).expect("passed")


def test_stepped_mode_finds_the_largest_class(healthy, tmp_path):
    steps = settings(scale__steps=[1, 2, 3], scale__notebooks=1, scale__claim=TWO_DEVICES)
    (found,) = healthy.run(tmp_path, "tests/scale/test_steps.py", *steps).expect("passed").records("steps")

    assert (found["largest"], found["stopped_at"]) == (2, 3)


@pytest.mark.parametrize(
    ("steps", "verdict", "says"),
    [([2, 15], "failed", "room for 14 of 15 notebooks"), ([2], "incomplete", "ends at 2, below the class of 15")],
)
def test_stepped_mode_does_not_pass_below_the_class(steps, verdict, says, healthy, tmp_path):
    outcome = healthy.run(tmp_path, "tests/scale/test_steps.py", *settings(scale__steps=steps, scale__notebooks=15))

    assert says in outcome.expect(verdict).output
    assert [found["largest"] for found in outcome.records("steps")] == [2]


def test_a_student_who_is_turned_away_fails(healthy, tmp_path):
    (tmp_path / "token").write_text("not-the-students-token\r\n")
    options = settings(notebooks__student_token_file=str(tmp_path / "token"), timeouts__settle="1s")
    outcome = healthy.run(tmp_path / "out", ONE_NOTEBOOK, *options).expect("failed")

    assert [problem["cause"] for problem in outcome.collected("problems")] == ["student-refused"]


@pytest.mark.parametrize(
    ("check", "keys", "verdict", "says"),
    [
        (CLASS, {"notebooks__images": ["minimal-gpu"], "scale__notebooks": 2}, "incomplete", "nothing was computed"),
        (CLASS, {"limits__max_gpus": 9}, "incomplete", "limits.max_gpus allows 9"),
        (CLASS, {"notebooks__platform": "none"}, "incomplete", "1 not applicable"),
        (CLASS, {"notebooks__images": ["pytorch:1999"]}, "failed", "[unknown-image]"),
        (CLASS, {"notebooks__platform": "kubeflow"}, "incomplete", "with no login"),
        (CLASS, {"notebooks__cpu": "100", "timeouts__settle": "2s"}, "failed", "8 of 10 notebooks fit on no node"),
        (CLASS, {"notebooks__platform": "openshift-ai-2"}, "failed", "[auth-missing]"),
        (CLASS, {"scale__hold__slowest_save": "0.001ms", "scale__notebooks": 2}, "failed", "[volume-slow]"),
        (
            CLASS,
            {"scale__phase_limits": {"probe": {"p50": "10ms"}}, "scale__notebooks": 2},
            "failed",
            "the probe phase: p50",
        ),
        (CLASS, {"scale__node_limits__max": "10ms", "scale__notebooks": 2}, "failed", "[slow-node]"),
        (
            CLASS,
            {"limits__api_latency": "0.001ms", "scale__hold__duration": "1m", "scale__notebooks": 2},
            "failed",
            "[api-strain]",
        ),
        (ONE_NOTEBOOK, {"notebooks__ca_file": None}, "incomplete", "is not trusted"),
        (ONE_NOTEBOOK, {"python": "python9"}, "failed", "[no-python]"),
        (ONE_NOTEBOOK, {"namespace": "absent"}, "incomplete", "namespace absent does not exist"),
        (MATMUL, {"perf__baselines": None, "perf__matmul__sample": 1}, "incomplete", "no matmul baseline"),
        (MATMUL, {"device": "cpu", "perf__matmul__sample": 1}, "incomplete", "no matmul baseline for CPU"),
        ("tests/functional/test_inventory.py", {"inventory": []}, "incomplete", "no 'inventory'"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_what_must_not_pass(check, keys, verdict, says, healthy, tmp_path):
    assert says in healthy.run(tmp_path, check, *QUICK, *settings(**keys)).expect(verdict).output


def test_a_tenant_of_low_priority_is_never_preempted(healthy, tmp_path):
    scheduling = "scheduling.k8s.io/v1"
    tenant = waiting_pod("scavenger", "research", nodeName="h100-1", priorityClassName="spare")
    tenant["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "127500m"}}
    objects = [
        manifest(scheduling, "PriorityClass", "spare", value=-5),
        manifest(scheduling, "PriorityClass", "polite", value=0, preemptionPolicy="Never"),
        tenant,
    ]
    beside_it = [
        "tests/scale/test_pods.py",
        *settings(scale__pods=1, scale__claim={"product": "NVIDIA-H100-80GB-HBM3"}, timeouts__settle="2s"),
    ]
    for item in objects:
        healthy.create(item)
    try:
        assert "could preempt others on h100-1" in healthy.run(tmp_path / "a", *beside_it).expect("incomplete").output
        polite = healthy.run(tmp_path / "b", *beside_it, *settings(priority_class="polite")).expect("incomplete")
        assert "fit on no node beside other people's pods" in polite.output
        assert healthy.names("scavenger") == ["pods/scavenger"]
    finally:
        for item in objects:
            healthy.client.call("DELETE", path_of(item))
