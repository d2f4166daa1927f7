"""Quotas of every kind, and the namespaces of `namespace_per_student`, on the API server in memory."""

from collections import Counter

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import DeviceKind, Placement
from gpuproof.kube import projects
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.quotas import object_counts
from gpuproof.pods.members import Member
from gpuproof.pods.quota_watch import QuotaWatch
from gpuproof.preflight.demands import demand_of_notebooks, demand_of_pods, demands_of_workloads
from gpuproof.preflight.projects import examine_projects
from gpuproof.preflight.quota import examine_quotas
from selftests.harness import eventually
from selftests.unit.fake_api import GPU, FakeClock
from selftests.unit.fake_cluster import only_problem
from selftests.unit.test_platforms import connect, install, named, platform_of

ONE_GPU = Placement((DeviceKind(GPU, "H100"),))
OPENSHIFT = [f"{group}.openshift.io/v1" for group in ("project", "quota", "template", "config")]


def quota(hard, used=None, name="objects", **spec):
    return named(name, spec={"hard": hard, **spec}, status={"used": used or {}})


def cluster_quota(hard, used=None, **selector):
    return named("shared", spec={"quota": {"hard": hard}, "selector": selector}, status={"total": {"used": used or {}}})


def refuse(api, method, plural, status, message):
    usual = api.answer
    api.answer = lambda *asked: (
        (status, {"message": message}) if asked[0] == method and f"/{plural}" in asked[1] else usual(*asked)
    )


def class_of_ten(api, *overrides, version="3.3.1", **more):
    install(api, version, **more)
    api.put("namespaces", *map(named, ("gpuproof", "a", "b")))
    return demand_of_notebooks(platform_of(api, "scale.notebooks=10", *overrides), ONE_GPU, "block")


def doctor(api, demand):
    return [f"{state}: {text}" for state, text in examine_quotas(connect(api)[0], demand)]


@pytest.mark.parametrize(
    ("installed", "resource", "needed"),
    [
        ({"version": "2.19.0"}, "secrets", 30),
        ({"version": "2.22.3"}, "secrets", 40),
        ({"version": "2.22.3", "repository": ""}, "count/secrets", 30),
        ({"version": "2.25.1"}, "count/routes.route.openshift.io", 10),
        ({}, "secrets", 20),
        ({}, "configmaps", 10),
        ({}, "count/serviceaccounts", 10),
        ({}, "count/networkpolicies.networking.k8s.io", 20),
        ({}, "services", 20),
    ],
)
def test_doctor_counts_what_each_release_makes_for_a_notebook(installed, resource, needed, api):
    demand = class_of_ten(api, **installed)
    api.put("resourcequotas", quota({resource: str(needed)}))
    assert doctor(api, demand) == ["ok: gpuproof allows 10 notebooks"]

    api.put("resourcequotas", quota({resource: str(needed - 1)}))
    (line,) = doctor(api, demand)
    assert line.startswith("would fail")
    assert line.endswith(f"room for 9 of 10 notebooks; raise it to {needed}")


def test_a_quota_that_others_use_would_leave_the_run_incomplete(api):
    api.put("resourcequotas", quota({"secrets": "20"}, {"secrets": "3"}))
    (line,) = doctor(api, class_of_ten(api))

    assert line.startswith("missing")
    assert line.endswith("raise it to 23")


