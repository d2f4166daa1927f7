"""The suite as a whole: workers, outputs, permissions, and the way from `init` to a verdict."""

import http.client
import json
import re
import shutil
import socket
import ssl
import stat
import time
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import yaml

from gpuproof.plugin.scope import checks_in
from gpuproof.sandbox.api import manifest, path_of
from selftests.browser import PHONE, opened
from selftests.harness import ONE_NOTEBOOK, ROOT, SHIPPED_RBAC, allure_cases, gpuproof, run, settings

FEW_STUDENTS = settings(scale__notebooks=3, scale__pods=3)


@contextmanager
def granted(sandbox, rbac, folder):
    """A site file whose identity has only these permissions."""
    for item in rbac:
        sandbox.create(item)
    try:
        yield sandbox.site_with_token(folder, sandbox.service_account_token())
    finally:
        for item in rbac:
            sandbox.client.call("DELETE", path_of(item))


def test_four_workers_under_the_shipped_rbac_give_one_run_and_one_report(healthy, tmp_path):
    out = tmp_path / "out"
    with granted(healthy, SHIPPED_RBAC, tmp_path) as site:
        assert gpuproof("doctor", "--site", site).returncode == 0
        outcome = run(out, "--site", site, "-n", "4", *FEW_STUDENTS).expect("passed")

    results, count = outcome.results, len(checks_in(ROOT))
    assert len(results["checks"]) == count
    assert [check["status"] for check in results["checks"] if check["status"] != "passed"] == ["not applicable"] * 9
    assert (results["simulated"], results["scope"]["left_out"], results["leftovers"]) == (True, [], [])
    assert (results["cluster"]["identity"], results["notes"]) == ("system:serviceaccount:gpuproof:gpuproof", [])
    assert (
        "OpenShift 4.21.3; OpenShift AI Self-Managed 3.4.0; GPU Operator 25.10.1" in (out / "report.html").read_text()
    )
    launched = [member for launch in outcome.records("launch") for member in launch["members"]]
    assert {member["name"].split("-")[1] for member in launched} == {results["run_id"]}
    assert len(allure_cases(out)) == count
    assert ElementTree.parse(out / "junit.xml").find("testsuite").get("tests") == str(count)
    token = yaml.safe_load((tmp_path / "kubeconfig").read_text())["users"][0]["user"]["token"]
    assert not any(token in file.read_text() for file in out.rglob("*") if file.is_file())
    cases = {case["fullName"]: case for case in allure_cases(out)}
    steps = [step["name"] for step in cases[ONE_NOTEBOOK]["steps"]]
    assert steps == ["launch", "all ready", "urls guarded", "distinct devices", "computed"]
    if shutil.which("chromium"):
        with opened(out / "report.html", width=PHONE) as page:
            headings = page.locator("h2").all_inner_texts()
        assert headings[:5] == ["What was checked", "What to do", "Devices", "Launches", "Workloads"]
        assert headings[-3:] == ["Monitoring", "Checks", "The run"]


def test_workers_take_turns_when_devices_are_scarce(healthy, tmp_path):
    """Two devices, and checks that want one each."""
    scarce = settings(scale__claim={"product": "NVIDIA-H100-80GB-HBM3"})
    outcome = healthy.run(
        tmp_path, "-n", "3", "tests/functional", "-k", "test_notebook or shared_memory", *scarce
    ).expect("passed")

    assert "partial run" in outcome.output


def test_init_doctor_and_run_in_turn(healthy, tmp_path):
    kubeconfig = ["--kubeconfig", healthy.folder / "kubeconfig"]
    drafted = gpuproof("init", *kubeconfig, cwd=tmp_path)
    assert (drafted.returncode, "CHECK" in drafted.stdout) == (0, False), drafted.stdout + drafted.stderr
    assert gpuproof("init", *kubeconfig, cwd=tmp_path).returncode == 4

    examined = gpuproof("doctor", "--site", "site.yaml", cwd=tmp_path)
    assert examined.returncode == 0, examined.stdout + examined.stderr
    assert healthy.names() == []
    most_held = dict(re.findall(r"(\w+): about \w+, up to (\d+) devices", examined.stdout))
    assert list(most_held) == ["smoke", "nightly", "semester", "node"]
    assert 0 < int(most_held["smoke"]) < int(most_held["semester"])
    checks = ["-k", "gpu_nodes or inventory or idle_gpu or whole_class or matmul"]
    run(tmp_path / "out", "--site", "site.yaml", *checks, *FEW_STUDENTS, cwd=tmp_path).expect("passed")


def test_init_does_not_bless_a_node_that_differs(sandbox_with, tmp_path):
    sandbox = sandbox_with(fleet="campus")
    fewer = {"nvidia.com/gpu": "21"}
    sandbox.client.call("PATCH", "/api/v1/nodes/a100-1/status", {"status": {"capacity": fewer, "allocatable": fewer}})
    drafted = gpuproof("init", "--kubeconfig", sandbox.folder / "kubeconfig", cwd=tmp_path)
    outcome = run(tmp_path / "out", "--site", tmp_path / "site.yaml", "-k", "inventory").expect("failed")

    assert "CHECK: a100-1 has 21 nvidia.com/gpu" in drafted.stdout
    assert [(problem["cause"], problem["nodes"]) for problem in outcome.collected("problems")] == [
        ("missing-gpu", ["a100-1"])
    ]


