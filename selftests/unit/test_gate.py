"""The gate's rules, against an API server in memory."""

import time
from contextlib import ExitStack, closing

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified, RulesUnknown
from gpuproof.fleet.devices import Placement
from gpuproof.fleet.offers import offer_for
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import POD
from gpuproof.kube.run import RUN_LABEL, Run
from gpuproof.kube.watch import Watch
from gpuproof.pods.manifests import pod_spec
from gpuproof.pods.members import Member
from gpuproof.safety import gate as gate_module
from gpuproof.safety import waiting_tenants
from gpuproof.safety.expiry import Heartbeat
from gpuproof.safety.gate import Gate
from gpuproof.safety.stop import StopSignal
from gpuproof.site import Claim, load_site
from selftests.harness import eventually
from selftests.unit.fake_api import GPU, FakeClock, gpu_node, gpu_pod

OURS = {RUN_LABEL: "ours"}


class Holder:
    gave_back = False

    def holdings(self):
        return {("gpu-1", GPU)}

    def give_back(self):
        self.gave_back = True


@pytest.fixture
def gates(api, tmp_path, monkeypatch):
    """Opens the gates of one run, on two nodes of four GPUs."""
    monkeypatch.setattr(gate_module, "SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(waiting_tenants, "SECONDS_BETWEEN_COUNTS", 0.02)
    api.put("nodes", gpu_node("gpu-1", 4), gpu_node("gpu-2", 4))

    def open_gate(*overrides, consent=lambda *_: None, keep=False):
        site = load_site(api.site_file, ["limits.requests_per_second=0", *overrides])
        run, stop = Run(Client(site), site, "ours"), StopSignal(tmp_path)
        gate = Gate(run, tmp_path, stop, Journal(clock=FakeClock()), consent, keep=keep)
        gate.stop = stop
        return opened.enter_context(closing(gate))

    with ExitStack() as opened:
        yield open_gate


def seats_on(gate, node, count=1):
    return [Placement((next(pool.kind for pool in gate.read_fleet().pools if pool.node == node),), node=node)] * count


def admit(gate, placements, **changes):
    member = Member("a", "gpuproof", "main", "image", placements[0], 1)
    spec = pod_spec(gate.run.site, member, "launch", {}, is_openshift=False) | changes
    permit = gate.admit(placements, {placements[0]: spec}, {"tolerations": []})
    permit.holder = Holder()
    return permit


def test_no_pod_with_a_claim_is_made_around_the_gate(gates, api):
    client = gates().run.client
    for spec in (gpu_pod("a", 1)["spec"], {"resourceClaims": [{}]}, {"template": {"spec": gpu_pod("a", 1)["spec"]}}):
        with pytest.raises(RuntimeError, match="through the safety gate"):
            client.create(POD, POD.new({"name": "a"}, spec=spec))

    assert api.all("pods") == []


def test_seats_that_were_not_reserved_take_the_lease(gates, api):
    gate = gates()
    admit(gate, gate.reserve([(gate.read_fleet().pools, 1)]))
    assert api.all("leases") == []

    admit(gate, seats_on(gate, "gpu-2"))
    assert [lease["spec"] for lease in api.all("leases")] == [{"holderIdentity": "ours"}]


def test_the_cap_holds_for_the_sum_of_launches_until_one_is_removed(gates):
    gate = gates("limits.max_gpus=4")
    first = admit(gate, seats_on(gate, "gpu-1", 3))

    with pytest.raises(NotVerified, match="2 devices are needed beside the 3 that the run holds"):
        admit(gate, seats_on(gate, "gpu-2", 2))
    gate.release(first)
    admit(gate, seats_on(gate, "gpu-2", 4))


def test_devices_that_an_earlier_check_kept_count_against_the_cap(gates):
    first, second = (gates("limits.max_gpus=4", keep=True) for _ in range(2))
    admit(first, seats_on(first, "gpu-1", 3))
    first.close()

    with pytest.raises(NotVerified, match="beside the 3 that the run holds"):
        second.reserve([(second.read_fleet().pools, 2)])


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"containers": gpu_pod("a", 4)["spec"]["containers"]}, "changes which GPUs"),
        ({"resourceClaims": [{"name": "more"}]}, "changes which GPUs"),
        ({"nodeName": "gpu-2"}, "could run on gpu-2, which limits.exclude_nodes"),
        ({"affinity": {}}, "could run on gpu-2, which limits.exclude_nodes"),
        ({"priorityClassName": "urgent"}, "could preempt others on gpu-1"),
    ],
)
def test_a_workloads_own_pod_spec_is_held_to_the_same_rules(changes, says, gates, api):
    api.put("priorityclasses", {"metadata": {"name": "urgent"}, "value": 1000})
    api.put("pods", gpu_pod("thesis", 1, "gpu-1"))
    gate = gates("limits.exclude_nodes=[gpu-2]")

    with pytest.raises(NotVerified, match=says):
        admit(gate, seats_on(gate, "gpu-1"), **changes)


