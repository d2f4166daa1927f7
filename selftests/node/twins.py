"""The same pod on a simulated node and on the real one, and what of it can be compared."""

import re
from contextlib import suppress

from gpuproof.kube.errors import ApiError, ExecError, NotFound
from gpuproof.kube.execute import Command
from gpuproof.kube.kinds import POD
from gpuproof.kube.watch import Watch
from gpuproof.sandbox.api import manifest, path_of
from selftests.harness import eventually
from selftests.node.machinery import images
from selftests.node.machinery.worker import NODE

NAMESPACE = "research"
NODES = {"simulated": "a100-1", "real": NODE.name}
# What differs between any two runs on one real node too.
INCIDENTAL = (
    (r"-(simulated|real)(?![a-z])", ""),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64}", "ID"),
    (r"\b(\d+m)?\d+(\.\d+)?m?s\b", "TIME"),
    (r"Available: \d+", "Available: N"),
    (r"\. Image size: \d+ bytes\.", ""),
)
SERVER_STILL_STARTS = re.compile(r"probe failed: Get ")


def plain(text):
    for pattern, replacement in INCIDENTAL:
        text = re.sub(pattern, replacement, text)
    return text


class Twin:
    def __init__(self, cluster, name, kind, container, **spec):
        self.client, self.name = cluster.client, f"{name}-{kind}"
        main = {"name": "main", "image": images.MINIMAL_WORKBENCH, "imagePullPolicy": "Always", **container}
        spec = {
            "nodeName": NODES[kind],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "containers": [main],
            **spec,
        }
        self.history = []
        self.watch = Watch(self.client, POD, NAMESPACE, self._notice, fields=f"metadata.name={self.name}").start()
        self.path = path_of(cluster.create(manifest("v1", "Pod", self.name, NAMESPACE, spec=spec)))

    def _notice(self, pod, gone, at):
        self.history.append(outline(pod["status"]))

    def delete(self):
        with suppress(NotFound):
            self.client.call("DELETE", self.path)

    def shorten_deadline(self):
        self.client.call("PATCH", self.path, {"spec": {"activeDeadlineSeconds": 1}})

    def status_when(self, is_reached):
        return eventually(lambda: next(filter(is_reached, self.history), None), 90)

    def events(self):
        query = {"fieldSelector": f"involvedObject.name={self.name}"}
        return {
            (event["type"], event["reason"], event["involvedObject"].get("fieldPath"), plain(event["message"]))
            for event in self.client.call("GET", f"/api/v1/namespaces/{NAMESPACE}/events", query=query)["items"]
            if not SERVER_STILL_STARTS.search(event["message"])
        }

    def log(self, **options):
        try:
            return self.client.log(NAMESPACE, self.name, "main", **options)
        except ApiError as error:
            return error.status, plain(str(error))

    def execute(self, *arguments, line=None, meanwhile=None):
        try:
            with Command(self.client.variant(patience=0.01), NAMESPACE, self.name, "main", list(arguments)) as command:
                if line:
                    command.write_line(line)
                if meanwhile:
                    command.wait(60, until=lambda: command.stdout)
                    meanwhile()
                command.wait(60)
        except ExecError as error:
            return plain(str(error))
        return command.exit_status, command.stdout, command.stderr


def outline(status):
    """A pod's status without its times, addresses and identifiers."""
    container = status.get("containerStatuses", [{}])[0]
    return {
        **_words(status, "phase", "reason", "message"),
        "conditions": {
            each["type"]: _words(each, "status", "reason", "message") for each in status.get("conditions", [])
        },
        **_words(container, "ready", "started"),
        "restarted": container.get("restartCount", 0) > 0,
        "state": _state(container.get("state", {})),
        "lastState": _state(container.get("lastState", {})),
    }


def _state(state):
    return {
        name: _words(details, "reason", "message", "exitCode")
        | {"times": sorted(key for key in details if "At" in key)}
        for name, details in state.items()
    }


def _words(item, *keys):
    return {key: plain(item[key]) if isinstance(item[key], str) else item[key] for key in keys if key in item}
