"""A real `Cluster` on the API server in memory, with just enough of a scheduler and a kubelet to launch pods."""

import time

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed
from gpuproof.kube.client import Client
from gpuproof.kube.run import Run
from gpuproof.safety.gate import Gate
from gpuproof.safety.stop import StopSignal
from gpuproof.site import load_site
from selftests.unit.fake_api import FakeClock, gpu_node


class QuickClock(FakeClock):
    """Waits pass many times faster, but watches still get their turn."""

    def sleep(self, seconds):
        super().sleep(seconds)
        time.sleep(min(seconds, 0.005))


def start(pod):
    """On the node that its affinity names, or else on gpu-1."""
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    (term,) = required.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    named = [field["values"][0] for field in term.get("matchFields", []) if field["operator"] == "In"]
    pod["spec"]["nodeName"] = next(iter(named), "gpu-1")
    pod["status"] = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "restartCount": 0, "state": {"running": {}}}
            for each in pod["spec"]["containers"]
        ],
    }


def open_cluster(api, folder, overrides):
    api.put("nodes", gpu_node("gpu-1", 4), gpu_node("gpu-2", 4))
    api.admit = lambda plural, item: plural == "pods" and start(item)
    site = load_site(api.site_file, ["limits.requests_per_second=0", "timeouts.api_outage=1ms", *overrides])
    run = Run(Client(site), site, "ours")
    gate = Gate(run, folder, StopSignal(folder), Journal(clock=QuickClock()), lambda *_: None)
    return Cluster(site, run.client, gate)


def answer_for_pods(api, subresource, status, reply):
    """What the kubelet says to each request for a pod's `log` or `exec`."""
    usual = api.answer

    def answer(method, path, query, body):
        return (status, reply) if path.endswith(f"/{subresource}") else usual(method, path, query, body)

    api.answer = answer


def only_problem(check, *arguments):
    with pytest.raises(CheckFailed) as failure:
        check(*arguments)
    (problem,) = failure.value.problems
    return problem
