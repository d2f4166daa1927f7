"""A simulated OpenShift AI in one small process, for the benchmarks that measure only the runner.

Each notebook goes through the states and events that it does in the sandbox, in objects of about the same size.
Nothing is validated or run, so the cluster's side of 2,000 notebooks costs seconds.
"""

import asyncio
import itertools
import json
import multiprocessing
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

from benchmarks.light_api import LightApi
from gpuproof.sandbox.api import manifest, timestamp
from gpuproof.sandbox.control_plane.credentials import CONTEXT, new_credentials
from gpuproof.sandbox.world.fleets import sliced
from gpuproof.sandbox.world.node import PRODUCT, Node

SLICES_A_NODE, CPU_NODES = 28, 20
STARTS_A_SECOND, REMOVALS_A_SECOND, STEP_SECONDS = 20, 40, 0.03
UNRELATED_CHANGES_A_SECOND = 5
IMAGE = "registry.example/workbenches/pytorch:3.4"
LOCK = {"kubeflow-resource-stopped": "odh-notebook-controller-lock"}
CONDITIONS = ("PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready")


def container(name):
    amounts = {"cpu": "100m", "memory": "64Mi"}
    return {
        "name": name,
        "image": "registry.example/system:1",
        "env": [{"name": f"SETTING_{number}", "value": "a value of middling length"} for number in range(6)],
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": [{"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        "securityContext": {"capabilities": {"drop": ["ALL"]}, "allowPrivilegeEscalation": False},
        "terminationMessagePath": "/dev/termination-log",
    }


def status_of(spec, conditions, running):
    """With so many of the conditions true, and so many containers running."""
    now, is_ready = timestamp(), conditions == len(CONDITIONS)
    return {
        "phase": "Running" if running else "Pending",
        "conditions": [
            {"type": kind, "status": str(number < conditions), "lastProbeTime": None, "lastTransitionTime": now}
            for number, kind in enumerate(CONDITIONS)
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": is_ready, "restartCount": 0, "lastState": {}}
            | {"state": {"running": {"startedAt": now}} if number < running else {"waiting": {"reason": "Creating"}}}
            for number, each in enumerate(spec["containers"])
        ],
    }


def changed(item, **metadata):
    return item | {"metadata": item["metadata"] | metadata}


