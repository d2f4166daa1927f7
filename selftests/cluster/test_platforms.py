"""From `init` to a verdict on each notebook platform, and on the other ways in which sites set one up."""

import shlex

import pytest

from gpuproof.sandbox.platforms import PLATFORMS
from gpuproof.sandbox.platforms.openshift_ai import PROFILE
from gpuproof.sandbox.world.images import KUBEFLOW_CODE_SERVER
from gpuproof.site import load_site
from selftests.harness import CLASS, SHIPPED_RBAC, gpuproof, run, settings

STATUSES = {"passed": 0, "failed": 1, "incomplete": 10}
SMALL = settings(scale__notebooks=2, scale__hold__duration="0.2s", notebooks__probe_delay="0s")
RELEASES = {
    "openshift-ai-2.22": "2.22.3",
    "openshift-ai-2.25": "2.25.1",
    "openshift-ai-2": "2.25.0",
    "openshift-ai-3.3": "3.3.1",
    "openshift-ai-3": "3.4.0",
    "kubeflow": None,
}
# On each platform, a setting that keeps a run from passing, and what both doctor and the run must then say.
MISTAKES = {
    "openshift-ai-2.22": ({"notebooks__images": ["absent"]}, "failed", "[unknown-image]"),
    "openshift-ai-2.25": ({"notebooks__cluster_token": True}, "incomplete", "remove notebooks.cluster_token"),
    "openshift-ai-2": ({"notebooks__profile": "absent"}, "failed", "[unknown-profile]"),
    "openshift-ai-3.3": ({"notebooks__student_token_file": "expired"}, "failed", "[student-refused]"),
    "openshift-ai-3": ({"notebooks__cluster_token": False}, "incomplete", "only a token proves the URLs"),
    "kubeflow": ({"notebooks__images": [KUBEFLOW_CODE_SERVER]}, "incomplete", "only Jupyter images can be tested"),
}
OAUTH_CLIENTS = "/apis/oauth.openshift.io/v1/oauthclients"


def foreseen(verdict, site, folder, *overrides, **options):
    """Doctor's exit status must be that of the run. Returns what doctor said, and the run."""
    examined = gpuproof("doctor", "--site", site, *SMALL, *overrides, **options)
    outcome = run(folder, "--site", site, CLASS, *SMALL, *overrides, **options).expect(verdict)
    assert examined.returncode == STATUSES[verdict], examined.stdout + examined.stderr
    return examined.stdout, outcome


def causes(outcome):
    return [problem["cause"] for problem in outcome.collected("problems")]


def test_every_platform_is_listed_here():
    assert RELEASES.keys() == MISTAKES.keys() == PLATFORMS.keys() - {"jupyterhub"}  # which test_hub.py has


