"""The all-reduce across nodes: which nodes take part, who is blamed, and what a site must have promised."""

import itertools
import random
from collections import defaultdict

import pytest

from gpuproof.core.outcome import CheckFailed, InputError, NotApplicable, NotVerified
from gpuproof.core.records.fabric import AllReduceTrial, NetworkRecord
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.fabric import ranks
from gpuproof.fabric.network import Network
from gpuproof.fabric.pairing import Pairing, rounds_of
from gpuproof.fabric.transport import transport_in
from gpuproof.kube.kinds import POD
from gpuproof.perf.baselines import record_baselines
from gpuproof.preflight.fabric import network_lines
from gpuproof.site import load_site
from selftests.unit.fake_api import gpu_node, gpu_pod
from selftests.unit.fake_cluster import only_problem, start

INFO = "pod:7:7 [0] NCCL INFO "
ROCE = f"{INFO}NET/IB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:10.0.0.2<0>\n{INFO}Using network IB\n"
INFINIBAND = f"{INFO}NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]\n{INFO}Using network IB\n"
SOCKETS = f"{INFO}NET/IB : No device found.\n{INFO}Using network Socket\n"
PLUGIN = f"{INFO}Using network AWS Libfabric\n"
RESET = "Connection reset by peer\nException raised from recvBytes"


def search(nodes, speed_of, least=0):
    """`speed_of` gets a pair, and how many pairs run at once."""

    def run(pairs):
        speeds = {pair: speed_of(pair, len(pairs)) for pair in pairs}
        return [AllReduceTrial(list(pair), 1, speed, "" if speed else "reset") for pair, speed in speeds.items()]

    pairing = Pairing(run, 0.5, lambda: least)
    pairing.search(nodes)
    return pairing


@pytest.mark.parametrize("count", range(2, 12))
def test_every_node_meets_several_partners_and_one_at_a_time(count):
    nodes = [f"n{number}" for number in range(count)]
    rounds = rounds_of(nodes)
    pairs = [pair for each in rounds for pair in each]

    assert all(len({node for pair in each for node in pair}) == 2 * len(each) for each in rounds)
    assert len(set(pairs)) == len(pairs)
    assert min(sum(node in pair for pair in pairs) for node in nodes) >= min(2, count - 1)
    assert count > 4 or set(pairs) == set(itertools.combinations(nodes, 2))