def test_a_gpu_that_was_freed_for_a_waiting_pod_is_not_taken(gates, api):
    api.put("pods", gpu_pod("thesis", 2, "gpu-1"), gpu_pod("other", 1, "gpu-2"), gpu_pod("deadline", 4))
    gate = gates()
    counted_earlier = seats_on(gate, "gpu-1")
    del api.objects["pods", "thesis"]

    with pytest.raises(NotVerified, match="research/deadline waits for devices"):
        admit(gate, counted_earlier)
    offer = offer_for(gate.read_fleet(), Claim())
    assert (offer.room(offer.usable, "free"), offer.placement.avoid) == (3, ("gpu-1",))


def test_a_count_that_went_stale_takes_nothing(gates, api):
    gate = gates()
    counted_earlier = seats_on(gate, "gpu-1", 4)
    api.put("pods", gpu_pod("thesis", 1, "gpu-1"))

    with pytest.raises(NotVerified, match="no longer free"):
        admit(gate, counted_earlier)


def test_a_nominated_node_is_left_alone(gates, api):
    pod = gpu_pod("urgent", 4)
    pod["status"]["nominatedNodeName"] = "gpu-1"
    api.put("pods", gpu_pod("victim", 2, "gpu-1"), gpu_pod("other", 1, "gpu-2"), pod)

    assert [pool.free for pool in gates().read_fleet().pools] == [0, 3]


@pytest.mark.parametrize(
    "pod", [gpu_pod("big", 8), gpu_pod("hungry", 1, cpu="17"), gpu_pod("picky", 1, nodeSelector={"a": "b"})]
)
def test_a_pod_that_would_not_fit_anyway_holds_nothing_up(pod, gates, api):
    api.put("pods", pod)

    assert [pool.free for pool in gates().read_fleet().pools] == [4, 4]


def test_a_pod_that_waited_before_us_gets_the_devices_once_it_would_fit(gates, api):
    api.put("pods", gpu_pod("thesis", 2, "gpu-1"), gpu_pod("other", 1, "gpu-2"), gpu_pod("deadline", 4))
    gate = gates()
    holder = admit(gate, seats_on(gate, "gpu-1")).holder
    api.put("pods", gpu_pod("gp-1", 1, "gpu-1", labels=OURS))
    time.sleep(0.3)
    assert not holder.gave_back

    del api.objects["pods", "thesis"]
    eventually(lambda: holder.gave_back, 10)
    assert "research/deadline waits for devices that we held" in gate.journal.interruption
    assert gate.stop.reason is None


def test_a_pod_that_was_queued_before_us_gets_the_devices_once_others_let_go(gates, api, monkeypatch):
    monkeypatch.setattr(waiting_tenants, "SECONDS_GATED", 0)
    queued = gpu_pod("deadline", 4, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]) | {"status": {}}
    api.put("pods", gpu_pod("thesis", 2, "gpu-2"), queued)
    gate = gates("queue=gpus")
    holder = admit(gate, seats_on(gate, "gpu-1")).holder
    time.sleep(0.3)
    assert not holder.gave_back

    del api.objects["pods", "thesis"]
    eventually(lambda: holder.gave_back, 10)


@pytest.mark.parametrize(
    ("failure", "says"),
    [
        (lambda api: api.objects.pop(("leases", "gpuproof-fleet")), "its Lease gpuproof-fleet was deleted"),
        (lambda api: api.objects.pop(("jobs", "gp-ours")), "its Job gp-ours expired or was deleted"),
        (lambda api: api.forbidden.add(("watch", "pods")), "could no longer watch.*cannot watch"),
        (lambda api: api.put("pods", gpu_pod("odd", "many")), "could no longer watch.*ValueError"),
        (lambda api: setattr(api, "is_down", True), "could no longer watch.*cannot reach"),
    ],
    ids=["lease", "owner", "watch refused", "watcher dies", "network"],
)
def test_when_it_cannot_tell_it_gives_back_and_takes_no_more(failure, says, gates, api):
    gate = gates()
    placements = seats_on(gate, "gpu-1")
    holder = admit(gate, placements).holder
    failure(api)

    eventually(lambda: holder.gave_back, 10)
    api.is_down = False
    with pytest.raises(NotVerified, match=says):
        admit(gates(), placements)


