"""What a kubeconfig says about who we are."""

import pytest

from gpuproof.kube.client import Client
from gpuproof.site import load_site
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