@pytest.mark.parametrize("bad_speed", [None, 2])
def test_exactly_the_bad_nodes_are_found_in_seeded_fleets(bad_speed):
    for seed in range(300):
        seeded = random.Random(seed)
        nodes = [f"n{number}" for number in range(seeded.randint(3, 40))]
        bad = set(seeded.sample(nodes, seeded.randint(0, max(len(nodes) // 3, 1))))

        def speed_of(pair, _, bad=bad, seeded=seeded):
            return bad_speed if bad & set(pair) else 10 * seeded.uniform(0.8, 1.2)

        found = search(nodes, speed_of)

        assert (set(found.bad_nodes), found.bad_links, found.bad_everywhere) == (bad, [], None), seed


def test_a_link_is_named_when_both_its_nodes_do_well_with_others():
    found = search(list("abcd"), lambda pair, _: 1 if pair == ("a", "c") else 10)

    assert (found.bad_nodes, [link.nodes for link in found.bad_links]) == ({}, [["a", "c"]])


def test_pairs_that_only_crowd_an_uplink_are_not_blamed():
    found = search(list("abcdefgh"), lambda pair, at_once: 10 / at_once, least=6)

    assert (found.bad_nodes, found.bad_links, found.bad_everywhere) == ({}, [], None)
    assert len(found.good_nodes) == 8


@pytest.mark.parametrize(
    ("log", "transport"),
    [
        (ROCE, "RoCE"),
        (INFINIBAND, "InfiniBand"),
        (ROCE.replace("mlx5_0:1/", "mlx5_0:uverbs0:1:3/").replace("\n", "\r\n"), "RoCE"),
        (INFINIBAND.replace("mlx5_1:1/IB", "mlx5_1:1/RoCE"), "RDMA"),
        (INFINIBAND.replace("network IB", "network IBext_v8"), "InfiniBand"),
        (ROCE.splitlines()[0] + "\n" + SOCKETS, "TCP"),
        (PLUGIN, "AWS Libfabric"),
        (ROCE.splitlines()[0], "unknown"),
    ],
)
def test_the_transport_is_read_from_nccls_log(log, transport):
    assert transport_in(log) == transport


class Wires:
    """Answers for the payloads: each node has a speed in GB/s, or None if it is cut off, and a log."""

    def __init__(self):
        self.speeds, self.logs = defaultdict(lambda: 10), defaultdict(lambda: ROCE)
        self.corrupts = None
        self.most_pods, self.largest_group, self.pods = 0, float("inf"), []

    def __call__(self, cohort, payloads, seconds):
        self._payloads, self.most_pods = payloads, max(self.most_pods, len(cohort.client.items(POD)))
        self.pods += [member.pod for member in payloads]
        return self

    def run(self, what):
        return {member: self._result(member, payload.parameters) for member, payload in self._payloads.items()}

    def _result(self, member, asked):
        group = [each.node for each, payload in self._payloads.items() if payload.parameters["port"] == asked["port"]]
        speeds, count = [self.speeds[node] for node in group], len(group)
        is_broken = None in speeds or len({self.logs[node] for node in group}) > 1 or count > self.largest_group
        seconds = [] if is_broken else [(asked["mebibytes"] << 20) * 2 * (count - 1) / count / min(speeds) / 1e9] * 5
        facts = {"computed_on": {"type": asked["device"]}, "rdma_devices": [], "locked_memory": "64 KiB"}
        facts["is_wrong"] = bool(self.corrupts and self.corrupts(group))
        return facts | {"seconds": seconds, "failure": RESET if is_broken else None, "log": self.logs[member.node]}


@pytest.fixture
def wires(monkeypatch):
    monkeypatch.setattr(ranks, "Lockstep", wires := Wires())
    return wires


@pytest.fixture
def network_of(api, cluster_with, wires):
    """The check on so many nodes, and its cluster."""
    opened = []

    def admit(plural, item):
        if plural == "pods":
            start(item)
            item["status"]["podIP"] = "10.0.0.2"

    def network_of(count, *overrides):
        for earlier in opened:
            earlier.close()
        opened.append(cluster := cluster_with(*overrides))
        api.put("nodes", *(gpu_node(f"gpu-{number}", 4) for number in range(3, count + 1)))
        api.admit = admit
        return Network(cluster).assert_all_reduce_is_right_and_fast, cluster

    return network_of


def record_in(cluster, kind=NetworkRecord):
    (record,) = [each for each in cluster.journal.records if isinstance(each, kind)]
    return record


def test_healthy_nodes_pass_with_the_links_speed_as_their_bus_bandwidth(network_of):
    check, cluster = network_of(4, "perf.network.transport=RoCE")
    check()

    record = record_in(cluster)
    assert (cluster.journal.gaps, set(record.transports.values())) == ([], {"RoCE"})
    assert [trial.bus_bandwidth for trial in (*record.pairs, record.together)] == pytest.approx([10] * 7)
    assert ranks.bus_bandwidth(1000, 1.048576, 4) == pytest.approx(1.5)


def test_under_a_cap_the_bad_node_is_still_found(network_of, wires):
    check, cluster = network_of(3, "limits.max_gpus=2")
    wires.speeds["gpu-3"] = None
    problem = only_problem(check)

    assert (problem.cause, problem.nodes, wires.most_pods) == ("link-broken", ["gpu-3"], 2)
    assert "Exception raised" not in problem.words
    assert list(cluster.journal.evidence) == ["all-reduce-gpu-3.log"]


@pytest.mark.parametrize("overrides", [[], ["perf.network.transport=rdma"]])
def test_a_node_on_sockets_is_named_once_though_its_pairs_break(overrides, network_of, wires):
    check, _ = network_of(3, *overrides)
    wires.logs["gpu-2"] = SOCKETS
    problem = only_problem(check)

    assert (problem.cause, problem.nodes) == ("rdma-falls-back", ["gpu-2"])
    assert problem.words == "NET/IB : No device found.\nUsing network Socket"


@pytest.mark.parametrize(("typed", "meant"), [("IB", "rdma"), ("Socket", "tcp"), ("AWS Libfabric", "AWS Libfabric")])
def test_a_transport_may_be_named_as_nccl_does(typed, meant, api):
    assert load_site(api.site_file, [f"perf.network.transport={typed}"]).perf.network.transport == meant


def test_another_kind_of_rdma_than_expected_fails(network_of):
    assert only_problem(network_of(3, "perf.network.transport=infiniband")[0]).cause == "wrong-transport"


@pytest.mark.parametrize(("log", "says"), [("", "does not say which transport"), (PLUGIN, "plugin AWS Libfabric")])
def test_a_transport_that_cannot_be_told_does_not_pass_for_rdma(log, says, network_of, wires):
    check, cluster = network_of(3, "perf.network.transport=rdma")
    wires.logs.default_factory = lambda: log
    check()

    assert says in cluster.journal.gaps[0]


def test_two_nodes_are_named_together(network_of):
    problem = only_problem(network_of(2, "perf.network.at_least=11")[0])

    assert (problem.cause, problem.nodes) == ("slow-link", ["gpu-1", "gpu-2"])
    assert "10 GB/s, below 11" in problem.summary


def test_a_lone_pair_that_nothing_judges_never_passes(network_of):
    check, cluster = network_of(2)
    with pytest.raises(NotApplicable, match="10 GB/s has nothing to be compared with"):
        check()
    assert (cluster.journal.gaps, record_in(cluster, WorkloadRecord).covered) == ([], 2)

    check, cluster = network_of(2, "perf.network.expected=true")
    check()
    assert "nothing to be compared with" in cluster.journal.gaps[-1]


@pytest.fixture
def baselines(network_of, tmp_path):
    """The file, from a healthy run over RoCE."""
    check, cluster = network_of(2, "perf.network.at_least=1")
    check()
    record_baselines(file := tmp_path / "known.yaml", record_in(cluster, WorkloadRecord).measurements, simulated=False)
    return file


def test_a_baseline_is_not_escaped_when_every_node_falls_back_to_tcp(network_of, wires, baselines):
    wires.logs = defaultdict(lambda: SOCKETS)
    check, cluster = network_of(3, f"perf.baselines={baselines}")
    check()

    assert "is now TCP, but their baseline is for RoCE" in cluster.journal.gaps[0]


def test_a_network_that_has_a_baseline_is_expected_to_work(network_of, wires, baselines):
    wires.speeds = defaultdict(lambda: None)

    assert only_problem(network_of(2, f"perf.baselines={baselines}")[0]).cause == "network-broken"


def test_a_baselines_file_that_is_missing_is_not_an_empty_one(network_of, tmp_path):
    check, cluster = network_of(3, f"perf.baselines={tmp_path / 'typo.yaml'}")
    check()

    assert "typo.yaml, which does not exist" in cluster.journal.gaps[0]


def test_a_baseline_catches_all_nodes_slowing_down_together(network_of, wires, baselines):
    wires.speeds = defaultdict(lambda: 4)
    problem = only_problem(network_of(3, f"perf.baselines={baselines}")[0])

    assert (problem.cause, len(problem.nodes), problem.details["against"]) == (
        "slow-network",
        3,
        "baseline 10, bound 5",
    )
    assert "over RoCE" in baselines.read_text()


def test_pods_that_are_kept_apart_fail_only_where_jobs_should_span_nodes(network_of, wires):
    wires.speeds.default_factory = lambda: None
    check, _ = network_of(3)
    with pytest.raises(NotApplicable, match=r"Connection reset by peer.*perf\.network\.expected"):
        check()

    assert only_problem(network_of(3, "perf.network.expected=true")[0]).cause == "network-broken"


@pytest.mark.parametrize("is_once", [False, True])
def test_a_wrong_sum_fails_even_once_and_spares_the_healthy_partner(is_once, network_of, wires):
    calls = itertools.count()
    wires.corrupts = (lambda _: next(calls) == 0) if is_once else (lambda group: "gpu-2" in group)
    problem = only_problem(network_of(3)[0])

    assert (problem.cause, problem.nodes) == ("wrong-results", ["gpu-2", "gpu-3"] if is_once else ["gpu-2"])


def test_a_slow_link_which_can_be_waived_does_not_hide_a_wrong_sum(network_of, wires):
    calls = itertools.count()
    wires.speeds["gpu-2"], wires.corrupts = 1, lambda _: next(calls) == 0
    with pytest.raises(CheckFailed) as failure:
        network_of(3)[0]()

    assert [each.cause for each in failure.value.problems] == ["slow-link", "wrong-results"]


@pytest.mark.parametrize(
    ("count", "speed", "says"),
    [(2, 1, "nothing to be compared with"), (3, 1, "nothing to be compared with"), (2, None, "could do an all-reduce")],
)
def test_named_nodes_do_not_pass_with_links_that_nothing_vouches_for(count, speed, says, network_of, wires):
    check, cluster = network_of(count)
    cluster.site = cluster.site.confined_to(f"gpu-{number + 1}" for number in range(count))
    wires.speeds.default_factory = lambda: speed
    check()

    assert says in cluster.journal.gaps[-1]


def test_good_pairs_do_not_hide_a_failure_of_all_together(network_of, wires):
    wires.largest_group = 2

    assert "over 3 nodes together" in only_problem(network_of(3)[0]).summary


def test_a_busy_node_is_not_verified(network_of, api):
    check, cluster = network_of(4)
    api.put("pods", gpu_pod("thesis", 4, "gpu-4"))
    check()

    assert cluster.journal.gaps == ["the network of gpu-4 was not measured: no GPU there is free, and ours alone"]


@pytest.mark.parametrize("product", ["Tesla-T4", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "NVIDIA-L4-SHARED"])
@pytest.mark.parametrize(("expected", "ending"), [("null", NotApplicable), ("true", NotVerified)])
def test_a_node_without_a_partner_of_its_kind(product, expected, ending, network_of, api):
    check, _ = network_of(2, f"perf.network.expected={expected}")
    other = gpu_node("gpu-2", 4)
    other["metadata"]["labels"]["nvidia.com/gpu.product"] = product
    api.put("nodes", other)

    with pytest.raises(ending, match="no two nodes of one kind offer whole, unshared GPUs"):
        check()


def test_the_sites_keys_reach_the_pods_and_doctor(network_of, wires):
    keys = "resources: {rdma/shared: 1}, annotations: {a.example/networks: roce}, env: {NCCL_IB_GID_INDEX: 3}"
    check, cluster = network_of(2, f"perf.network={{{keys}, ipc_lock: true, at_least: 1}}")
    check()

    (container,) = wires.pods[0]["spec"]["containers"]
    assert wires.pods[0]["metadata"]["annotations"] == {"a.example/networks": "roce"}
    assert container["resources"]["limits"]["rdma/shared"] == "1"
    assert {"name": "NCCL_IB_GID_INDEX", "value": "3"} in container["env"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["IPC_LOCK"]}
    (refusal,) = [line for line in network_lines(cluster.read_fleet(), cluster.site) if line.state != "ok"]
    assert "gpu-1, gpu-2 do not offer the rdma/shared" in refusal.text


@pytest.mark.parametrize(
    ("key", "says"),
    [
        ("network.nodes=[gpu-1]", "at least two"),
        ("network.resources={nvidia.com/gpu: 8}", "claims each pod's GPU itself"),
        ("network.env={NCCL_DEBUG: WARN}", "sets NCCL_DEBUG itself"),
        ("storage.most_bytes=10", "at least 64Ki"),
        ("storage.data_set.path=data", "data_set.path"),
    ],
)
def test_wrong_keys_are_refused(key, says, api):
    with pytest.raises(InputError, match=says):
        load_site(api.site_file, [f"perf.{key}"])


@pytest.mark.parametrize("name", ["network", "storage"])
def test_an_own_workload_keeps_its_name(name, api):
    own = f"perf.workloads=[{{name: {name}, command: x, pattern: '(.)', unit: s}}]"

    assert load_site(api.site_file, [own]).perf.workloads[0].name == name
