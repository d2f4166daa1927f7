"""What a run may ask of a JupyterHub, and what it may delete there."""

import _thread
import json
import signal
import threading
from contextlib import ExitStack, closing

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError, NotVerified
from gpuproof.core.redaction import redact
from gpuproof.fleet.discovery import discover
from gpuproof.kube.client import Client
from gpuproof.kube.jupyterhub import run_of_user, user_name
from gpuproof.kube.run import Run
from gpuproof.notebooks.hub import spawn
from gpuproof.notebooks.hub.budget import Budget, Exhausted
from gpuproof.notebooks.hub.cleanup import add_runs_in_the_hub, cleanup_of_a_run
from gpuproof.preflight.hub import draft_hub
from gpuproof.safety.gate import Gate
from gpuproof.safety.stop import StopSignal
from gpuproof.site import load_site
from selftests.unit.fake_api import GPU, gpu_node, gpu_pod
from selftests.unit.fake_cluster import only_problem
from selftests.unit.fake_hub import TOKEN, FakeHub, made_for

RUN = "abcd1234"
OURS = [user_name(f"gp-{RUN}-wxyz", number) for number in range(1, 5)]
DENIED = 'admission webhook "policy" denied the request: no such image'
REFUSAL = f"Spawn failed: (400)\nReason: Bad Request\nHTTP response body: {json.dumps({'message': DENIED})}\n"


def hub_pod(namespace):
    pod = gpu_pod(f"hub-of-{namespace}", 0, "gpu-1", labels={"app": "jupyterhub", "component": "hub"})
    pod["metadata"]["namespace"] = namespace
    return pod


