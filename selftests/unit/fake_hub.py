"""A JupyterHub in memory, for releases and timeouts that the real one in the sandbox does not have."""

import json
import threading
import time
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from selftests.unit.fake_api import Handler, gpu_pod
from selftests.unit.fake_cluster import start

USER = "hub.jupyter.org/username"
TOKEN = "0123456789abcdef-of-the-hub"


def made_for(user, name, component):
    labels = {"component": component, USER: user}
    return {"name": name, "namespace": "jhub", "labels": labels, "annotations": {USER: user}}


class HubHandler(Handler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.authorizations.add(self.headers.get("Authorization"))
        with self.server.lock:
            status, reply = self.server.answer(
                self.command, url.path, dict(parse_qsl(url.query)), json.loads(body or "0")
            )
        self.send_response(status)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_DELETE = do_GET


class FakeHub(ThreadingHTTPServer):
    """`fate` gives each spawn's, by its number: "starts", "hangs", or the message with which it fails at once."""

    request_queue_size = 64

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.api, self.lock, self.authorizations = api, threading.Lock(), set()
        self.version, self.start_timeout, self.is_down = "5.5.0", 300, False
        self.overdue, self.ends_the_overdue, self.leaves_failed_pods = set(), False, False
        self.spawn_status = 202
        self.scopes = ["admin:users", "servers", "access:servers"]
        self.fate, self.adjust, self.claim_name = lambda number: "starts", lambda pod: None, "claim-{}".format
        self.users, self.spawns, self.in_a_row, self.most_in_a_row, self.most_pending = {}, 0, 0, 0, 0

    def service_actions(self):
        with self.lock:
            for name, user in self.users.items():
                is_overdue = self.ends_the_overdue and name in self.overdue
                if "deadline" in user and (is_overdue or time.monotonic() > user["deadline"]):
                    self._end(name, "Spawn failed: Timeout")

    def answer(self, method, path, query, body):
        if self.is_down or not path.startswith("/hub/api/"):
            return (503 if self.is_down else 404), "<html>"
        match method, path.removeprefix("/hub/api/").split("/"):
            case "GET", [""]:
                return 200, {"version": self.version}
            case "GET", ["user"]:
                return 200, {"name": "gpuproof", "scopes": self.scopes}
            case "GET", ["users"]:
                names, offset = [name for name in self.users if query["name_filter"] in name], int(query["offset"])
                page = [self._model(name) for name in names[offset : offset + 3]]
                return 200, {"items": page, "_pagination": {"next": offset + 3 < len(names)}}
            case "POST", ["users", name]:
                self.users.setdefault(name, {})
                return 201, {}
            case _, ["users", name, *_] if name not in self.users:
                return 404, {}
            case "GET", ["users", name]:
                return 200, self._model(name)
            case "DELETE", ["users", name]:
                self.api.objects.pop(("persistentvolumeclaims", self.claim_name(name)), None)
                del self.users[name]
                return 204, ""
            case "POST", ["users", name, "server"]:
                self._spawn(name)
                return self.spawn_status, ""
            case "DELETE", ["users", name, "server"]:
                if "deadline" in self.users[name]:
                    if self.version < "5.1":
                        return 400, {"message": f"{name} is pending spawn, please wait"}
                    self.in_a_row = 0
                self._end(name)
                return 204, ""
            case "GET", ["users", name, "server", "progress"]:
                failure = self.users[name].get("failure")
                return (200, f"data: {json.dumps({'failed': True, 'message': failure})}\n\n") if failure else (400, {})

    def _model(self, name):
        user = self.users[name]
        server = {"ready": "ready" in user, "pending": "spawn" if "deadline" in user else None}
        servers = {"": server} if any(server.values()) else {}
        return {"name": name, "created": "2026-01-01T00:00:00Z", "servers": servers}

    def _spawn(self, name):
        self.spawns += 1
        if (fate := self.fate(self.spawns)) not in ("starts", "hangs"):
            return self._end(name, fate)
        if ("persistentvolumeclaims", claim := self.claim_name(name)) not in self.api.objects:
            spec = {"storageClassName": "block", "resources": {"requests": {"storage": "10Gi"}}}
            metadata = made_for(name, claim, "singleuser-storage")
            self.api.put("persistentvolumeclaims", {"metadata": metadata, "spec": spec, "status": {"phase": "Bound"}})
        pod = gpu_pod("", 1, "gpu-1") | {"metadata": made_for(name, f"jupyter-{name}", "singleuser-server")}
        pod["spec"]["containers"][0] |= {"name": "notebook", "image": "jupyter"}
        self.adjust(pod)
        if fate == "starts":
            start(pod)
            self.users[name], self.in_a_row = {"ready": True}, 0
        else:
            self.users[name] = {"deadline": time.monotonic() + self.start_timeout}
        self.most_pending = max(self.most_pending, sum("deadline" in user for user in self.users.values()))
        return self.api.put("pods", pod)

    def _end(self, name, failure=None):
        if not (failure and self.leaves_failed_pods):
            self.api.objects.pop(("pods", f"jupyter-{name}"), None)
        self.users[name] = {"failure": failure or self.users[name].get("failure")}
        self.in_a_row += bool(failure)
        self.most_in_a_row = max(self.most_in_a_row, self.in_a_row)
