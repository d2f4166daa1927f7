"""What a kubeconfig says about who we are."""

import certifi
import pytest

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.kube.client import Client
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
