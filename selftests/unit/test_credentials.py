"""What a kubeconfig says about who we are."""

import datetime
import json
import time
from types import SimpleNamespace

import certifi
import pytest

from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.kube import connection
from gpuproof.kube.client import Client
from gpuproof.kube.errors import CredentialRefused
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.site import Site, load_site
from selftests.harness import gpuproof

TOKEN = "plain-words-that-look-like-no-token"
ACTING = {"as": "ada", "as-groups": ["staff", "a, b"], "as-uid": "7", "as-user-extra": {"example.edu/why": ["test"]}}


def headers_sent(api, user, *overrides):
    api.write_kubeconfig(user)
    Client(load_site(api.site_file, overrides)).call("GET", "/version")
    return [(name, value) for name, value in api.headers_seen.items() if name.startswith(("Auth", "Impersonate"))]


@pytest.mark.parametrize("saved", [f"{TOKEN}\n", f"{TOKEN}\r\n", f"\ufeff{TOKEN}\n\n", f" {TOKEN} "])
def test_a_token_file_works_as_people_save_it(saved, api, tmp_path):
    (tmp_path / "token").write_bytes(saved.encode())

    assert headers_sent(api, {"tokenFile": str(tmp_path / "token")}) == [("Authorization", f"Bearer {TOKEN}")]


def test_a_token_file_with_more_in_it_is_refused_and_not_quoted(api, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n# renew in May\n")
    api.write_kubeconfig({"tokenFile": str(tmp_path / "token")})
    done = gpuproof("doctor", "--site", api.site_file)

    assert (done.returncode, done.stdout) == (4, "")
    assert done.stderr == "ERROR: the token of context c must be one word of ASCII text, and nothing else\n"


def test_we_act_as_whom_the_kubeconfig_says(api):
    assert headers_sent(api, ACTING) == [
        ("Impersonate-User", "ada"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "staff"),
        ("Impersonate-Group", "a, b"),
        ("Impersonate-Extra-example.edu%2Fwhy", "test"),
    ]


def test_the_site_files_user_gets_none_of_the_kubeconfigs_groups(api):
    assert headers_sent(api, ACTING, "impersonate=student") == [("Impersonate-User", "student")]


def test_a_pods_own_token_is_sent_to_prometheus(api, tmp_path, monkeypatch):
    def refuse(_, url, authorization):
        sent.append(authorization)
        return Reply(403, "Forbidden")

    sent = []
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.server_port))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", certifi.where())
    monkeypatch.setattr(Web, "get", refuse)
    endpoint = {"url": "https://thanos.example", "cluster_token": True}
    site = Site.model_validate({"in_cluster": True, "monitoring": {"prometheus": endpoint}})

    with pytest.raises(NotVerified, match="bind the ClusterRole cluster-monitoring-view to this user"):
        Prometheus.of(site, Client(site)).now()
    assert sent == [f"Bearer {TOKEN}"]


def test_a_pods_renewed_token_is_read_within_a_minute(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("first")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", certifi.where())
    opened = connection.Connection(Site(in_cluster=True))
    (tmp_path / "token").write_text("second")
    assert opened.authorization()["Authorization"].endswith(" first")

    monkeypatch.setattr(connection, "time", SimpleNamespace(time=lambda: time.time() + 60, monotonic=time.monotonic))
    assert opened.authorization()["Authorization"].endswith(" second")


class Plugin:
    """A credential plugin that counts its runs, and a clock that only the test moves."""

    VERSION = "client.authentication.k8s.io/v1"

    def __init__(self, api, folder):
        self.api, self.folder, self.now = api, folder, time.time()
        script = "echo >> runs; cat credential 2>/dev/null || { echo 'the session has ended' >&2; exit 1; }"
        api.write_kubeconfig({"exec": {"apiVersion": self.VERSION, "command": "sh", "args": ["-c", script]}})

    def gives(self, token, seconds=120):
        expires = datetime.datetime.fromtimestamp(self.now + seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"token": token, "expirationTimestamp": expires}
        credential = {"apiVersion": self.VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / "credential").write_text(json.dumps(credential))

    def fails(self):
        (self.folder / "credential").unlink()

    @property
    def runs(self):
        return len((self.folder / "runs").read_text())

    def token_sent_by(self, client):
        client.call("GET", "/version")
        return self.api.headers_seen["Authorization"].removeprefix("Bearer ")

    def server_admits_only(self, token):
        def answer(*_):
            is_known = self.api.headers_seen["Authorization"] == f"Bearer {token}"
            return (200, {}) if is_known else (401, {"message": "Unauthorized"})

        self.api.answer = answer


@pytest.fixture
def plugin(api, tmp_path, monkeypatch):
    plugin = Plugin(api, tmp_path)
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=lambda: plugin.now, monotonic=time.monotonic))
    plugin.gives("first")
    return plugin


