"""The clients against a scripted server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Web
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import POD
from gpuproof.kube.traffic import Traffic
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.notebooks.urls import refuses_anything, try_url
from gpuproof.site import Site
from gpuproof.site.monitoring import Endpoint


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            scripted.requests.append(self.path)
            scripted.authorizations.append(self.headers["Authorization"])
            status, body, *headers = scripted.replies.pop(0)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as scripted:
        scripted.replies, scripted.requests, scripted.url = [], [], f"http://127.0.0.1:{scripted.server_port}"
        scripted.authorizations = []
        threading.Thread(target=scripted.serve_forever, args=(0.01,), daemon=True).start()
        yield scripted
        scripted.shutdown()


class Pauses(list):
    wait = list.append


@pytest.fixture
def client(server, tmp_path):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    made = Client(Site(kubeconfig=tmp_path / "kubeconfig", context="c"))
    made.abandon = Pauses()
    return made


def test_retry_after_is_honoured(server, client):
    server.replies = [(429, {"message": "slow down"}, ("Retry-After", "7")), (200, {"kind": "Pod"})]

    assert client.get(POD, "course", "a") == {"kind": "Pod"}
    assert client.abandon == [7]


def test_someone_elses_namesake_is_not_taken_for_ours(server, client):
    exists = (409, {"reason": "AlreadyExists", "message": "it exists"})
    ours, theirs = (POD.new({"name": "a", "namespace": "course", "labels": {"run": run}}) for run in ("ours", "theirs"))
    server.replies = [exists, (200, ours), exists, (200, theirs)]

    assert client.create(POD, ours) == ours
    with pytest.raises(ApiError, match="it exists"):
        client.create(POD, ours)


@pytest.mark.parametrize(
    ("message", "is_our_lack"),
    [
        ('pods is forbidden: User "a" cannot get resource "pods"', True),
        ('pods "a" is forbidden: exceeded quota: q', False),
    ],
)
def test_a_lack_of_permission_is_told_from_a_refusal(message, is_our_lack, server, client):
    server.replies = [(403, {"message": message})]

    with pytest.raises(ApiError) as refusal:
        client.get(POD, "course", "a")
    assert isinstance(refusal.value, Forbidden) == is_our_lack


@pytest.mark.parametrize(
    "reply",
    [
        (401, "Unauthorized"),
        (403, "Forbidden"),
        (200, {"error": "something else's JSON"}),
        (200, "<html>Log in</html>"),
        (302, "", ("Location", "/elsewhere")),
        (200, {"status": "success", "data": {"result": []}, "warnings": ["a store is down"]}),
    ],
)
def test_a_doubtful_answer_from_prometheus_is_not_an_empty_one(reply, server, client):
    server.replies = [reply]

    with pytest.raises(NotVerified):
        Prometheus(Endpoint(url=server.url), client).query("up")
    assert len(server.requests) == 1


def test_a_service_is_reached_through_the_api_server(server, client):
    server.replies = [(200, {"data": {"result": [{"metric": {}}]}}), (403, {"message": 'User "a" cannot get services'})]
    prometheus = Prometheus(Endpoint(service="monitoring/prometheus-operated:9090/under"), client)

    assert prometheus.query('up{a="b&c"}') == [{"metric": {}}]
    assert server.requests == [
        "/api/v1/namespaces/monitoring/services/prometheus-operated:9090/proxy/under/api/v1/query"
        "?query=up%7Ba%3D%22b%26c%22%7D&partial_response=false"
    ]
    with pytest.raises(NotVerified, match="does not let us in"):
        prometheus.query("up")


def test_the_clusters_token_goes_nowhere_unasked(server, client, monkeypatch):
    monkeypatch.setattr(client.connection, "authorization", lambda: {"Authorization": "Bearer precious"})
    server.replies = [(200, {"data": {"result": []}})]
    Prometheus(Endpoint(url=server.url), client).query("up")

    assert server.authorizations == [None]
    with pytest.raises(ValueError, match="only to an https"):
        Endpoint(url=server.url, cluster_token=True)


def test_sentinels_and_nan_are_unknown_and_never_idle(server, client):
    values = [[1, "NaN"], [2, "9223372036854775794"], [3, "140737488355328"], [4, "-1"], [5, "0.5"]]
    series = [
        {"metric": {"__name__": "DCGM_FI_PROF_GR_ENGINE_ACTIVE"}, "values": values},
        {"metric": {"__name__": "DCGM_FI_DEV_GPU_UTIL"}, "values": [[1, "2147483632"]]},
    ]
    server.replies = [(200, {"data": {"result": series}})]
    telemetry = Telemetry(Prometheus(Endpoint(url=server.url), client), client, Journal(), 1)

    assert telemetry.percents("pod", "a", 10) == {
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": [(5, 50)],
        "DCGM_FI_DEV_GPU_UTIL": [],
    }


@pytest.mark.parametrize(
    ("reply", "cause"),
    [((200, []), "auth-open"), ((200, "<html>Log in</html>"), None), ((401, ""), None), ((404, ""), "route-broken")],
)
def test_what_a_stranger_gets_from_a_notebook(reply, cause, server):
    server.replies = [reply]
    finding = try_url(Web(None, 5), server.url, Site(context="any"), "kubeflow")

    assert (finding and finding.cause) == cause


def test_the_request_rate_is_capped(monkeypatch):
    pauses = []
    monkeypatch.setattr("gpuproof.kube.traffic.time", SimpleNamespace(monotonic=lambda: 100, sleep=pauses.append))
    traffic = Traffic(per_second=4)
    for _ in range(4):
        traffic.wait_turn()

    assert pauses == [0.25, 0.5, 0.75]


@pytest.mark.parametrize(("status", "is_opaque"), [(302, True), (404, False)])
def test_a_gateway_that_refuses_any_path_proves_no_route(status, is_opaque, server):
    server.replies = [(status, "")]

    assert refuses_anything(Web(None, 5), server.url + "/notebook/course/a") == is_opaque
