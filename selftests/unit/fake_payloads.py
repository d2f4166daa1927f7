"""Pods of `fake_cluster` that hold devices and answer payloads, with figures that a test chooses."""

import json
import threading
import time
from collections import Counter
from pathlib import Path

from gpuproof.kube.errors import ExecCutOff, ExecTimedOut
from gpuproof.payload.protocol import BEGUN_PREFIX, REPLY_PREFIX, RESULT_PREFIX, STARTED, WORKED_PREFIX, PayloadError
from gpuproof.pods import commands
from gpuproof.workloads.results import read_result
from selftests.unit.fake_api import GPU, gpu_node
from selftests.unit.fake_cluster import start

HEALTH = read_result("health", (Path(__file__).parents[1] / "data/h200/health.log").read_text())["health"]
FILL = {"verified_mebibytes": 900, "free_mebibytes": 1000, "total_mebibytes": 1000, "limited_by": "free memory"}
DETAILS = {"decay": 0, "health": HEALTH, "unified": False, "under_mps": False, **FILL}


class Pods:
    """`answer(workload, uuid)` gives a speed, or None for the usual one. It may raise, or take its time."""

    def __init__(self, api, monkeypatch, nodes, slices=False):
        self.api, self.slices, self.broken_nodes = api, slices, set()
        self.answer = self.warm_up = lambda workload, uuid: None
        self.claims, self.starts, self.ran, self.most_held = Counter(), Counter(), [], 0
        self._device, self._lock = {}, threading.Lock()
        for name in [name for plural, name in api.objects if plural == "nodes"]:
            del api.objects["nodes", name]
        labels = {"nvidia.com/gpu.product": "H100-MIG-1g.10gb" if slices else "H100"}
        api.put("nodes", *(gpu_node(name, gpus, labels) for name, gpus in nodes.items()))
        api.admit = lambda plural, item: plural == "pods" and self._start(item)
        monkeypatch.setattr(commands, "Command", lambda client, _, pod, *__: Session(self, pod, client.abandon))

    @property
    def held(self):
        return {self._device[name] for plural, name in list(self.api.objects) if name in self._device}

    def pod_of(self, uuid):
        return next(pod for pod in self.api.all("pods") if self._device.get(pod["metadata"]["name"]) == uuid)

    def describe(self, pod):
        uuid = self._device[pod]
        card = uuid.replace("MIG-", "GPU-")[:-2] + f"-card{int(uuid[-1]) // 7}" if self.slices else uuid
        return {"uuid": uuid, "card_uuid": card, "name": "H100", "serial": f"S-{card}", "pci_address": "0000:17:00.0"}

    def _start(self, pod):
        start(pod)
        if pod["spec"]["nodeName"] in self.broken_nodes:
            pod["status"] = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Allocate failed"}
        assert pod["spec"]["containers"][0]["resources"]["limits"][GPU] in (1, "1")
        with self._lock:
            self.api.objects["pods", pod["metadata"]["name"]] = pod | {"metadata": pod["metadata"] | {"uid": ""}}
            names = (f"{'MIG' if self.slices else 'GPU'}-{pod['spec']['nodeName']}-{n}" for n in range(9))
            uuid = self._device[pod["metadata"]["name"]] = next(each for each in names if each not in self.held)
            self.claims[uuid] += 1
            self.most_held = max(self.most_held, len(self.held))


class Session:
    """Stands in for an exec of the `session` payload."""

    def __init__(self, pods, pod, abandon):
        self._pods, self._device, self._abandon = pods, pods.describe(pod), abandon
        self._input, self._waiting = [], None
        self.stdout, self.stderr, self.exit_status = "", "", None
        pods.starts[self._device["uuid"]] += 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def keep_alive(self):
        pass

    def write_line(self, text):
        if text == "go" or text.startswith('{"number"'):
            self._input.append(text)

    def wait(self, timeout, until=lambda: False):
        while self._input and self.exit_status is None:
            self._take(self._input.pop(0))
        if self._abandon.is_set():
            raise ExecTimedOut("abandoned")
        assert until() or self.exit_status is not None

    def _take(self, line):
        uuid, request = self._device["uuid"], self._waiting if line == "go" else json.loads(line)
        name = request["name"]
        try:
            if line != "go":
                self.stdout += f"{BEGUN_PREFIX}{request['number']}\n"
                if request["parameters"].get("together"):
                    self._pods.warm_up(name, uuid)
                    self._waiting, self.stdout = request, f"{self.stdout}{STARTED}\n"
                    return
            result = {"devices": [self._device]} if name == "devices" else self._work(name, uuid)
        except PayloadError as error:
            result, self.exit_status = {"error": {"cause": error.cause, "message": str(error)}}, 1
        self.stdout += f"{RESULT_PREFIX}{json.dumps({'payload': name, **result})}\n"

    def _work(self, name, uuid):
        self._pods.ran.append((name, uuid))
        if name == "burn":
            self.stdout += f'{REPLY_PREFIX}{{"seconds": 1.5, "tflops": 100, "celsius": 60, "watts": 300}}\n'
        speed = {"value": self._pods.answer(name, uuid) or 100, "unit": "TFLOPS"}
        self.stdout += f"{WORKED_PREFIX}6.000\n"
        figures = {} if name in ("health", "memory-fill") else {"speed": speed}
        return {"computed_on": {"type": "cuda", "name": "H100"}, "figures": figures, **DETAILS}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise ExecCutOff("it never happened")
        time.sleep(0.01)