@pytest.mark.parametrize("platform", RELEASES)
def test_init_doctor_and_run_under_the_shipped_rbac(platform, sandbox_with, tmp_path):
    sandbox = sandbox_with(platform=platform)
    for item in SHIPPED_RBAC:
        also_a_user = (
            {"subjects": [*item["subjects"], {"kind": "User", "name": "student"}]} if "subjects" in item else {}
        )
        sandbox.create(item | also_a_user)
    workstation, pod = tmp_path / "workstation", tmp_path / "pod"
    workstation.mkdir()
    users_token = load_site(sandbox.site).notebooks.ca_file.with_name("student.token").read_text()
    sandbox.site_with_token(workstation, users_token).unlink()
    ways_in = {
        workstation: (["--kubeconfig", "kubeconfig"], {"cwd": workstation}),
        pod: (["--in-cluster"], {"cwd": pod, "service_account": sandbox.mount_service_account(pod)}),
    }

    for folder, (target, options) in ways_in.items():
        needs_a_user = (platform, folder) == ("openshift-ai-3.3", pod)
        drafted = gpuproof("init", *target, **options)
        assert (drafted.returncode, "CHECK" in drafted.stdout) == (0, needs_a_user), drafted.stdout + drafted.stderr
        verdict = "incomplete" if needs_a_user else "passed"
        profile = settings(notebooks__profile=PROFILE if folder == pod and RELEASES[platform] else None)
        said, outcome = foreseen(verdict, "site.yaml", folder / "out", *profile, **options)

        assert ["set notebooks.student_token_file" in text for text in (said, outcome.output)] == [needs_a_user] * 2
        assert outcome.results["releases"].get("OpenShift AI Self-Managed") == RELEASES[platform]
        assert outcome.results["cluster"]["identity"].endswith("student" if folder == workstation else ":gpuproof")
        warned = ["OAuthClient" in text for text in (said, *outcome.results["notes"])]
        assert warned == ([True, True] if platform == "openshift-ai-2.22" else [False])

    (workstation / "expired").write_text("sha256~expired")
    keys, verdict, words = MISTAKES[platform]
    mistake = settings(**keys, timeouts__settle="3s") if "student" in words else settings(**keys)
    said, spoiled = foreseen(verdict, "site.yaml", tmp_path / "spoiled", *mistake, cwd=workstation)

    assert (said.count(words), words in spoiled.output) == (1, True), said + spoiled.output
    assert sandbox.names() == []
    shared = {each["metadata"]["name"] for each in sandbox.items("/api/v1/namespaces/gpuproof/configmaps")}
    assert ("workbench-trusted-ca-bundle" in shared) == (platform != "kubeflow")

    if platform == "openshift-ai-2.22":
        *_, pattern, _, _, _, _ = shlex.split(outcome.results["notes"][0])
        leaked = [f"/{each['metadata']['name']}" for each in sandbox.items(OAUTH_CLIENTS)]
        assert (len(leaked), sum(pattern in name for name in leaked)) == (4, 2)
        assert gpuproof("cleanup", "--site", sandbox.site).returncode == 0
        assert sandbox.items(OAUTH_CLIENTS) == []


@pytest.mark.caught("no-internal-registry", "profile-ignored")
@pytest.mark.survived("open-data-hub")
def test_open_data_hub_without_a_registry_or_the_profiles_webhook(sandbox_with, tmp_path):
    sandbox = sandbox_with("open-data-hub", "no-internal-registry", "profile-ignored", platform="openshift-ai-3.3")
    said, refused = foreseen("failed", sandbox.site, tmp_path / "profile")

    assert (causes(refused), "[profile-not-applied]" in said) == (["profile-not-applied"], True)
    assert sandbox.items("/api/v1/namespaces/gpuproof/events") == []

    impatient = settings(notebooks__profile=None, scale__notebooks=1, scale__ready_p90="5s")
    said, slow = foreseen("failed", sandbox.site, tmp_path / "slow", *impatient)

    assert (causes(slow), slow.collected("reasons")) == (["slow-controller"], [])
    assert all("without the internal image registry" in text for text in (said, slow.output))
    assert slow.records("launch")[0]["members"][0]["image"].endswith("/jupyter-pytorch-notebook:2025.2")


@pytest.mark.survived("istio")
def test_kubeflow_under_istio(sandbox_with, tmp_path):
    sandbox = sandbox_with("istio", fleet="varied")
    foreseen("passed", sandbox.site, tmp_path / "profile")
    said, dra = foreseen("failed", sandbox.site, tmp_path / "dra", *settings(scale__claim="mig.nvidia.com"))

    assert (causes(dra), "cannot carry DRA claims" in said) == (["dra-claim-dropped"], True)
    assert sandbox.names() == []


@pytest.mark.survived("no-jupyter")
def test_an_image_without_jupyter_computes_by_exec(sandbox_with, tmp_path):
    _, outcome = foreseen("passed", sandbox_with("no-jupyter").site, tmp_path)

    assert "has no Jupyter API, so code ran by exec" in outcome.output
