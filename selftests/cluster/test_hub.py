"""The real JupyterHub, KubeSpawner and proxy, with the Helm chart's limit of five failed spawns in a row."""

import json
import re

import pytest
import yaml

from gpuproof.core.web import Web
from gpuproof.site import load_site
from selftests.harness import CLASS, ROOT, SHIPPED_RBAC, eventually, gpuproof, run, settings, start

NOTEBOOK_CHECKS = "tests/functional/test_notebook.py"
CLAIMS = "/api/v1/namespaces/jhub/persistentvolumeclaims"
HUB_RBAC = list(yaml.safe_load_all((ROOT / "examples/rbac-jupyterhub.yaml").read_text()))
# Fault: its cause, what the failure must say, and the nodes that it may name.
FAILURES = {
    "gpu-quota": (
        "gpu-quota",
        r"course-quota in jhub.*it allows 8 requests.nvidia.com/gpu, but the launch needs 10",
        "",
    ),
    "limit-range": ("limit-range", r"10 of 10 .* minimum memory usage per Container is 2Gi", ""),
    "policy-denied": ("policy-denied", r"10 of 10 .* Must use one of these images", ""),
    "webhook-down": ("webhook-down", r"10 of 10 .* webhook class-label.example.edu", ""),
    "untolerated-taint": ("untolerated-taint", r"example.edu/reserved=NVIDIA-A100", "a100-1 a100-2"),
    "too-few-slices": ("too-few-slices", r"room for 7 of 10 notebooks", "a100-1"),
    "image-pull": ("image-pull", r"cannot pull \S+jupyter-pytorch-cuda:v1.*unauthorized", "a100-2"),
    "volume-unbound": ("volume-unbound", r"1 of 10 .* storage class campus-block", ""),
    "attach-limit": ("attach-limit", r"2 of 10 .* limit of 4 attached volumes", ""),
    "crash-loop": ("crash-loop", r"3 of 10 .* status 1.*PermissionError", "a100-1 a100-2"),
    "culled": ("culled", r"2 of 10 .* deleted by someone else", "a100-1 a100-2"),
    "device-admission": ("device-admission", r"UnexpectedAdmissionError.*no healthy devices", "a100-2"),
    "node-lost": ("node-lost", r"node that was lost", "a100-2"),
    "device-shared": ("device-shared", r"is in 2 notebooks", "a100-2"),
    "route-broken": ("route-broken", r"10 of 10 .*/user/gp-\S+ HTTP 503", "a100-1 a100-2"),
    "auth-open": ("auth-open", r"10 of 10 .* anonymous.*/user/gp-", "a100-1 a100-2"),
    "controller-strain": ("controller-strain", r"controller restarted under the launch: jhub/hub-", ""),
    "stuck-finalizer": ("leftover", r"delete persistentvolumeclaims claim-gp-\S+ -n jhub", ""),
    "hub-cut-off": ("probe-failing", r"cancelled after 12s, which is 80% of notebooks.hub.http_timeout", "a100-2"),
    "hub-server-limit": ("hub-server-limit", r"2 of 10 .* limit of 8 active servers", ""),
}
LEAVE_SOMETHING = {"node-lost", "stuck-finalizer"}
NUISANCES = {"hub-throttling": "HTTP 429", "hub-placeholders": "", "pull-qps": "pull QPS exceeded"}
IN_EVERY_RUN = {"limit-range", "image-pull", "hub-placeholders"}  # `make score` runs the rest too
TESTED = {"hub-cut-off", "hub-server-limit", "hub-throttling", "hub-placeholders", "hub-shared-home"}


def pytest_generate_tests(metafunc):
    is_scored = metafunc.config.pluginmanager.hasplugin("selftests.score")
    for argument, table, mark in (("fault", FAILURES, "caught"), ("nuisance", NUISANCES, "survived")):
        if argument in metafunc.fixturenames:
            names = [name for name in table if is_scored or name in IN_EVERY_RUN]
            rows = {name: name if name in TESTED else f"{name} on JupyterHub" for name in names}
            cases = [pytest.param(name, marks=getattr(pytest.mark, mark)(row)) for name, row in rows.items()]
            metafunc.parametrize(argument, cases)


class Hub:
    """Looks at the sandbox's hub apart from gpuproof's own client of it."""

    def __init__(self, sandbox):
        notebooks = load_site(sandbox.site).notebooks
        self._web, self._url, self.token_file = Web(notebooks.ca_file, 30), notebooks.hub.url, notebooks.hub.token_file

    def ask(self, method, path, body=None):
        reply = self._web.request(method, f"{self._url}/hub/api{path}", self.token_file, body=body)
        assert 200 <= reply.status < 300, reply
        return json.loads(reply.body or "null")

    def users(self):
        return {user["name"]: bool(user["servers"].get("", {}).get("ready")) for user in self.ask("GET", "/users")}

    def seat(self, name):
        self.ask("POST", f"/users/{name}")
        self.ask("POST", f"/users/{name}/server", {"profile": "cpu"})
        eventually(lambda: self.users()[name])

    def failures(self):
        """By its own log, which names every failed spawn, and the count from the second in a row on."""
        log = self.token_file.with_name("jupyterhub.log").read_text()
        assert max(map(int, re.findall(r"(\d+) consecutive spawns? fail", log)), default=0) <= 2, log
        return len(re.findall(r"Unhandled error starting|server failed to start|server never showed up", log))


