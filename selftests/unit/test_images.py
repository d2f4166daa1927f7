"""Pull secrets, and what `doctor` says about where the images come from."""

import pytest

from gpuproof.fleet.devices import DeviceKind, Fleet, Pool
from gpuproof.kube.client import Client
from gpuproof.preflight.images import look_for_pull_secrets, pulls_of
from gpuproof.site import Site, load_site
from selftests.unit.fake_api import GPU, gpu_node

INTERNAL = "image-registry.openshift-image-registry.svc:5000/redhat-ods-applications/pytorch:2025.2"


@pytest.mark.parametrize(
    ("image", "names", "sent"),
    [("course/lab:1", "[a, b]", [{"name": "a"}, {"name": "b"}]), ("course/lab:1", "[]", None), (INTERNAL, "[a]", None)],
)
def test_a_pod_names_the_pull_secrets_unless_it_needs_its_service_accounts(image, names, sent, cluster_with, api):
    cluster_with(f"pull_secrets={names}").pods.launch(1, image=image)

    assert [pod["spec"].get("imagePullSecrets") for pod in api.all("pods")] == [sent]


@pytest.mark.parametrize(
    ("image", "secrets", "warns"),
    [
        ("docker.io/course/lab:1", [], True),
        ("course/lab:1", [], True),
        ("python:3.12", [], True),
        ("course/lab:1", ["login"], False),
        ("registry.example/lab:1", [], False),
        ("mirror:5000/lab", [], False),
    ],
)
def test_doctor_warns_of_anonymous_pulls_from_docker_hub(image, secrets, warns):
    fleet = Fleet({"gpu-1": gpu_node("gpu-1", 8)}, [Pool("gpu-1", DeviceKind(GPU, "H100"), 8, 8)])
    line = pulls_of(image, fleet, Site(context="any", pull_secrets=secrets))

    assert (line.state, "Docker Hub limits" in line.text) == ("ok", warns)


def test_doctor_names_a_pull_secret_that_does_not_exist_if_it_may_look(api):
    api.put("secrets", {"metadata": {"name": "login"}})
    site = load_site(api.site_file, ["pull_secrets=[login, typo]"])

    assert list(look_for_pull_secrets(Client(site), site)) == [
        ("ok", "gpuproof has the pull secret login"),
        ("missing", "gpuproof has no Secret typo; create it, or correct pull_secrets"),
    ]
    api.forbidden.add(("list", "secrets"))
    assert [line.state for line in look_for_pull_secrets(Client(site), site)] == ["ok"]
