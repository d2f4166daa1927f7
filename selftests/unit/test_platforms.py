"""What differs between notebook platforms and their releases, on the API server in memory."""

import base64
import json
import subprocess
from unittest.mock import Mock

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError, NotVerified, Problem
from gpuproof.core.web import Reply
from gpuproof.kube.cleanup import Cleanup, known_runs
from gpuproof.kube.client import Client
from gpuproof.notebooks.platforms import all_platforms, find_platform
from gpuproof.notebooks.urls import Token, TokenNotTaken, find_token, try_url
from gpuproof.pods.members import Member
from gpuproof.preflight import platforms as preflight
from gpuproof.site import load_site
from selftests.harness import gpuproof
from selftests.unit.fake_api import GPU, FakeClock
from selftests.unit.fake_cluster import only_problem

ISTIO = ["networking.istio.io/v1beta1", "security.istio.io/v1beta1"]
TOLERATION = {"key": "nvidia.com/gpu.product", "value": "H100", "effect": "NoSchedule"}
RUN = "a1b2c3d4"
LOGIN, KERNELS = Reply(302, "", "https://oauth.example/authorize?rd=/api/kernels/"), Reply(200, "[]")
NGINX, DASHBOARD = Reply(302, "", "https://apps.example/api/kernels/"), Reply(200, "<html>")
CLAIMS = base64.urlsafe_b64encode(json.dumps({"sub": "system:serviceaccount:a:b"}).encode()).decode().rstrip("=")
SERVICE_ACCOUNT = f"header.{CLAIMS}.signature"


def named(name, labels=None, **fields):
    return {"metadata": {"name": name, "labels": labels or {}}, **fields}


def install(api, version, product="OpenShift AI Self-Managed", repository="registry.example/pytorch"):
    """OpenShift AI, with a webhook that adds the login proxy."""
    operator = "v2" if version.startswith("3") else "v1"
    api.groups += [f"{group}.opendatahub.io/{operator}" for group in ("datasciencecluster", "dscinitialization")]
    api.groups += ["kubeflow.org/v1", "image.openshift.io/v1", "oauth.openshift.io/v1", "gateway.networking.k8s.io/v1"]
    api.put("datascienceclusters", named("default-dsc", status={"release": {"name": product, "version": version}}))
    tags = [{"tag": "2025.1", "items": [{"dockerImageReference": "registry.example/pytorch@sha256:0"}]}]
    api.put("imagestreams", named("pytorch", status={"dockerImageRepository": repository, "tags": tags}))


def connect(api, *overrides):
    site = load_site(api.site_file, ["limits.requests_per_second=0", *overrides])
    return Client(site), site


def platform_of(api, *overrides):
    return find_platform(*connect(api, *overrides))


def oauth_client(notebook, owner=None):
    return named(f"{notebook}-gpuproof-oauth-client", {"notebook-owner": owner or notebook})


def forbid_deleting(api):
    usual = api.answer
    api.answer = lambda method, path, *more: (
        (201, {"status": {"allowed": False}}) if path.endswith("accessreviews") else usual(method, path, *more)
    )


def remove(api):
    client, site = connect(api)
    cleanup, journal = Cleanup(client, RUN, ["gpuproof"]), Journal(clock=FakeClock())
    return cleanup.remove(2, journal), cleanup.warning(site), journal.clock.now