@pytest.mark.parametrize(
    ("scope", "limits_notebooks", "limits_pods"),
    [
        ({"scopes": ["Terminating"]}, False, True),
        ({"scopes": ["NotTerminating"]}, True, False),
        ({"scopes": ["BestEffort"]}, False, False),
        (
            {"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]}},
            False,
            False,
        ),
    ],
)
def test_a_quota_counts_only_the_pods_in_its_scope(scope, limits_notebooks, limits_pods, api):
    api.put("resourcequotas", quota({"pods": "1"}, **scope))
    demands = class_of_ten(api), demand_of_pods(connect(api)[1], ONE_GPU)

    assert [doctor(api, each)[0].startswith("would fail") for each in demands] == [limits_notebooks, limits_pods]


@pytest.mark.parametrize(
    ("plural", "state"), [("resourcequotas", "ok"), ("appliedclusterresourcequotas", "would fail")]
)
def test_only_a_cluster_quota_is_shared_between_namespaces(plural, state, api):
    api.groups += OPENSHIFT
    api.put(plural, (quota if plural == "resourcequotas" else cluster_quota)({"pods": "8"}))

    assert doctor(api, class_of_ten(api, "notebooks.namespaces=[a, b]"))[0].startswith(state)


def test_doctor_says_when_it_may_not_read_cluster_quotas(api):
    api.groups += OPENSHIFT
    api.forbidden.add(("list", "appliedclusterresourcequotas"))

    assert "no permission to list appliedclusterresourcequotas" in doctor(api, class_of_ten(api))[0]


def test_doctor_holds_a_quota_to_the_devices_that_the_workloads_take(cluster_with, api):
    cluster = cluster_with()
    api.put("namespaces", named("gpuproof"))
    api.put("resourcequotas", quota({f"requests.{GPU}": "6"}))
    (demand,) = demands_of_workloads(cluster.site, cluster.read_fleet())

    assert "room for 6 of 8 devices that tests/perf holds at once" in doctor(api, demand)[0]


def test_a_quota_without_room_for_the_runs_job_is_no_fault_of_the_cluster(cluster_with, api):
    cluster = cluster_with()
    api.put("namespaces", named("gpuproof"))
    api.put("resourcequotas", quota({"count/jobs.batch": "0"}))
    refuse(api, "POST", "jobs", 403, "exceeded quota: objects, requested: count/jobs.batch=1")

    (line,) = doctor(api, demand_of_pods(cluster.site, ONE_GPU))
    assert line.startswith("missing")
    assert "the run needs 1 for itself" in line
    with pytest.raises(NotVerified, match="has no room for the run's own Job"):
        cluster.pods.launch(1)


def test_a_launch_that_stalls_names_every_quota_at_its_limit(cluster_with, api):
    api.groups += OPENSHIFT
    api.put(
        "resourcequotas", quota({"count/widgets.example.edu": "2", "pods": "9"}, {"count/widgets.example.edu": "2"})
    )
    api.put("resourcequotas", quota({"secrets": "9"}, {"secrets": "8"}, name="roomy"))
    api.put("appliedclusterresourcequotas", cluster_quota({"requests.storage": "1Gi"}, {"requests.storage": "1024Mi"}))
    cluster = cluster_with("timeouts.ready=1s")
    api.admit = lambda plural, item: item.update(status={"phase": "Pending"})
    cohort = cluster.pods.launch(1)
    eventually(lambda: cohort.members[0].pod, 10)

    assert only_problem(cohort.assert_all_ready).words.endswith(
        "at its limit in gpuproof: the quota objects (2 of 2 count/widgets.example.edu); "
        "the ClusterResourceQuota shared (1024Mi of 1Gi requests.storage)"
    )


@pytest.mark.parametrize(
    ("hard", "before", "after", "warnings", "cause"),
    [
        ("3", "0", "3", {}, "quota"),
        ("3", "0", "3", {"Pod/FailedMount": 'secret "a-tls" not found'}, "quota"),
        ("4", "1", "4", {}, "quota-in-use"),
        ("4", "0", "4", {}, None),  # it is full, but only because every notebook has its Secrets
        ("3", "0", "2", {}, None),
        ("3", "0", "3", {"Pod/Failed": "ErrImagePull"}, None),
    ],
)
def test_a_quota_is_blamed_only_if_it_keeps_an_object_from_a_notebook(hard, before, after, warnings, cause, api):
    members = [Member(name, "gpuproof", name, "image", ONE_GPU, 1, is_notebook=True) for name in "ab"]
    watch = QuotaWatch(connect(api)[0], members, Journal(clock=FakeClock()))
    watch.made_for_each = object_counts({"secrets": 2})
    api.put("resourcequotas", quota({"secrets": hard}, {"secrets": before}))
    watch.prepare()
    api.put("resourcequotas", quota({"secrets": hard}, {"secrets": after}))
    members[0].warnings, members[0].pod = warnings, named("a-0") if warnings else None
    finding = watch.explain(members[0])

    assert (finding and finding.cause) == cause


def test_a_project_that_cannot_be_labelled_is_removed_again(api):
    api.groups += OPENSHIFT
    api.admit = lambda plural, item: api.put("namespaces", named(item["metadata"]["name"]))
    api.forbidden.add(("patch", "namespaces"))

    with pytest.raises(Forbidden):
        projects.create_namespace(connect(api)[0], "gp-1", {"gpuproof.io/run": "ours"})
    assert Counter(plural for plural, _ in api.objects) == {"projectrequests": 1}


def test_a_cluster_that_gives_out_no_projects_is_not_failed(api):
    api.groups += OPENSHIFT
    refuse(api, "POST", "projectrequests", 403, "You may not request a new project via this API.")

    with pytest.raises(NotVerified, match=r"may not request a new project.*use notebooks\.namespaces"):
        projects.create_namespace(connect(api)[0], "gp-1", {})


def test_without_projects_a_namespace_has_its_labels_from_the_start(api):
    projects.create_namespace(connect(api)[0], "gp-1", {"gpuproof.io/run": "ours"})

    assert [each["metadata"]["labels"] for each in api.all("namespaces")] == [{"gpuproof.io/run": "ours"}]


def limit_range(kind, **most):
    return named("sizes", kind="LimitRange", spec={"limits": [{"type": kind, "max": most}]})


@pytest.mark.parametrize(
    ("template", "shared", "state", "says"),
    [
        ([], None, "ok", "would have no quota"),
        ([quota({"pods": 1}) | {"kind": "ResourceQuota"}], None, "ok", "the class fits the quota objects"),
        ([quota({"secrets": 1}) | {"kind": "ResourceQuota"}], None, "would fail", "raise it to 2"),
        ([quota({"pods": "${PODS}"}) | {"kind": "ResourceQuota"}], None, "ok", "unknown until the run"),
        ([limit_range("Container", memory="2Gi")], None, "would fail", "raise it to 4Gi in the project template"),
        ([limit_range("Container", cpu=1)], None, "ok", "the class fits the LimitRange sizes"),
        ([limit_range("Pod", cpu=1)], None, "would fail", "raise it to 1.1"),
        ([], {"opendatahub.io/dashboard": "true"}, "would fail", "room for 8 of 10 notebooks"),
        ([], {"course": "vision"}, "ok", "would have no quota"),
    ],
)
def test_doctor_foresees_the_limits_of_new_projects(template, shared, state, says, api):
    api.groups += OPENSHIFT
    api.put("projects", named("cluster", spec={"projectRequestTemplate": {"name": "ours"}}))
    api.put("templates", named("ours", objects=template))
    api.put("clusterresourcequotas", *[cluster_quota({"pods": "8"}, labels={"matchLabels": shared})] * bool(shared))
    (line,) = examine_projects(*connect(api, "scale.notebooks=10"), class_of_ten(api))

    assert (line.state, says in line.text) == (state, True), line.text