def client_of(api):
    return Client(load_site(api.site_file, ["timeouts.api_outage=1m"]))


def test_a_plugin_runs_again_only_when_its_token_expires(plugin, api):
    client = client_of(api)
    plugin.gives("second", 240)
    plugin.now += 100
    assert ([plugin.token_sent_by(client) for _ in range(5)], plugin.runs) == (["first"] * 5, 1)

    plugin.now += 20
    assert ([plugin.token_sent_by(client) for _ in range(5)], plugin.runs) == (["second"] * 5, 2)


def test_a_token_that_our_clock_calls_expired_is_not_renewed_for_every_request(plugin, api):
    plugin.gives("first", -600)
    client = client_of(api)

    assert ([plugin.token_sent_by(client) for _ in range(5)], plugin.runs) == (["first"] * 5, 1)


def test_a_refused_token_is_renewed_once_for_all_who_sent_it(plugin, api):
    client, sent = client_of(api), time.monotonic()
    plugin.gives("second")
    plugin.server_admits_only("second")

    assert plugin.token_sent_by(client) == "second"
    client.connection.reload(sent)
    assert plugin.runs == 2


def test_a_token_is_kept_while_its_plugin_fails_and_the_failure_told_when_it_is_refused(plugin, api):
    client = client_of(api)
    plugin.fails()
    plugin.now += 118
    assert ([plugin.token_sent_by(client) for _ in range(5)], plugin.runs) == (["first"] * 5, 2)

    plugin.server_admits_only("second")
    with pytest.raises(CredentialRefused, match=r"refused the credential.*plugin.*the session has ended"):
        client.call("GET", "/version")


@pytest.mark.parametrize("command", ["doctor", "run"])
def test_a_plugin_that_fails_is_quoted_and_nothing_is_sent(command, plugin, api, tmp_path):
    plugin.fails()
    done = gpuproof(command, "--site", api.site_file, cwd=tmp_path)

    said = "the credential plugin of context c failed: exec: process returned 1. the session has ended"
    assert (done.returncode, api.headers_seen) == (10, [])
    assert (done.stdout + done.stderr).count("the session has ended") == 1
    assert said in done.stdout + done.stderr


def test_a_plugin_that_is_not_installed_is_named(api):
    api.write_kubeconfig({"exec": {"apiVersion": Plugin.VERSION, "command": "no-such-login-tool"}})

    with pytest.raises(CredentialRefused, match=r"plugin of context c failed.*no-such-login-tool"):
        client_of(api).call("GET", "/version")


def test_a_socks_proxy_is_refused_in_one_line_without_its_login(api):
    api.write_kubeconfig({"token": TOKEN}, {"proxy-url": f"socks5://user:pw@127.0.0.1:{api.server_port}"})
    done = gpuproof("doctor", "--site", api.site_file)

    assert (done.returncode, done.stdout) == (4, "")
    assert done.stderr == (
        "ERROR: the kubeconfig's proxy-url names a SOCKS proxy, which gpuproof cannot use; "
        "use an HTTP proxy, or forward a local port\n"
    )


def test_the_environments_socks_proxy_matters_only_where_it_would_be_used(api, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"socks5h://127.0.0.1:{api.server_port}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "other.example")
    monkeypatch.setattr(connection, "is_loopback", lambda _: False)
    with pytest.raises(InputError, match="the environment names a SOCKS proxy"):
        client_of(api)

    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    assert client_of(api).call("GET", "/version")["gitVersion"] == "v1.34.0"


def test_a_server_on_this_machine_is_never_asked_through_the_environments_proxy(api, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{api.server_port}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    assert client_of(api).connection.settings.proxy is None
