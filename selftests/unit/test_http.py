"""The clients against a scripted server on loopback."""

import json
import logging
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import websocket

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, ExecError, ExecTimedOut, Forbidden
from gpuproof.kube.execute import Command
from gpuproof.kube.kinds import POD
from gpuproof.kube.traffic import Traffic
from gpuproof.kube.watch import Watch
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.spelling import names_of
from gpuproof.monitoring.telemetry import SHARES_OF_TIME, Telemetry
from gpuproof.notebooks.platforms import all_platforms
from gpuproof.notebooks.urls import refuses_anything, try_url
from gpuproof.sandbox.control_plane.credentials import new_credentials
from gpuproof.site import Site
from gpuproof.site.monitoring import Endpoint


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            scripted.requests.append(self.path)
            scripted.authorizations.append(self.headers["Authorization"])
            scripted.proxy_logins.append(self.headers["Proxy-Authorization"])
            status, body, *headers = scripted.replies.pop(0)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as scripted:
        scripted.replies, scripted.requests, scripted.url = [], [], f"http://127.0.0.1:{scripted.server_port}"
        scripted.authorizations, scripted.proxy_logins = [], []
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
    server.replies = [(200, {"data": {"result": series}})] * len(names_of(*SHARES_OF_TIME))
    telemetry = Telemetry(Cluster(Site(context="any"), client), Prometheus(Endpoint(url=server.url), client))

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
    finding = try_url(Web(None, 5), server.url, None, all_platforms()["kubeflow"])

    assert (finding and finding.cause) == cause


@pytest.fixture
def proxied(server, monkeypatch):
    """The server is also the environment's proxy. Only a request to a proxy holds a whole URL."""
    monkeypatch.setenv("http_proxy", server.url.replace("http://", "ann:p%40ss@"))
    monkeypatch.setenv("no_proxy", "other.example")
    server.replies = [(200, "here")]
    return server


def test_the_environments_proxy_is_used_with_its_login(proxied):
    assert Web(None, 5).get("http://prometheus.example/a?b=c") == Reply(200, "here")
    assert (proxied.requests, proxied.proxy_logins) == (["http://prometheus.example/a?b=c"], ["Basic YW5uOnBAc3M="])


def test_a_socks_proxy_is_refused(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("http://", "socks5h://"))

    with pytest.raises(NotVerified, match="the environment names a SOCKS proxy"):
        Web(None, 5).get("http://prometheus.example/a")


def test_loopback_is_never_proxied(proxied):
    Web(None, 5).get(proxied.url + "/a")

    assert (proxied.requests, proxied.proxy_logins) == (["/a"], [None])


def test_no_proxy_is_honoured(proxied, monkeypatch):
    monkeypatch.setattr("gpuproof.core.web.is_loopback", lambda _: False)
    monkeypatch.setenv("no_proxy", "other.example,127.0.0.1")
    Web(None, 5).get(proxied.url + "/a")

    assert (proxied.requests, proxied.proxy_logins) == (["/a"], [None])


def test_a_body_is_read_only_up_to_the_limit(server, monkeypatch):
    monkeypatch.setattr("gpuproof.core.web.LARGEST_BODY", 4)
    server.replies = [(500, "123456789")]

    assert Web(None, 5).get(server.url) == Reply(500, "1234")


def test_a_server_that_refuses_or_stays_silent_gives_no_answer():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert re.fullmatch(r"no answer: \[Errno \d+\] Connection refused", str(Web(None, 5).get(url)))
        silent.listen()
        assert Web(None, 0.05).get(url) == Reply(0, "no answer: timed out")


def test_a_certificate_is_trusted_through_ca_file_or_the_system(server, tmp_path, monkeypatch):
    credentials, url = new_credentials(tmp_path), server.url.replace("http", "https")
    tls, accept = credentials.server_tls(demand_certificate=False), server.get_request
    server.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    server.replies = [(200, "by ca_file"), (200, "by the system")]

    with pytest.raises(NotVerified, match=r"certificate of 127\.0\.0\.1:\d+ is not trusted; set its ca_file"):
        Web(None, 5).get(url)
    (trusted := tmp_path / "trusted.pem").write_bytes(credentials.ca.read_bytes())
    assert Web(trusted, 5).get(url).body == "by ca_file"

    (tmp_path / "other").mkdir()
    trusted.write_bytes(new_credentials(tmp_path / "other").ca.read_bytes())
    with pytest.raises(NotVerified, match="is not trusted"):  # what the file held before no longer counts
        Web(trusted, 5).get(url)

    monkeypatch.setenv("SSL_CERT_FILE", str(credentials.ca))
    assert Web(trusted, 5).get(url).body == "by the system"


def test_an_unusable_ca_file_is_named_at_the_first_request(server, tmp_path):
    (tmp_path / "ca.pem").write_text("no certificate")
    web = Web(tmp_path / "ca.pem", 5)

    with pytest.raises(NotVerified, match=r"ca\.pem holds no usable certificate"):
        web.get(server.url)


def logged(caplog):
    ours = (record for record in caplog.records if record.name.startswith("gpuproof."))
    return [f"{record.levelname} {re.sub(r' in [0-9.]+s$', '', record.getMessage())}" for record in ours]


def test_requests_and_retries_are_logged_without_queries_headers_or_bodies(server, client, caplog):
    caplog.set_level(logging.DEBUG, "gpuproof")
    server.replies = [(200, "secret"), (503, {"message": "secret"}), (200, {}), (500, "secret"), (400, "secret")]
    Web(None, 5).get(server.url + "/a?token=secret", authorization="Bearer secret")
    client.call("POST", "/b?secret", {"data": "secret"})
    with pytest.raises(ExecError), Command(client, "course", "a", "main", ["echo", "secret"]):
        pass

    assert logged(caplog) == [
        "DEBUG GET 127.0.0.1/a: 200",
        "DEBUG POST /b: 503",
        "INFO Retrying POST /b after HTTP 503",
        "DEBUG POST /b: 200",
        "DEBUG GET /api/v1/namespaces/course/pods/a/exec: 500",
        "INFO Retrying GET /api/v1/namespaces/course/pods/a/exec after HTTP 500",
        "DEBUG GET /api/v1/namespaces/course/pods/a/exec: 400",
    ]


def test_a_restarted_watch_is_logged(server, client, caplog):
    caplog.set_level(logging.INFO, "gpuproof")
    empty, relisted = {"items": [], "metadata": {"resourceVersion": "1"}}, threading.Event()
    server.replies = [(200, empty), (200, {"type": "ERROR"}), (200, empty | {"items": [{"metadata": {"uid": "a"}}]})]
    server.replies.append((200, ""))
    watch = Watch(client, POD, "course", lambda *_: (watch.stop(), relisted.set()))
    watch.start()

    assert relisted.wait(30)
    assert logged(caplog) == ["INFO Restarting the watch of /api/v1/namespaces/course/pods because it expired"]


def test_a_command_that_runs_out_of_time_has_its_own_error(client, monkeypatch):
    silent = Mock(**{"recv_data.side_effect": websocket.WebSocketTimeoutException})
    monkeypatch.setattr(websocket, "create_connection", lambda *_, **__: silent)
    client.abandon = threading.Event()

    with pytest.raises(ExecTimedOut), Command(client, "course", "a", "main", ["sleep", "9"]) as command:
        command.wait(0.01)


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
