"""Drives gpuproof as an administrator does, and looks at the sandbox through a client of its own."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from gpuproof.core.outcome import Problem
from gpuproof.kube.client import Client
from gpuproof.sandbox.api import path_of
from gpuproof.site import load_site
from selftests import forked

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "gpuproof"]
CLASS = "tests/scale/test_notebooks.py"
ONE_NOTEBOOK = "tests/functional/test_notebook.py::test_notebook_runs_code_on_its_gpu"
SHIPPED_RBAC = list(yaml.safe_load_all((ROOT / "examples/rbac.yaml").read_text()))  # the last two are cluster-wide
CREATED_KINDS = {
    "/api/v1": (
        "pods",
        "persistentvolumeclaims",
        "persistentvolumes",
        "services",
        "serviceaccounts",
        "configmaps",
        "namespaces",
    ),
    "/apis/apps/v1": ("statefulsets",),
    "/apis/batch/v1": ("jobs",),
    "/apis/kubeflow.org/v1": ("notebooks",),
    "/apis/coordination.k8s.io/v1": ("leases",),
    "/apis/resource.k8s.io/v1": ("resourceclaims", "resourceclaimtemplates"),
}


def gpuproof(*arguments, **options):
    """Any other option gets a Python of its own, since variables may be read while modules are imported."""
    if options.keys() <= {"cwd", "service_account"}:
        return forked.run(list(map(str, arguments)), **options)
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def start(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def survivors(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


@dataclass
class Outcome:
    status: int
    output: str
    folder: Path
    pid: int | None = None

    @property
    def results(self):
        return json.loads((self.folder / "results.json").read_text())

    def collected(self, key):
        return [entry for check in self.results["checks"] for entry in check[key]]

    def records(self, kind):
        return [record for record in self.collected("records") if record["kind"] == kind]

    def says(self, pattern):
        """In the terminal, or in a problem as it is stored, before the terminal has shortened its first line."""
        stored = (str(Problem(**each)) for each in self.collected("problems"))
        return re.search(pattern, "\n".join([*stored, self.output]), re.DOTALL)

    def expect(self, verdict):
        assert "Traceback" not in self.output, self.output
        assert self.status == {"passed": 0, "failed": 1, "incomplete": 10}[verdict], self.output
        assert self.results["verdict"] == verdict
        return self


def run(folder, *arguments, **options):
    done = gpuproof("run", "--out", folder, *arguments, **options)
    return Outcome(done.returncode, done.stdout + done.stderr, folder)


def allure_cases(folder):
    return [json.loads(file.read_text()) for file in folder.glob("allure-results/*-result.json")]


def settings(**keys):
    """--set arguments; a double underscore stands for a dot."""
    return [f"--set={key.replace('__', '.')}={json.dumps(value)}" for key, value in keys.items()]


class Sandbox:
    def __init__(self, folder, process):
        self.folder, self.process, self.site = folder, process, folder / "site.yaml"
        self.client = Client(load_site(self.site))

    def run(self, folder, *arguments, **options):
        return run(folder, "--site", self.site, *arguments, **options)

    @contextmanager
    def running(self, folder, *arguments):
        """A run that goes on during the block. Its outcome is filled in afterwards."""
        with start("run", "--site", self.site, "--out", folder, *arguments) as process:
            outcome = Outcome(None, "", folder, process.pid)
            try:
                yield outcome
                outcome.output, outcome.status = process.communicate(timeout=240)[0], process.returncode
            finally:
                process.terminate()

    def create(self, item):
        return self.client.call("POST", path_of(item).rpartition("/")[0], item)

    def items(self, path):
        return self.client.call("GET", path)["items"]

    def names(self, part="gp-"):
        served = [root for root in CREATED_KINDS if root.split("/", 2)[2] in self.client.api_versions]
        paths = [f"{root}/{plural}" for root in served for plural in CREATED_KINDS[root]]
        found = ((path, item) for path in paths for item in self.items(path))
        return sorted(
            f"{path.rpartition('/')[2]}/{item['metadata']['name']}"
            for path, item in found
            if part in item["metadata"]["name"] + json.dumps(item.get("spec", {}).get("claimRef", ""))
        )

    def service_account_token(self):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}
        path = "/api/v1/namespaces/gpuproof/serviceaccounts/gpuproof/token"
        return self.client.call("POST", path, request)["status"]["token"]

    def mount_service_account(self, folder):
        """What a pod of the shipped service account gets, for a command's `service_account`."""
        folder.mkdir()
        (folder / "token").write_text(self.service_account_token())
        (folder / "ca.crt").write_text(load_site(self.site).notebooks.ca_file.read_text())
        return folder, self.client.connection.server.rpartition(":")[2]

    def site_with_token(self, folder, token):
        config = yaml.safe_load((self.folder / "kubeconfig").read_text())
        config["users"][0]["user"]["token"] = token
        (folder / "kubeconfig").write_text(yaml.safe_dump(config))
        (folder / "site.yaml").write_text(self.site.read_text())
        return folder / "site.yaml"


@contextmanager
def sandbox_up(folder, *faults, fleet="small", platform="openshift-ai-3"):
    flags = [f"--fault={fault}" for fault in faults]
    with start("sandbox", "up", "--dir", folder, "--fleet", fleet, "--platform", platform, *flags) as process:
        try:
            eventually(lambda: (folder / "site.yaml").exists() or process.poll() is not None, 300)
            assert process.poll() is None, process.stdout.read()
            yield Sandbox(folder, process)
        finally:
            process.terminate()
