"""What doctor says and estimates of the network and storage checks."""

from types import SimpleNamespace

import pytest

from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.preflight.fabric import ROUND_SECONDS, fabric_costs, network_lines, network_pod, storage_lines
from selftests.unit.fake_api import gpu_node

LAUNCH, CLASS_LAUNCH = 100, 1000
KUBEFLOW, HUB = SimpleNamespace(name="kubeflow"), SimpleNamespace(name="jupyterhub")


def costs_of(cluster):
    found = fabric_costs(cluster.site, cluster.read_fleet(), LAUNCH, CLASS_LAUNCH)
    return {name.split("_")[1]: (seconds, devices) for name, seconds, devices in found}


@pytest.mark.parametrize(
    ("keys", "states"), [("{}", ["ok", "ok"]), ("{expected: true}", ["ok", "missing"]), ("{at_least: 1}", ["ok"])]
)
def test_a_lone_pair_needs_a_limit_where_jobs_should_span_nodes(keys, states, cluster_with):
    cluster = cluster_with(f"perf.network={keys}")

    assert [line.state for line in network_lines(cluster.read_fleet(), cluster.site)] == states


def test_the_dry_run_has_the_sites_keys(cluster_with):
    keys = "resources: {rdma/shared: 1}, annotations: {a.example/networks: roce}, ipc_lock: true, image: nccl:1"
    cluster = cluster_with(f"perf.network={{{keys}}}")
    pod = network_pod(cluster, cluster.read_fleet())

    (container,) = pod["spec"]["containers"]
    assert (pod["metadata"]["annotations"], container["image"]) == ({"a.example/networks": "roce"}, "nccl:1")
    assert {name: int(container["resources"]["limits"][name]) for name in ("rdma/shared", "nvidia.com/gpu")} == {
        "rdma/shared": 1,
        "nvidia.com/gpu": 1,
    }
    assert container["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]


@pytest.mark.parametrize(
    ("cap", "cost"),
    [("null", (4 * ROUND_SECONDS + LAUNCH, 4)), (3, (7 * (ROUND_SECONDS + LAUNCH), 3)), (1, None)],
)
def test_under_a_cap_each_round_is_a_launch(cap, cost, cluster_with, api):
    cluster = cluster_with(f"limits.max_gpus={cap}")
    api.put("nodes", gpu_node("gpu-3", 4), gpu_node("gpu-4", 4))

    assert costs_of(cluster).get("nodes") == cost


@pytest.mark.parametrize(("overrides", "devices"), [([], 0), (["notebooks.profile=gpu"], 200)])
def test_storage_holds_gpus_only_where_a_notebook_must_claim_one(overrides, devices, cluster_with):
    costs = costs_of(cluster_with("scale.notebooks=200", "perf.storage.data_set.path=/data", *overrides))

    assert (costs["home"], costs["data"]) == ((CLASS_LAUNCH + 120, devices), (CLASS_LAUNCH + 90, devices))


@pytest.mark.parametrize(("platform", "claims"), [(KUBEFLOW, "without"), (HUB, "with")])
def test_doctor_says_how_much_the_class_would_write(platform, claims, cluster_with):
    (line,) = storage_lines(cluster_with("scale.notebooks=200"), platform)

    assert line.text.startswith(f"200 notebooks {claims} GPUs would write")
    assert line.text.endswith("at most 50.95 MiB each and 10Gi in all")


@pytest.mark.parametrize(
    ("key", "ending", "says"),
    [
        ("expected=false", NotApplicable, "untested"),
        ("most_bytes=64Ki", NotVerified, "under 64Ki"),
        ("data_set={claim: absent, path: /data}", NotVerified, "no PersistentVolumeClaim absent"),
    ],
)
def test_doctor_foresees_why_storage_would_not_be_measured(key, ending, says, cluster_with):
    with pytest.raises(ending, match=says):
        list(storage_lines(cluster_with(f"perf.storage.{key}"), KUBEFLOW))
