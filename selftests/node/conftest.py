import subprocess
import sys

import pytest
import yaml

from selftests.harness import ROOT, Sandbox, eventually, run
from selftests.node.machinery import serve


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"nothing in this tier may be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """As its administrator. The programs' logs are in the folder's state/."""
    folder = tmp_path_factory.mktemp("node")
    command = [sys.executable, "-m", serve.__name__, folder]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            eventually(lambda: (folder / serve.SITE_FILE).exists() or process.poll() is not None, 300)
            if process.poll() is not None:
                pytest.exit(f"the real node did not start: {(folder / 'log').read_text()}", 1)
            yield Sandbox(folder, process)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def site(cluster, tmp_path_factory):
    """A site file for the real node, whose credential has the shipped RBAC and no more."""
    for item in yaml.safe_load_all((ROOT / "examples/rbac.yaml").read_text()):
        cluster.create(item)
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}
    token = cluster.client.call("POST", "/api/v1/namespaces/gpuproof/serviceaccounts/gpuproof/token", request)
    file = cluster.site_with_token(tmp_path_factory.mktemp("site"), token["status"]["token"])
    file.write_text((cluster.folder / serve.SITE_FILE).read_text())
    return file


@pytest.fixture(scope="session")
def check(site, tmp_path_factory):
    """Runs gpuproof on the real node. Whatever the verdict, it must leave nothing behind."""

    def check(*arguments):
        outcome = run(tmp_path_factory.mktemp("out"), "--site", site, *arguments)
        assert outcome.results["leftovers"] == [], outcome.output
        return outcome

    return check