def test_from_init_to_a_class_with_the_shipped_rights(sandbox_with, tmp_path):
    sandbox = sandbox_with(platform="jupyterhub")
    hub, site = Hub(sandbox), tmp_path / "site.yaml"
    hub.seat("ann")
    drafted = gpuproof("init", "--kubeconfig", sandbox.folder / "kubeconfig", "--out", site)
    assert yaml.safe_load(site.read_text())["notebooks"]["hub"] == {
        "url": load_site(sandbox.site).notebooks.hub.url,
        "token_file": "hub-token",
        "namespace": "jhub",
        "profile": "gpu",
    }, drafted.stdout + drafted.stderr
    examined = gpuproof("doctor", "--site", site)
    assert (examined.returncode, examined.stdout.count("loadRoles:")) == (10, 1), examined.stdout

    for item in (*SHIPPED_RBAC, *HUB_RBAC):
        if item["kind"] != "Namespace" and item["metadata"].get("namespace") in (None, "gpuproof", "jhub"):
            sandbox.create(item)
    site = sandbox.site_with_token(tmp_path, sandbox.service_account_token())
    examined = gpuproof("doctor", "--site", site)
    assert "JupyterHub 6" in examined.stdout
    assert not re.search("^(MISSING|WOULD FAIL) +(platform|notebooks|URLs|quota|storage)", examined.stdout, re.M)
    outcome = run(tmp_path / "out", "--site", site, CLASS, NOTEBOOK_CHECKS, "-vv").expect("passed")

    launch = max(outcome.records("launch"), key=lambda each: each["size"])
    assert launch["ready"] == 10
    assert {"volume", "scheduling", "start", "probe", "ready", "first_result"} <= launch["phases"].keys()
    assert (hub.users(), hub.failures(), sandbox.names()) == ({"ann": True}, 0, [])
    written = [outcome.output, *(file.read_text() for file in outcome.folder.rglob("*") if file.is_file())]
    assert not any(hub.token_file.read_text() in text for text in written)


def test_fault_is_caught_and_the_hub_stays_up(fault, sandbox_with, tmp_path):
    cause, says, nodes = FAILURES[fault]
    sandbox = sandbox_with(fault, platform="jupyterhub")
    patience = settings(timeouts__cleanup="15s") if fault in LEAVE_SOMETHING else []
    outcome = sandbox.run(tmp_path, CLASS, *patience).expect("failed")

    problems = [each for each in outcome.collected("problems") if each["cause"] != "leftover" or cause == "leftover"]
    assert {problem["cause"] for problem in problems} == {cause}, outcome.output
    assert outcome.says(says), outcome.output
    named = {node for problem in problems for node in problem["nodes"]}
    assert named <= set(nodes.split())
    assert bool(named) == bool(nodes)
    assert Hub(sandbox).failures() == (fault in ("limit-range", "policy-denied", "webhook-down"))
    assert bool(outcome.results["leftovers"]) == (fault in LEAVE_SOMETHING)
    assert bool(Hub(sandbox).users()) == (fault == "node-lost")


def test_nuisance_passes(nuisance, sandbox_with, tmp_path):
    sandbox = sandbox_with(nuisance, platform="jupyterhub")
    outcome = sandbox.run(tmp_path, CLASS).expect("passed")

    assert NUISANCES[nuisance] in " ".join(outcome.collected("notes")), outcome.output
    assert [launch["ready"] for launch in outcome.records("launch")] == [10]
    assert (Hub(sandbox).users(), Hub(sandbox).failures(), sandbox.names()) == ({}, 0, [])


@pytest.mark.survived("hub-shared-home")
def test_a_shared_claim_outlives_a_run_and_its_cleanup(sandbox_with, tmp_path):
    sandbox = sandbox_with("hub-shared-home")
    outcome = sandbox.run(tmp_path, CLASS, *settings(scale__notebooks=2)).expect("passed")
    cleaned = gpuproof("cleanup", "--site", sandbox.site)

    assert "2 users stay in the hub with no server" in outcome.output
    assert "2 users stay in the hub with no server" in cleaned.stdout
    (claim,) = sandbox.items(CLAIMS)
    assert (claim["metadata"]["name"], claim["metadata"].get("deletionTimestamp")) == ("homes", None)
    assert list(Hub(sandbox).users().values()) == [False, False]


def test_a_typo_costs_one_failure_and_cleanup_finds_a_killed_runs_users(sandbox_with, tmp_path):
    sandbox = sandbox_with(platform="jupyterhub")
    hub, others = Hub(sandbox), {"ann": True, "gp-abcd1234-wxyz-1-0a1b2c": True}
    for name in others:
        hub.seat(name)
    mistyped = sandbox.run(tmp_path / "typo", CLASS, NOTEBOOK_CHECKS, "-n2", *settings(notebooks__hub__profile="gup"))
    assert "No such profile: gup. Options include: cpu, gpu" in mistyped.expect("incomplete").output
    assert (hub.users(), hub.failures()) == (others, 1)

    held = settings(scale__notebooks=3, scale__hold__duration="5m")
    with start("run", "--site", sandbox.site, "--out", tmp_path / "killed", CLASS, *held) as process:
        try:
            eventually(lambda: sum(hub.users().values()) == 5)
        finally:
            process.kill()
    assert "it is live" in gpuproof("cleanup", "--site", sandbox.site).stdout
    (job,) = sandbox.items("/apis/batch/v1/jobs")  # as when it expires: the hub then has the run's only trace
    sandbox.client.call(
        "DELETE",
        f"/apis/batch/v1/namespaces/gpuproof/jobs/{job['metadata']['name']}",
        {"propagationPolicy": "Background"},
    )
    eventually(lambda: not sandbox.items("/apis/coordination.k8s.io/v1/namespaces/gpuproof/leases"))
    cleaned = gpuproof("cleanup", "--site", sandbox.site)

    assert cleaned.returncode == 0, cleaned.stdout + cleaned.stderr
    assert (hub.users(), sandbox.names(job["metadata"]["name"])) == (others, [])
    assert len(sandbox.items(CLAIMS)) == 2