@pytest.fixture
def hub(api):
    usual = api.answer
    api.put("nodes", gpu_node("gpu-1", 8), gpu_node("gpu-2", 8))

    def answer(method, path, query, body):  # the API server in memory knows no sets in a selector
        return usual(
            method, path, {} if " in (" in query.get("labelSelector", "") and "watch" not in query else query, body
        )

    api.answer = answer
    with FakeHub(api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site_with(hub, api, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    keys = {"url": f"http://127.0.0.1:{hub.server_port}", "token_file": str(tmp_path / "token"), "namespace": "jhub"}
    usual = [f"notebooks.hub={json.dumps(keys)}", "limits.requests_per_second=0"]
    return lambda *overrides: load_site(api.site_file, [*usual, *overrides])


@pytest.fixture
def check(site_with, tmp_path):
    """Ends the last check of one run, and begins another."""

    def begin(*overrides):
        opened.close()
        site = site_with(*overrides)
        run = Run(Client(site), site, RUN)
        gate = Gate(run, tmp_path, StopSignal(tmp_path), Journal(), lambda *_: None)
        return opened.enter_context(closing(Cluster(site, run.client, gate)))

    with ExitStack() as opened:
        yield begin


def causes(cohort):
    return [finding.cause for finding in cohort.unready().values()]


def test_workers_share_two_failures(tmp_path):
    one, other = Budget(tmp_path), Budget(tmp_path)
    assert [one.begin("a", 9), other.begin("b", 9), one.begin("c", 9)] == [True, True, False]
    other.is_safe("b")
    one.fail("a")
    assert [one.begin("c", 9), other.begin("d", 9), other.risk("b")] == [True, False, False]
    one.fail("c")
    assert not other.begin("d", 9)
    other.reset("b", pending_at=0)  # it may have succeeded before either failed
    with pytest.raises(Exhausted):
        other.begin("d", 9)


def test_only_a_later_success_undoes_a_failure(tmp_path):
    budget = Budget(tmp_path)
    budget.fail("over")
    budget.fail("lost", is_over=False)
    budget.reset("later", pending_at=1e18)

    assert [budget.begin("a", 9), budget.begin("b", 9)] == [True, False]


def test_a_refusal_in_mid_launch_costs_two_failures_at_most(hub, check):
    hub.fate = lambda number: "starts" if number == 1 else REFUSAL
    cohort = check().notebooks.launch(6)

    assert hub.most_in_a_row in (1, 2)
    assert sorted(causes(cohort)) == ["policy-denied"] * (hub.spawns - 1) + ["spawn-withheld"] * (6 - hub.spawns)
    assert only_problem(cohort.assert_all_ready).words == DENIED


def test_a_run_stops_asking_after_two_typos(hub, check):
    hub.fate = lambda number: "Spawn failed: No such profile: x. Options include: gpu"
    found = [causes(check(f"notebooks.hub.profile={typo}").notebooks.launch(2)) for typo in "aabc"]

    assert found == [["spawn-refused"] * 2] * 3 + [["spawn-withheld"] * 2]
    assert hub.spawns == 2


@pytest.mark.parametrize("status", [403, 429])
def test_a_refusal_by_a_hook_counts_as_a_failure_whatever_its_status(status, hub, check):
    hub.spawn_status, hub.fate = status, lambda number: f"Spawn failed: HTTP {status}: you are in no course"
    found = [each for _ in range(3) for each in check().notebooks.launch(1).unready().values()]

    assert [(each.cause, each.words) for each in found] == [("spawn-refused", hub.fate(1))] * 3
    assert hub.spawns == 1


def test_a_hub_that_cannot_cancel_never_has_three_spawns_to_fail(hub, check):
    hub.version, hub.start_timeout = "4.1.6", 2
    hub.fate = lambda number: "starts" if number == 1 else "hangs"
    cohort = check().notebooks.launch(7)

    assert sorted(causes(cohort)) == ["spawn-failed"] * 2 + ["spawn-withheld"] * 4
    later = check().notebooks.launch(1)
    assert causes(later) == ["spawn-withheld"]
    _, (gap,) = later.problems_and_gaps(later.unready())
    assert "two of this run's spawns in a row had failed; " in gap
    assert (hub.most_pending, hub.most_in_a_row, hub.spawns) == (2, 2, 3)


def test_slow_spawns_are_cancelled_before_the_hub_fails_them(hub, check):
    hub.start_timeout, hub.fate = 5, lambda number: "starts" if number == 1 else "hangs"
    problem = only_problem(check("notebooks.hub.start_timeout=3s").notebooks.launch(4).assert_all_ready)

    assert (problem.cause, len(problem.subjects)) == ("slow-start", 3)
    assert problem.words == "cancelled after 2.4s, which is 80% of notebooks.hub.start_timeout"
    assert (hub.most_pending, hub.most_in_a_row) == (3, 0)


def retries_its_pull(pod):
    state = {"waiting": {"reason": "ErrImagePull", "message": "connection reset by peer"}}
    pod["status"]["containerStatuses"] = [{"name": "notebook", "image": "jupyter", "restartCount": 0, "state": state}]


@pytest.mark.parametrize(("is_watch_late", "is_pulling"), [(False, False), (True, False), (True, True)])
def test_an_overstated_timeout_is_met_by_one_spawn_alone(is_watch_late, is_pulling, hub, check, monkeypatch):
    """The hub times out each spawn that waits on, once three have started over. No clock decides the order.

    The others are cancelled for its sake, so a state that they were passing through is not held against them.
    """

    def become_the_scout(self):
        if is_scout := usual(self):
            hub.overdue.add(self._user)
        return is_scout

    def fate(number):
        hub.ends_the_overdue = number > 7
        return "starts" if number == 1 else "hangs"

    usual, hub.fate, hub.leaves_failed_pods = spawn.Spawn._become_the_scout, fate, is_watch_late
    hub.adjust = lambda pod: is_pulling and hub.overdue and retries_its_pull(pod)  # never that of the one that waits on
    monkeypatch.setattr(spawn.Spawn, "_become_the_scout", become_the_scout)
    monkeypatch.setitem(spawn.CHART_TIMEOUTS, "start_timeout", 0.5)
    monkeypatch.setattr(spawn, "NOW_AND_THEN", 0.3)
    cluster = check("notebooks.hub.start_timeout=5h", "timeouts.settle=1m")

    assert sorted(causes(cluster.notebooks.launch(5))) == ["spawn-failed"] + ["spawn-withheld"] * 3
    assert "cancelled and requested again" in " ".join(cluster.journal.notes)
    assert hub.most_in_a_row == 1


@pytest.mark.parametrize("ending", [KeyboardInterrupt, NotVerified])
def test_a_launch_that_is_interrupted_cancels_its_spawns(ending, hub, check, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def fate(number):
        if number == 5:
            _thread.interrupt_main() if ending is KeyboardInterrupt else cluster.journal.interrupt("a tenant waits")
        return "starts" if number == 1 else "hangs"

    hub.fate, cluster = fate, check("notebooks.hub.spawns_at_once=4")
    with pytest.raises(ending):
        cluster.notebooks.launch(9)

    assert (hub.spawns, [name for name, user in hub.users.items() if "deadline" in user]) == (5, [])
    cluster.notebooks.close()
    assert (hub.users, hub.most_in_a_row) == ({}, 0)


def outranking(pod):
    pod["spec"]["priorityClassName"] = "high"


@pytest.mark.parametrize(
    ("overrides", "adjust", "says"),
    [
        (["scale.claim.count=2"], None, f"gives a notebook 1 {GPU}, and the site file claims 2 {GPU}"),
        (["notebooks.images=[course]", "notebooks.cpu='2'"], None, "the image jupyter, not course; and 1 cpu, not 2"),
        (["notebooks.storage_class=fast"], None, "the storage class block, not fast"),
        (["scale.claim.product=H100"], None, "can also get T4"),
        (
            ["limits.exclude_nodes=[t4]", "notebooks.hub.node_selector={nvidia.com/gpu.product: H100}"],
            None,
            "run on t4",
        ),
        ([], outranking, "could preempt others on t4"),
    ],
)
def test_a_first_pod_that_is_not_as_planned_is_the_only_one(overrides, adjust, says, hub, api, check):
    api.put("nodes", gpu_node("t4", 2, {"nvidia.com/gpu.product": "T4"}))
    api.put("pods", gpu_pod("thesis", 0, "t4"))
    api.put("priorityclasses", {"metadata": {"name": "high"}, "value": 10})
    hub.adjust, cluster = adjust or hub.adjust, check(*overrides)
    with pytest.raises(NotVerified, match=says):
        cluster.notebooks.launch(3)
    cluster.notebooks.close()

    assert (hub.spawns, hub.users) == (1, {})


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("limits.exclude_nodes=[gpu-2]", "could run on gpu-2"),
        ("limits.max_gpus=2", "allows 2"),
        ("notebooks.namespaces=[vision]", "every pod in jhub, not in vision"),
        ("notebooks.profile=gpu", "use notebooks.hub.profile"),
        ("notebooks.hub.url=null", "set notebooks.hub.url"),
        ("notebooks.hub.token_file=absent", "(?s)there is no file .*absent.*loadRoles"),
    ],
)
def test_what_a_hub_cannot_honour_is_refused_before_any_spawn(override, says, hub, check):
    with pytest.raises(NotVerified, match=says):
        check(override).notebooks.launch(3)

    assert (hub.spawns, hub.users) == (0, {})


def test_a_class_that_the_quota_cannot_hold_is_not_begun(hub, api, check):
    hard = {"requests.storage": "25Gi"}
    api.put("resourcequotas", {"metadata": {"name": "disks"}, "spec": {"hard": hard}, "status": {"used": {}}})
    problem = only_problem(check().notebooks.launch, 3)

    assert (problem.cause, hub.spawns) == ("quota", 1)
    assert problem.summary.endswith("it allows 25Gi requests.storage, but the launch needs 30Gi")


def test_the_token_goes_only_to_a_hub_and_is_never_shown(hub, check):
    with pytest.raises(NotVerified, match="is no JupyterHub"):
        check(f"notebooks.hub.url=http://127.0.0.1:{hub.server_port}/other").notebooks.launch(1)
    assert hub.authorizations == {None}

    hub.scopes = ["admin:users", "servers!group=class", "access:servers"]
    with pytest.raises(NotVerified, match=r"(?s)lacks the scopes servers, .*loadRoles"):
        check().notebooks.launch(1)
    assert redact(f"said {TOKEN}") == "said [redacted]"


def test_a_hub_that_is_down_behind_its_proxy_fails(hub, check, monkeypatch):
    monkeypatch.setattr("gpuproof.notebooks.hub.api.FIRST_CONTACT_SECONDS", 0)
    hub.is_down = True

    assert only_problem(check().notebooks.launch, 1).cause == "hub-down"


@pytest.mark.parametrize(
    ("claims", "override", "are_deleted"),
    [
        ({f"claim-{OURS[0]}": OURS[0], "datasets": ""}, "false", True),
        ({f"claim-{OURS[0].replace('-', '-2d')}": OURS[0], "datasets": ""}, "false", True),
        ({"claim-ann": "ann", "hub-db-dir": ""}, "false", True),
        ({"claim-ann": "ann", "homes": ""}, "false", False),
        ({"homes": OURS[0]}, "false", False),
        ({"homes": ""}, "true", True),
    ],
)
def test_users_are_deleted_only_if_no_shared_claim_could_go_with_them(
    claims, override, are_deleted, hub, api, site_with
):
    others = ["ann", f"gp-{RUN}-wxyz-5-000000", user_name("gp-zzzz9999-wxyz", 1)]
    hub.users = {name: {"ready": True} for name in (*others, *OURS)}
    api.put("pods", hub_pod("jhub"))
    api.put("persistentvolumeclaims", *({"metadata": made_for(user, name, "")} for name, user in claims.items()))
    site, runs = site_with(f"notebooks.hub.always_delete_users={override}"), {}
    add_runs_in_the_hub(site, runs)
    cleanup = cleanup_of_a_run(Client(site), site, RUN, runs[RUN].namespaces)

    assert (runs.keys(), cleanup.remove(10, Journal())) == ({RUN, "zzzz9999"}, [])
    assert [name for name, user in hub.users.items() if "ready" in user] == others
    assert list(hub.users) == others + OURS * (not are_deleted)
    assert bool(cleanup.warning(site)) != are_deleted
    assert [each["metadata"]["name"] for each in api.all("persistentvolumeclaims")] == [
        name for name in claims if not name.startswith("claim-gp")
    ]


@pytest.mark.parametrize(
    ("namespace", "other_hubs", "has_our_pod", "are_deleted"),
    [
        ("jhub", [], False, True),
        ("jhbu", [], False, False),
        ("staging", ["staging"], False, False),
        ("jhub", ["staging"], True, True),
    ],
)
def test_a_lack_of_shared_claims_counts_only_in_the_hubs_own_namespace(
    namespace, other_hubs, has_our_pod, are_deleted, hub, api, site_with
):
    hub.users = {OURS[0]: {"ready": True}}
    api.put(
        "pods",
        *map(hub_pod, ["jhub", *other_hubs]),
        *[{"metadata": made_for(OURS[0], f"jupyter-{OURS[0]}", "")}] * has_our_pod,
    )
    site = site_with(f"notebooks.hub.namespace={namespace}")
    cleanup = cleanup_of_a_run(Client(site), site, RUN, [namespace])

    assert cleanup.remove(10, Journal()) == []
    assert (bool(hub.users), bool(cleanup.warning(site))) == (not are_deleted, not are_deleted)


def test_a_name_that_someone_else_chose_is_not_ours():
    assert [run_of_user(name) for name in (OURS[0], OURS[0][:-7], OURS[0].replace("-1-", "-2-"))] == [RUN, None, None]


@pytest.mark.parametrize(("priority", "free"), [(-10, 16), (0, 12)])
def test_placeholders_are_free_room_only_if_they_can_be_preempted(priority, free, api, site_with):
    labels = {"app": "jupyterhub", "component": "user-placeholder"}
    api.put("pods", gpu_pod("user-placeholder-0", 4, "gpu-1", labels=labels, priority=priority))

    assert sum(pool.free for pool in discover(Client(site_with()), site_with()).pools) == free


@pytest.mark.parametrize("typed", ["https://hub/jupyter/", "https://hub/jupyter/hub/", "https://hub/jupyter/hub/home"])
def test_an_address_copied_from_a_browser_is_understood(typed, site_with):
    assert site_with(f"notebooks.hub.url={typed}").notebooks.hub.url == "https://hub/jupyter"


def test_the_platform_and_the_hub_must_agree(api, site_with):
    with pytest.raises(InputError, match="hub cannot go with the platform kubeflow"):
        site_with("notebooks.platform=kubeflow")
    with pytest.raises(InputError, match="the platform jupyterhub needs hub"):
        load_site(api.site_file, ["notebooks.platform=jupyterhub"])


def test_init_takes_the_address_from_the_ingress(api, site_with):
    api.groups.append("networking.k8s.io/v1")
    api.put("pods", hub_pod("jhub"))
    rules = [{"host": "hub.example", "http": {"paths": [{"path": "/jupyter/"}]}}]
    api.put(
        "ingresses", {"metadata": {"name": "jupyterhub", "labels": {"app": "jupyterhub"}}, "spec": {"rules": rules}}
    )
    notebooks = {"platform": "none"}

    assert "sent to https://hub.example/jupyter, which" in " ".join(draft_hub(Client(site_with()), notebooks))
    assert (notebooks["platform"], notebooks["hub"]["namespace"]) == ("jupyterhub", "jhub")