class LightCluster(LightApi):
    """The controllers, the scheduler and the kubelets. It counts the requests between the last create and start."""

    def __init__(self, size, unrelated, counts):
        super().__init__()
        gpu_nodes = sliced(nodes=-(-size // SLICES_A_NODE), cards=4)
        for node in (*gpu_nodes, *(Node(f"cpu-{number}") for number in range(CPU_NODES))):
            self.put("nodes", node.objects(kubelet_port=0)[0])
        self._places = itertools.cycle([node.name for node in gpu_nodes])
        self._hosts = [node["metadata"]["name"] for node in self.objects["nodes"].values()]
        self._unrelated = [self.put("pods", self._unrelated_pod(number)) for number in range(unrelated)]
        self._turns, self._tasks, self._event_names = {}, set(), itertools.count()
        self._counts, self._last_create = counts, (0, 0)

    async def churn(self):
        for pod in itertools.cycle(self._unrelated):
            self.put("pods", pod)
            await asyncio.sleep(1 / UNRELATED_CHANGES_A_SECOND)

    def admit(self, plural, item):
        if plural == "notebooks":
            item["metadata"]["annotations"] |= LOCK
            item["spec"]["template"]["spec"]["containers"].append(container("kube-rbac-proxy"))

    def created(self, plural, item):
        if start := {"notebooks": self._start_notebook, "pods": self._start_pod}.get(plural):
            self._last_create = time.monotonic(), self.requests
            self._play(start(item), STARTS_A_SECOND)

    def deleted(self, plural, item):
        if plural == "persistentvolumeclaims":  # it stays for as long as its pod does
            self.put(plural, changed(item, deletionTimestamp=timestamp()))
        else:
            self.remove(plural, item)
        if plural == "notebooks":
            self._play(
                self._remove_notebook(item["metadata"]["namespace"], item["metadata"]["name"]), REMOVALS_A_SECOND
            )

    def _play(self, steps, per_second):
        async def play(turn):
            await asyncio.sleep(turn - time.monotonic())
            for _ in steps:
                await asyncio.sleep(STEP_SECONDS)

        turn = self._turns[per_second] = max(time.monotonic(), self._turns.get(per_second, 0) + 1 / per_second)
        self._tasks.add(task := asyncio.create_task(play(turn)))
        task.add_done_callback(self._tasks.remove)

    def _start_notebook(self, notebook):
        namespace, name = notebook["metadata"]["namespace"], notebook["metadata"]["name"]
        spec, labels = notebook["spec"]["template"]["spec"], notebook["metadata"]["labels"] | {"notebook-name": name}
        annotations = {key: value for key, value in notebook["metadata"]["annotations"].items() if key not in LOCK}
        yield (notebook := self.put("notebooks", changed(notebook, annotations=annotations)))
        claim = self.objects["persistentvolumeclaims"][namespace, name]
        for phase in ("Pending", "Pending", "Bound"):
            yield self.put("persistentvolumeclaims", claim | {"status": {"phase": phase}})
        volume = claim["spec"] | {"claimRef": {"name": name, "namespace": namespace}}
        self.put("persistentvolumes", manifest("v1", "PersistentVolume", f"pvc-{name}", spec=volume))
        self.put("statefulsets", manifest("apps/v1", "StatefulSet", name, namespace, spec=notebook["spec"]))
        for plural, kind in (("services", "Service"), ("serviceaccounts", "ServiceAccount")):
            self.put(plural, manifest("v1", kind, name, namespace))
        metadata = {"labels": labels, "ownerReferences": [{"kind": "StatefulSet", "name": name, "controller": True}]}
        pod = manifest("v1", "Pod", f"{name}-0", namespace, metadata=metadata, spec=spec, status={"phase": "Pending"})
        yield (pod := self.put("pods", pod))
        self._event(pod, "SuccessfulCreate")
        for number, step in enumerate(self._start_pod(pod)):
            yield number % 2 and self.put("notebooks", notebook | {"status": step["status"]})
        began, requests = self._last_create
        self._counts[:] = time.monotonic() - began, self.requests - requests

    def _start_pod(self, pod):
        spec = pod["spec"] | {"nodeName": self._place_for(pod["spec"])}
        for conditions, running, reasons in (
            (1, 0, ["Scheduled"]),
            (2, 0, ["Pulling"]),
            (3, 1, ["Pulled", "Created", "Started"]),
            (3, 2, ["Pulled", "Created", "Started"]),
            (4, 2, []),
            (5, 2, []),
        ):
            for reason in reasons:
                self._event(pod, reason)
            yield self.put("pods", pod | {"spec": spec, "status": status_of(spec, conditions, running)})

    def _remove_notebook(self, namespace, name):
        for plural in ("statefulsets", "services", "serviceaccounts"):
            self.remove(plural, {"metadata": {"namespace": namespace, "name": name}})
        yield self.remove("pods", {"metadata": {"namespace": namespace, "name": f"{name}-0"}})
        while "deletionTimestamp" not in (claim := self.objects["persistentvolumeclaims"][namespace, name])["metadata"]:
            yield
        yield self.remove("persistentvolumeclaims", claim)
        self.remove("persistentvolumes", {"metadata": {"name": f"pvc-{name}"}})

    def _place_for(self, spec):
        affinity = spec.get("affinity", {}).get("nodeAffinity", {})
        (term,) = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
        named = [field["values"][0] for field in term.get("matchFields", []) if field["operator"] == "In"]
        return named[0] if named else next(self._places)

    def _event(self, pod, reason):
        metadata, main = pod["metadata"], pod["spec"]["containers"][0]
        about = {key: metadata[key] for key in ("name", "namespace", "uid")} | {"kind": "Pod", "apiVersion": "v1"}
        event = manifest("v1", "Event", f"{metadata['name']}.{next(self._event_names)}", metadata["namespace"])
        event |= {"involvedObject": about, "type": "Normal", "reason": reason, "message": f'{reason} "{main["image"]}"'}
        self.put("events", event | {"firstTimestamp": timestamp(), "lastTimestamp": timestamp(), "count": 1})

    def _unrelated_pod(self, number):
        spec = {"nodeName": self._hosts[number % len(self._hosts)], "priority": 0}
        spec["containers"] = [container("service"), container("proxy")]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"service-{number // 5}", "controller": True}
        metadata = {"labels": {"app": owner["name"], "pod-template-hash": "5d8f7c9b64"}, "ownerReferences": [owner]}
        pod = manifest("v1", "Pod", f"service-{number}", f"team-{number % 50}", metadata=metadata, spec=spec)
        return pod | {"status": status_of(spec, len(CONDITIONS), 2)}


async def _serve(folder, size, unrelated, counts):
    cluster, credentials = LightCluster(size, unrelated, counts), new_credentials(folder)
    tls = credentials.server_tls(demand_certificate=False)
    server = await asyncio.get_running_loop().create_server(web.Server(cluster.answer), "127.0.0.1", 0, ssl=tls)
    credentials.write_kubeconfig(folder / "kubeconfig", server.sockets[0].getsockname()[1], credentials.admin_token)
    site = {
        "kubeconfig": "kubeconfig",
        "context": CONTEXT,
        "simulated": True,
        "tolerations": [{"key": PRODUCT, "operator": "Exists", "effect": "NoSchedule"}],
        "notebooks": {"platform": "openshift-ai-3", "images": [IMAGE]},
        "scale": {"notebooks": size, "claim": {"profile": "1g.5gb"}},
        "limits": {"requests_per_second": 0},
    }
    (folder / "site.draft").write_text(json.dumps(site))
    (folder / "site.draft").rename(folder / "site.yaml")
    await asyncio.gather(server.serve_forever(), cluster.churn())


def _main(*arguments):
    asyncio.run(_serve(*arguments))


@contextmanager
def light_cluster(size, unrelated=0):
    """Yields the site file's folder, and the seconds and requests from the last create until all were ready."""
    context = multiprocessing.get_context("spawn")
    counts = context.Array("d", 2)
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_main, args=(Path(folder), size, unrelated, counts))
        process.start()
        try:
            while not Path(folder, "site.yaml").exists():
                assert process.is_alive(), "the light cluster did not start"
                time.sleep(0.2)
            yield Path(folder), counts
        finally:
            process.terminate()
            process.join()