def test_doctor_counts_the_sidecar_in_a_course_quota(healthy):
    quota = manifest("v1", "ResourceQuota", "course", "research", spec={"hard": {"limits.cpu": "10"}})
    healthy.create(quota)
    try:
        examined = gpuproof("doctor", "--site", healthy.site, *settings(scale__course_namespaces=["research"]))
    finally:
        healthy.client.call("DELETE", path_of(quota))

    assert examined.returncode == 1
    assert "room for 9 of 10 notebooks" in examined.stdout


def test_the_shipped_role_alone_can_launch_but_not_see_the_fleet(healthy, tmp_path):
    plain_image = settings(
        notebooks__images=["registry.example/workbenches/pytorch:3.4"], scale__claim="nvidia.com/mig-2g.10gb"
    )
    waits = manifest("scheduling.k8s.io/v1", "PriorityClass", "waits", value=0, preemptionPolicy="Never")
    with granted(healthy, [*SHIPPED_RBAC[:-2], waits], tmp_path) as site:
        checks = ["-k", "inventory or keeps_its_files or whole_class"]
        unasked = run(tmp_path / "unasked", "--site", site, ONE_NOTEBOOK, *plain_image).expect("incomplete")
        blind = run(tmp_path / "out", "--site", site, *checks, *plain_image, *settings(priority_class="waits"))
        assert "we may not list nodes" in gpuproof("doctor", "--site", site).stdout

    statuses = [check["status"] for check in blind.expect("incomplete").results["checks"]]
    assert statuses == ["not verified", "passed", "not verified"]
    assert blind.results["releases"] == {}
    assert "could preempt, and its policy is PreemptLowerPriority" in unasked.output


def test_a_kubeconfig_that_acts_as_another_user_has_only_that_users_rights(healthy, tmp_path):
    config = yaml.safe_load((healthy.folder / "kubeconfig").read_text())
    config["users"][0]["user"] |= {"as": "visitor", "as-groups": ["guests", "alumni"]}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    acting = settings(kubeconfig=str(tmp_path / "kubeconfig"))
    outcome = healthy.run(tmp_path / "out", "-k", "inventory", *acting).expect("incomplete")

    assert outcome.results["cluster"]["identity"] == "visitor"
    assert 'User "visitor" cannot list resource "nodes"' in outcome.output


@pytest.mark.parametrize("trouble", ["refused credential", "closed port", "silent port"])
def test_no_way_in_is_one_plain_message(trouble, healthy, tmp_path):
    site = healthy.site_with_token(tmp_path, "a-token-that-is-wrong")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if trouble == "silent port":
            port.listen()
        if trouble != "refused credential":
            config = (tmp_path / "kubeconfig").read_text()
            (tmp_path / "kubeconfig").write_text(
                config.replace(healthy.client.connection.server, f"https://127.0.0.1:{port.getsockname()[1]}")
            )
        began = time.monotonic()
        outcome = run(tmp_path / "out", "--site", site).expect("incomplete")

    assert time.monotonic() - began < 20
    error, report = outcome.output.splitlines()
    assert ("refused the credential" if trouble == "refused credential" else "cannot reach https://127.0.0.1") in error
    assert report.startswith("Report: ")


def test_a_sites_own_checks_get_the_fixtures_and_cannot_skip_to_a_pass(healthy, tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import pytest\n"
        "def test_launches(pods): pods.launch(2).assert_distinct_devices()\n"
        "def test_skips(): pytest.skip('later')\n"
        "@pytest.mark.xfail\n"
        "def test_expects_failure(): assert False\n"
        "def test_lacks_a_fixture(absent): pass\n"
    )
    outcome = healthy.run(tmp_path / "out", ONE_NOTEBOOK, tmp_path / "test_own.py").expect("incomplete")

    assert [check["status"] for check in outcome.results["checks"]] == ["passed"] * 2 + ["not verified"] * 3


def test_a_check_that_never_began_has_its_title_and_its_command(healthy, tmp_path):
    own = tmp_path / "test_own.py"
    own.write_text('def test_stops(): raise KeyboardInterrupt\ndef test_later(): """It comes too late."""\n')
    later = healthy.run(tmp_path / "out", "-n1", own).results["checks"][1]

    assert (later["status"], later["title"]) == ("not verified", "It comes too late.")
    assert later["rerun"].endswith(f" {own}::test_later")


def test_selecting_nothing_does_not_pass(healthy, tmp_path):
    outcome = healthy.run(tmp_path, "-k", "no_such_check")

    assert (outcome.status, outcome.results["verdict"]) == (5, "incomplete")


def test_the_sandbox_listens_on_loopback_and_its_dangerous_ports_want_a_credential(healthy):
    root = psutil.Process(healthy.process.pid)
    listening = {
        process.name(): [each.laddr for each in process.net_connections("tcp") if each.status == "LISTEN"]
        for process in [*root.children(), root]
    }
    assert {address.ip for addresses in listening.values() for address in addresses} == {"127.0.0.1"}

    def anonymous(port):
        connection = http.client.HTTPSConnection(
            "127.0.0.1", port, timeout=10, context=ssl._create_unverified_context()
        )
        connection.request("GET", "/version")
        return json.load(connection.getresponse())

    assert anonymous(listening["kube-apiserver"][0].port)["code"] == 401
    kubelet = healthy.items("/api/v1/nodes")[0]["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    with pytest.raises((ssl.SSLError, ConnectionError)):
        anonymous(kubelet)
    (etcd,) = (process for process in root.children() if process.name() == "etcd")
    assert listening["etcd"] == []
    sockets = {Path(etcd.cwd(), each.laddr) for each in etcd.net_connections("unix") if each.laddr}
    assert {stat.S_IMODE(each.parent.stat().st_mode) for each in sockets} == {0o700}
