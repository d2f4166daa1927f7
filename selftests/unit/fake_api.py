"""An API server in memory, for logic that needs objects but no controller, and a clock that only sleeps move."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

GROUPS = ["batch/v1", "coordination.k8s.io/v1", "scheduling.k8s.io/v1", "resource.k8s.io/v1"]
GPU = "nvidia.com/gpu"


class FakeClock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def gpu_node(name, gpus, labels=None):
    amounts = {GPU: str(gpus), "cpu": "16", "memory": "64Gi", "pods": "110"}
    labels = {"nvidia.com/gpu.product": "H100"} if labels is None else labels
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": status}


def gpu_pod(name, gpus, node=None, *, labels=None, cpu="1", **spec):
    """Without a node, the scheduler has turned it away."""
    spec["containers"] = [{"resources": {"limits": {"cpu": cpu} | ({GPU: str(gpus)} if gpus else {})}}]
    refused = {"type": "PodScheduled", "reason": "Unschedulable", "message": f"0/2 nodes: 2 Insufficient {GPU}."}
    return {
        "metadata": {"name": name, "namespace": "research", "labels": labels or {}},
        "spec": spec | ({"nodeName": node} if node else {}),
        "status": {"conditions": [] if node else [refused]},
    }


class FakeApi(ThreadingHTTPServer):
    request_queue_size = 256  # a launch connects many times at once

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.forbidden, self.headers_seen = {}, set(), []
        self.admit = lambda plural, item: None
        self.groups, self.is_down = list(GROUPS), False
        self._versions = itertools.count(1)
        self.site_file, self.kubeconfig = folder / "site.yaml", folder / "kubeconfig"
        self.write_kubeconfig({"token": "a-token-of-this-test"})
        self.site_file.write_text("kubeconfig: kubeconfig\ncontext: c\ntimeouts: {api_outage: 0.2s, settle: 1s}\n")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def write_kubeconfig(self, user, cluster=None):
        cluster = {"server": f"http://127.0.0.1:{self.server_port}"} | (cluster or {})
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": user}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def put(self, plural, *items):
        for item in items:
            version = str(next(self._versions))
            item["metadata"] |= {
                "uid": version,
                "resourceVersion": version,
                "creationTimestamp": "2026-01-01T00:00:00Z",
            }
            self.objects[plural, item["metadata"]["name"]] = item

    def all(self, plural):
        return [item for (kind, _), item in list(self.objects.items()) if kind == plural]

    def answer(self, method, path, query, body):
        parts = path.strip("/").split("/")[2 if path.startswith("/api/") else 3 :]
        if not parts:
            groups = [{"versions": [{"groupVersion": group}]} for group in self.groups]
            return 200, {"gitVersion": "v1.34.0", "groups": groups}
        plural, name = [*(parts[2:] if parts[0] == "namespaces" and len(parts) > 2 else parts), None][:2]
        verb = "watch" if "watch" in query else "list" if method == "GET" and not name else method.lower()
        if (verb, plural) in self.forbidden or plural == "selfsubjectreviews":
            return 403, {"message": f'User "u" cannot {verb} resource "{plural}"'}
        if plural == "selfsubjectaccessreviews":
            return 201, {"status": {"allowed": True}}
        if verb == "watch":
            return 200, {"type": "ERROR"}  # the client then lists again
        if verb == "list":
            items = [item for item in self.all(plural) if _matches(item, query)]
            return 200, {"items": items, "metadata": {"resourceVersion": "1"}}
        if verb == "post":
            if (plural, body["metadata"]["name"]) in self.objects:
                return 409, {"reason": "AlreadyExists", "message": "it exists"}
            self.admit(plural, body)
            self.put(plural, *[body] * ("dryRun" not in query))
            return 201, body
        if not (found := self.objects.get((plural, name))):
            return 404, {"message": "not found"}
        if verb == "patch":
            found["spec"] |= body.get("spec", {})
        return 200, self.objects.pop((plural, name)) if verb == "delete" else found


def _matches(item, query):
    labels = item["metadata"].get("labels", {})
    terms = (term.partition("=") for term in query.get("labelSelector", "").split(",") if term)
    is_selected = all(
        key[1:] not in labels if key[0] == "!" else key in labels and value in ("", labels[key])
        for key, _, value in terms
    )
    return is_selected and not (query.get("fieldSelector") == "spec.nodeName=" and "nodeName" in item["spec"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return
        self.server.headers_seen = self.headers
        status, reply = self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), json.loads(body or "0"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