def test_a_watch_whose_listener_breaks_says_so(gates, api):
    watch = Watch(gates().run.client, POD, None, lambda pod, gone, at: int("not a number")).start()
    api.put("pods", gpu_pod("a", 1))

    assert isinstance(eventually(lambda: watch.error, 10), ValueError)


def test_a_heartbeat_that_breaks_stops_the_run(gates, monkeypatch):
    gate = gates()
    monkeypatch.setattr(Run, "heartbeat_seconds", 0.01)
    monkeypatch.setattr(Run, "extend", lambda *_: {}["status"])
    Heartbeat(gate.run, gate.stop).start()

    assert "its heartbeat broke: KeyError" in eventually(lambda: gate.stop.reason, 10)


@pytest.mark.parametrize(
    ("policy", "overrides", "count", "says"),
    [
        ("PreemptLowerPriority", [], 1, "cannot see whom our pod could preempt"),
        ("PreemptLowerPriority", ["limits.allow_preemption=true"], 1, None),
        ("Never", [], 1, None),
        ("Never", [], 2, "cannot list"),
    ],
)
def test_without_the_cluster_role_it_takes_one_device_and_cannot_preempt(policy, overrides, count, says, gates, api):
    gate = gates(*overrides)
    placements = seats_on(gate, "gpu-1", count)
    api.forbidden.add(("list", "nodes"))
    api.admit = lambda plural, item: plural == "pods" and item["spec"].update(preemptionPolicy=policy)

    if says:
        with pytest.raises(Exception, match=says):
            admit(gate, placements)
    else:
        assert admit(gate, placements).fleet is None


def test_a_suspended_owner_launches_nothing_without_consent(gates, api):
    api.admit = lambda plural, item: plural == "jobs" and item["spec"].update(suspend=True)
    consenting = gates("limits.allow_no_expiry=true")
    consenting.create_owners({"gpuproof"})

    assert "only gpuproof cleanup removes its pods" in consenting.journal.notes[0]
    with pytest.raises(NotVerified, match="stays suspended in gpuproof"):
        gates().take_fleet()
    assert api.all("leases") == []


def test_an_owner_that_is_suspended_later_stops_the_run(gates, api, monkeypatch):
    gate = gates("timeouts.settle=20ms")
    gate.run.owner("gpuproof")
    monkeypatch.setattr(Run, "heartbeat_seconds", 0.01)
    api.all("jobs")[0]["spec"]["suspend"] = True
    heartbeat = Heartbeat(gate.run, gate.stop).start()

    assert "stays suspended" in eventually(lambda: gate.stop.reason, 10)
    heartbeat.stop()


def test_the_owners_deadline_counts_from_when_its_queue_let_it_start(gates, api):
    run = gates().run
    run.owner("gpuproof")
    (owner,) = api.all("jobs")
    owner["status"] = {"startTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 100))}
    run.extend(900, {})

    assert 1000 <= owner["spec"]["activeDeadlineSeconds"] < 1030


def test_keeping_idle_pods_needs_consent_and_warns_where_the_rules_are_unknown(gates):
    def answering(error):
        def consent(seconds, rules):
            raise error(f"GPUIdle within {seconds:g}s")

        return consent

    refused, blind = (gates(keep=True, consent=answering(error)) for error in (NotVerified, RulesUnknown))
    with pytest.raises(NotVerified, match="--keep leaves GPUs idle for 4h: GPUIdle within 14400s"):
        admit(refused, seats_on(refused, "gpu-1"))
    admit(blind, seats_on(blind, "gpu-1"))
    assert "may fire your alerts" in blind.journal.notes[0]


@pytest.mark.parametrize(
    ("inventory", "change", "missing"),
    [
        ("[]", lambda api: api.objects.pop(("nodes", "gpu-2")), {"gpu-2": 4}),
        ("[]", lambda api: api.put("nodes", gpu_node("gpu-2", 3)), {"gpu-2": 1}),
        ("[]", lambda api: api.put("nodes", gpu_node("new", 0, {"nvidia.com/gpu.present": "true"})), {"new": 1}),
        (f"[{{product: H100, nodes: [gpu-1, gpu-9], resources: {{{GPU}: 5}}}}]", id, {"gpu-1": 1, "gpu-9": 5}),
    ],
    ids=["node gone", "device gone", "never offered", "inventory"],
)
def test_the_fleet_is_counted_against_what_should_exist(inventory, change, missing, gates, api):
    earlier, later = gates(), gates(f"inventory={inventory}")
    earlier.whole_fleet()
    change(api)

    assert (later.whole_fleet().missing, earlier.journal.gaps) == (missing, [])
    assert "devices that should exist are not offered" in later.journal.gaps[0]