@pytest.mark.parametrize("may_read_the_release", [True, False])
def test_a_leak_of_200_oauth_clients_is_one_warning_and_no_wait(may_read_the_release, api, tmp_path):
    install(api, "2.22.3")
    api.forbidden |= set() if may_read_the_release else {("list", "datascienceclusters")}
    ours = [oauth_client(f"gp-{RUN}-abcd-{number}") for number in range(200)]
    api.put("oauthclients", *ours, oauth_client("thesis"), oauth_client("gp-z9z9z9z9-abcd-1"))
    forbid_deleting(api)
    remaining, warning, waited = remove(api)

    assert (remaining, waited, len(api.all("oauthclients"))) == ([], 0, 202)
    assert "left 200 OAuthClients" in warning
    assert len(warning) < 600
    listed = [f"oauthclient.oauth.openshift.io/{each['metadata']['name']}" for each in api.all("oauthclients")]
    (tmp_path / "listed").write_text("\n".join(listed))
    (tmp_path / "kubectl").write_text(f'#!/bin/sh\ncase $3 in get) cat {tmp_path}/listed;; delete) echo "$@";; esac\n')
    (tmp_path / "kubectl").chmod(0o755)
    command, path = warning.partition("with: ")[2], {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert subprocess.check_output(command, shell=True, env=path, text=True).split()[3:] == listed[:200]


def test_with_the_permission_only_the_oauth_clients_of_our_deleted_notebooks_go(api):
    install(api, "2.22.3")
    gone, living, mislabelled = (f"gp-{RUN}-abcd-{number}" for number in (1, 2, 3))
    kept = [oauth_client(living), oauth_client(mislabelled, owner="thesis"), oauth_client("gp-z9z9z9z9-abcd-1")]
    api.put("oauthclients", oauth_client(gone), *kept)
    api.put("notebooks", named(living, {"gpuproof.io/run": RUN}))
    api.forbidden.add(("delete", "notebooks"))
    remaining, _, _ = remove(api)

    assert [found.kind.name for found in remaining] == ["Notebook"]
    assert api.all("oauthclients") == kept


def test_a_users_notebook_with_a_name_like_ours_keeps_its_oauth_client(api):
    install(api, "2.22.3")
    api.put("oauthclients", oauth_client(f"gp-{RUN}-week-1"))
    api.put("notebooks", named(f"gp-{RUN}-week-1"))
    remove(api)

    assert (len(api.all("oauthclients")), known_runs(*connect(api))) == (1, {})


def test_from_2_25_an_oauth_client_that_stays_is_a_leftover(api):
    install(api, "2.25.1")
    api.put("oauthclients", oauth_client(f"gp-{RUN}-abcd-1"))
    remaining, warning, _ = remove(api)

    assert ([found.kind.name for found in remaining], warning) == (["OAuthClient"], None)


def test_the_clean_up_does_not_depend_on_the_operator(api):
    install(api, "2.22.3")
    api.put("notebooks", named(f"gp-{RUN}-abcd-1", {"gpuproof.io/run": RUN}))
    usual, down = api.answer, (500, {"reason": "InternalError", "message": "conversion webhook failed"})
    api.answer = lambda method, path, *more: down if "datascienceclusters" in path else usual(method, path, *more)
    client, _ = connect(api, "timeouts.api_outage=1ms")

    assert Cleanup(client, RUN, ["gpuproof"]).remove(2, Journal(clock=FakeClock())) == []
    assert api.all("notebooks") == []


def test_cleanup_finds_a_run_of_which_only_oauth_clients_are_left(api):
    install(api, "2.22.3")
    elsewhere = named("gp-z9z9z9z9-abcd-1-other-oauth-client", {"notebook-owner": "gp-z9z9z9z9-abcd-1"})
    api.put("oauthclients", oauth_client(f"gp-{RUN}-abcd-1"), oauth_client("thesis"), elsewhere)

    assert {name: run.namespaces for name, run in known_runs(*connect(api)).items()} == {RUN: {"gpuproof"}}


def gateway(api, **listener):
    listeners = [{"protocol": "HTTPS", "port": 443, **listener}]
    api.put("gateways", named("data-science-gateway", spec={"listeners": listeners}))


def test_the_host_is_the_listeners_or_else_the_routes(api):
    install(api, "3.3.1")
    gateway(api)
    with pytest.raises(NotVerified, match=r"names a host; set notebooks\.url"):
        platform_of(api).shared_address()

    api.put("routes", named("data-science-gateway", spec={"host": "route.example"}))
    assert platform_of(api).shared_address() == "https://route.example"

    gateway(api, hostname="listener.example")
    assert platform_of(api).shared_address() == "https://listener.example"


def tried(key, token, *replies, platform="openshift-ai-3"):
    web = Mock(**{"get.side_effect": replies})
    finding = try_url(web, "https://a", token and Token(f"notebooks.{key}", token), all_platforms()[platform])
    return finding and finding.cause


@pytest.mark.parametrize(
    ("token", "replies", "cause"),
    [
        ("sha256~a", [LOGIN, KERNELS], None),
        ("sha256~a", [LOGIN, NGINX], None),
        (None, [NGINX], "auth-open"),
        ("sha256~a", [LOGIN, LOGIN], "student-refused"),
        ("sha256~a", [DASHBOARD, DASHBOARD], "student-refused"),
        ("sha256~a", [LOGIN, DASHBOARD], "route-broken"),
        (SERVICE_ACCOUNT, [LOGIN, Reply(403, "")], "student-refused"),
    ],
)
def test_what_a_url_answers_to_a_stranger_and_then_to_a_student(token, replies, cause):
    assert tried("student_token_file", token, *replies) == cause


@pytest.mark.parametrize(
    ("key", "token", "platform", "says"),
    [
        ("student_token_file", SERVICE_ACCOUNT, "openshift-ai-3", "takes none up to 3.3"),
        ("cluster_token", "sha256~a", "openshift-ai-3", "cluster_token got HTTP 302"),
        ("student_token_file", "sha256~a", "openshift-ai-2", "remove notebooks.student_token_file"),
    ],
)
def test_a_refusal_that_no_student_would_meet_is_not_verified(key, token, platform, says):
    with pytest.raises(TokenNotTaken, match=says):
        tried(key, token, LOGIN, LOGIN, platform=platform)


def test_the_clusters_token_must_exist_and_goes_only_to_https(api):
    with pytest.raises(InputError, match="only to an https"):
        connect(api, "notebooks={cluster_token: true, url: 'http://a.example'}")

    install(api, "3.3.1")
    api.write_kubeconfig({})
    platform = platform_of(api, "notebooks.cluster_token=true")
    with pytest.raises(NotVerified, match="the kubeconfig has no token"):
        find_token(platform.client, platform)


def test_the_clusters_token_is_not_sent_to_a_notebooks_own_route(api):
    install(api, "2.25.1")
    platform = platform_of(api, "notebooks.cluster_token=true")

    with pytest.raises(NotVerified, match=r"remove notebooks\.cluster_token"):
        find_token(platform.client, platform)


@pytest.mark.parametrize(
    ("token", "replies", "says"),
    [("true", [LOGIN, LOGIN], "got HTTP 302"), ("false", [LOGIN], "only a token proves the URLs")],
)
def test_doctor_asks_the_gateway_whether_it_takes_the_token(token, replies, says, api, monkeypatch):
    install(api, "3.3.1")
    monkeypatch.setattr(preflight.Web, "get", Mock(side_effect=replies))
    client, site = connect(api, f"notebooks={{cluster_token: {token}, url: 'https://a.example'}}")

    with pytest.raises(NotVerified, match=says):
        list(preflight.examine_urls(client, find_platform(client, site)))


@pytest.mark.parametrize(
    ("version", "token", "drafted", "is_sent"),
    [
        ("3.3.1", "sha256~a", {}, True),
        ("3.3.1", SERVICE_ACCOUNT, {}, False),
        ("3.4.0", SERVICE_ACCOUNT, {}, True),
        ("3.4.0", "sha256~a", {"url": "https://from-a-config-map.example"}, False),
    ],
)
def test_init_offers_our_own_token_where_the_gateway_takes_it(version, token, drafted, is_sent, api):
    install(api, version)
    api.write_kubeconfig({"token": token})
    notebooks = {"platform": "openshift-ai-3", **drafted}
    warnings = list(preflight.draft_platform(*connect(api), notebooks))

    assert (notebooks.get("cluster_token", False), bool(warnings)) == (is_sent, not is_sent)


def test_init_takes_one_way_into_the_cluster(tmp_path):
    done = gpuproof("init", "--in-cluster", "--context", "c", cwd=tmp_path)

    assert (done.returncode, "--in-cluster cannot go with" in done.stderr) == (4, True)


def test_the_applications_namespace_is_the_operators_unless_the_site_names_one(api):
    install(api, "2.30.0", "Open Data Hub")
    api.put("dscinitializations", named("default-dsci", spec={"applicationsNamespace": "opendatahub"}))
    notebooks = {"platform": "openshift-ai-2"}

    assert list(preflight.draft_platform(*connect(api), notebooks)) == []
    assert notebooks["applications_namespace"] == "opendatahub"
    assert platform_of(api).site.notebooks.applications_namespace == "opendatahub"
    problem = only_problem(platform_of, api, "notebooks={applications_namespace: own, images: [absent]}")
    assert problem.summary.startswith("own has no ImageStream")
    assert "notebooks.applications_namespace" in problem.advice


def test_without_the_registry_doctor_counts_six_seconds_for_each_notebook(api):
    install(api, "2.25.1", repository="")

    assert "the last of 200 would wait 20m" in only_problem(list, platform_of(api).foresee()).summary
    assert "the last of 50 would wait 5m" in list(platform_of(api, "scale.notebooks=50").foresee())[-1]
    assert "would wait 6s" in list(platform_of(api, "scale.arrivals_per_second=0.1").foresee())[-1]


@pytest.mark.parametrize(
    ("secrets", "marks", "is_blamed"),
    [([], {"unlocked": 6}, True), ([{"name": "a-dockercfg"}], {"unlocked": 6}, False), ([], {}, False)],
)
def test_slow_unlocking_is_put_down_to_the_registry_only_on_evidence(secrets, marks, is_blamed, api):
    install(api, "2.25.1")
    api.put("serviceaccounts", named("a", imagePullSecrets=secrets), named("default"))
    member = Member("a", "gpuproof", "a", "image", None, 1, marks=marks)

    assert ("imageregistry" in platform_of(api).explain(Problem("slow-controller", ""), [member]).advice) == is_blamed


@pytest.fixture
def with_profile(api, cluster_with):
    """OpenShift AI 3 with a hardware profile, whose webhook adds its placement and a GPU."""

    def admit(plural, notebook):
        if plural == "notebooks":
            spec = notebook["spec"]["template"]["spec"]
            spec["tolerations"] = [TOLERATION | {"operator": "Equal"}]
            spec["containers"][0]["resources"]["requests"].setdefault(GPU, "1")
            spec["containers"].append({"name": "kube-rbac-proxy"})

    def open_cluster(*overrides, annotations=None, **scheduling):
        install(api, "3.3.1")
        identifiers = [
            {"identifier": "cpu", "defaultCount": 2},
            {"identifier": "memory", "defaultCount": "8Gi"},
            {"identifier": GPU, "defaultCount": 2, "maxCount": 3},
        ]
        spec = {"identifiers": identifiers, "scheduling": scheduling or {"node": {"tolerations": [TOLERATION]}}}
        api.put("hardwareprofiles", {"metadata": {"name": "h100", "annotations": annotations}, "spec": spec})
        cluster = cluster_with("notebooks.profile=h100", "timeouts.ready=1ms", *overrides)
        api.admit = admit
        return cluster

    return open_cluster


@pytest.mark.parametrize(
    ("overrides", "amounts"),
    [
        ([], {"cpu": "2", "memory": "8Gi", GPU: "2"}),
        (["notebooks.cpu=1", "scale.claim.count=1"], {"cpu": "1", "memory": "8Gi", GPU: "1"}),
    ],
)
def test_a_hardware_profile_gives_what_the_site_file_leaves_unset(overrides, amounts, with_profile, api):
    with_profile(*overrides).notebooks.launch(1)
    (notebook,) = api.all("notebooks")

    assert notebook["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == amounts


@pytest.mark.parametrize(
    ("overrides", "scheduling", "claim", "says"),
    [
        (["scale.claim=mig.nvidia.com"], {}, None, r"gives up to 3 nvidia.com/gpu, and scale.claim asks for 1 mig"),
        (["scale.claim.count=4"], {}, None, r"asks for 4 nvidia.com/gpu; change scale.claim"),
        ([], {"kueue": {"localQueueName": "course"}}, None, "set queue: course"),
        ([], {}, "none", "turns a claim of no GPU into 1 nvidia.com/gpu"),
    ],
)
def test_what_contradicts_a_hardware_profile_is_refused(overrides, scheduling, claim, says, with_profile, api):
    with pytest.raises(NotVerified, match=says):
        with_profile(*overrides, **scheduling).notebooks.launch(1, claim)

    assert api.all("notebooks") == []


def test_a_hardware_profile_with_a_size_that_is_no_quantity(with_profile, api):
    cluster = with_profile()
    api.put("hardwareprofiles", named("h100", spec={"identifiers": [{"identifier": "memory", "defaultCount": "8 GB"}]}))

    with pytest.raises(NotVerified, match="correct memory in the hardware profile h100"):
        cluster.notebooks.launch(1)


def test_a_disabled_hardware_profile(with_profile):
    cluster = with_profile(annotations={"opendatahub.io/disabled": "true"})

    assert only_problem(cluster.notebooks.launch).cause == "unknown-profile"


def test_a_node_selector_that_the_webhook_does_not_add(with_profile):
    cluster = with_profile(node={"nodeSelector": {"nvidia.com/gpu.product": "H100"}})
    problem = only_problem(cluster.notebooks.launch)

    assert (problem.cause, "the node selector nvidia.com/gpu.product" in problem.words) == ("profile-not-applied", True)


def test_an_accelerator_profile_is_copied_into_the_notebook(api, cluster_with):
    install(api, "2.25.1")
    api.put("acceleratorprofiles", named("h100", spec={"identifier": GPU, "tolerations": [TOLERATION]}))
    cluster = cluster_with("notebooks.profile=h100", "timeouts.ready=1ms")
    api.admit = lambda plural, item: (
        plural == "notebooks" and item["spec"]["template"]["spec"]["containers"].append({"name": "oauth-proxy"})
    )
    cluster.notebooks.launch(1)

    assert api.all("notebooks")[0]["spec"]["template"]["spec"]["tolerations"] == [TOLERATION]


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("url: 'https://a.example'", "notebooks in gpuproof, which has no AuthorizationPolicy"),
        ("url: 'https://a.example', namespace_per_student: true", "any user could open the notebooks"),
        ("images: ['ghcr.io/kubeflow/kubeflow/notebook-servers/codeserver-python:v1.10.0']", "only Jupyter images"),
        ("images: [kubeflownotebookswg/rstudio]", "only Jupyter images"),
    ],
)
def test_what_is_refused_on_kubeflow_under_istio(keys, says, api):
    api.groups += ["kubeflow.org/v1", *ISTIO]
    api.put("authorizationpolicies", named("another"))

    with pytest.raises(NotVerified, match=says):
        platform_of(api, f"notebooks={{{keys}}}")


def test_a_url_that_istio_publishes_must_be_named(api):
    api.groups += ["kubeflow.org/v1", *ISTIO]
    platform, members = platform_of(api), [Member("a", "gpuproof", "a", "image", None, 1)]
    assert platform.urls(members) is None
    assert "set notebooks.url" in next(preflight.draft_platform(*connect(api), {"platform": "kubeflow"}))

    api.put("virtualservices", named("notebook-gpuproof-a"))
    for look in (platform.shared_address, lambda: platform.urls(members)):
        with pytest.raises(NotVerified, match=r"Istio publishes .* set notebooks\.url"):
            look()
