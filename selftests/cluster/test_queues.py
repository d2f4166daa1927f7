"""Kueue, projects and quotas on a whole cluster. `doctor` must foresee each verdict."""

import pytest
import yaml

from gpuproof.site import load_site
from selftests.harness import CLASS, ROOT, SHIPPED_RBAC, gpuproof, run, settings

TESTED = {"queue-ignored", "queue-stopped", "queue-too-small", "queue-flavors", "outside-queue", "queue-demanded"}
TESTED |= {"project-template", "cluster-quota", "secret-quota"}
STATUSES = {"passed": 0, "failed": 1, "incomplete": 10}
QUICK = settings(scale__hold__duration="0.2s", notebooks__probe_delay="0s", timeouts__settle="3s")
TWO = settings(scale__notebooks=2)
MATMUL = ["tests/perf/test_workloads.py::test_matmul_is_right_and_fast"]
ONE_OF_EACH = settings(perf__matmul__sample=1)


def foreseen(verdict, site, folder, *overrides, checks=(CLASS,)):
    examined = gpuproof("doctor", "--site", site, *QUICK, *overrides)
    outcome = run(folder, "--site", site, *checks, *QUICK, *overrides).expect(verdict)
    assert examined.returncode == STATUSES[verdict], examined.stdout + examined.stderr
    assert outcome.results["leftovers"] == []
    assert outcome.results["seconds"] < 240, "it waited out timeouts.ready instead of stopping early"
    return examined.stdout, outcome


def causes(outcome):
    return {problem["cause"] for problem in outcome.collected("problems")}


def as_service_account(sandbox, folder):
    for item in SHIPPED_RBAC:
        sandbox.create(item)
    return sandbox.site_with_token(folder, sandbox.service_account_token())


@pytest.mark.survived("queue-flavors", "queue-demanded")
def test_pods_for_named_nodes_get_their_own_flavor_under_the_shipped_rbac(sandbox_with, tmp_path):
    sandbox = sandbox_with("queue-flavors", "queue-demanded")
    site = as_service_account(sandbox, tmp_path)
    _, outcome = foreseen("passed", site, tmp_path / "queued", *TWO, *ONE_OF_EACH, checks=[CLASS, *MATMUL])

    nodes = {member["node"][:4] for launch in outcome.records("launch") for member in launch["members"]}
    assert nodes == {"a100", "h100"}

    said, unset = foreseen("incomplete", site, tmp_path / "unset", *TWO, *settings(queue=None))

    assert "set queue to a100-localqueue or default" in said
    assert "notebooks are refused until queue is set" in unset.output

    drafted = gpuproof("init", "--kubeconfig", "kubeconfig", "--out", "drafted.yaml", cwd=tmp_path)
    assert load_site(tmp_path / "drafted.yaml").queue == "default", drafted.stdout


@pytest.mark.undecided("queue-ignored", "queue-stopped")
@pytest.mark.parametrize(
    ("fault", "platform", "says"),
    [
        ("queue-ignored", "openshift-ai-2.22", "Kueue does not manage pods in gpuproof"),
        ("queue-stopped", "openshift-ai-2.25", "the ClusterQueue gpus is inactive"),
    ],
)
def test_a_queue_that_cannot_work_is_refused_before_the_launch(fault, platform, says, sandbox_with, tmp_path):
    sandbox = sandbox_with(fault, platform=platform)
    said, outcome = foreseen("incomplete", sandbox.site, tmp_path)

    assert (says in said, says in outcome.output) == (True, True)
    assert sandbox.items("/api/v1/namespaces/gpuproof/events") == []


@pytest.mark.caught("queue-too-small")
@pytest.mark.undecided("outside-queue")
def test_a_queue_for_one_gpu_model_that_is_below_the_class(sandbox_with, tmp_path):
    sandbox = sandbox_with("queue-too-small", "outside-queue")
    said, outcome = foreseen("failed", sandbox.site, tmp_path, *ONE_OF_EACH, checks=[CLASS, *MATMUL])

    assert causes(outcome) == {"queue-too-small"}
    assert "2 of 10 notebooks are over the ClusterQueue gpus: it allows 8 nvidia.com/gpu" in outcome.output
    assert "room for 8 of 10 notebooks; raise its nominalQuota to 10" in said
    assert "the GPUs of h100-1 are in no flavor of the ClusterQueue gpus" in said
    assert "matmul: 1 of 16 devices" in outcome.output


@pytest.mark.caught("project-template")
def test_the_project_template_applies_to_each_students_namespace(sandbox_with, tmp_path):
    sandbox = sandbox_with("project-template")
    site = as_service_account(sandbox, tmp_path)
    said, refused = foreseen("incomplete", site, tmp_path / "refused", *TWO)

    assert all("apply examples/rbac-namespace-per-student.yaml" in text for text in (said, refused.output))

    for item in yaml.safe_load_all((ROOT / "examples/rbac-namespace-per-student.yaml").read_text()):
        sandbox.create(item)
    said, outcome = foreseen("failed", site, tmp_path / "allowed", *TWO)

    assert causes(outcome) == {"gpu-quota"}
    assert "in the students' new namespaces, the quota student allows 0 requests.nvidia.com/gpu" in said
    assert "had the quota student (0 requests.nvidia.com/gpu), the LimitRange student-sizes" in outcome.output
    assert sandbox.names() == []


@pytest.mark.caught("cluster-quota")
def test_a_cluster_quota_is_held_against_all_the_namespaces_that_share_it(sandbox_with, tmp_path):
    said, outcome = foreseen("failed", sandbox_with("cluster-quota").site, tmp_path)

    assert causes(outcome) == {"gpu-quota"}
    assert "the quota vision: it allows 8 requests.nvidia.com/gpu, but the launch needs 10" in outcome.output
    assert "in vision-a, vision-b, the ClusterResourceQuota vision allows 8" in said


@pytest.mark.caught("secret-quota")
def test_a_quota_on_secrets_is_blamed_and_not_the_controller(sandbox_with, tmp_path):
    sandbox, three = sandbox_with("secret-quota", platform="openshift-ai-2.25"), settings(scale__notebooks=3)
    said, outcome = foreseen("failed", sandbox.site, tmp_path / "short", *three)

    assert causes(outcome) == {"quota"}
    assert "are over the quota objects: it allows 8 secrets, but the launch needs 12" in outcome.output
    assert "room for 2 of 3 notebooks; raise it to 12" in said
