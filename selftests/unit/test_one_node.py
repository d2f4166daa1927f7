"""--node and --preset node, against an API server in memory."""

import pytest

from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import Placement
from gpuproof.kube.selectors import may_run_on
from gpuproof.safety.node_rules import possible_nodes
from gpuproof.site import load_site
from gpuproof.site.presets import NODE, SAMPLED
from selftests.unit.fake_api import gpu_node
from selftests.unit.fake_cluster import start
from selftests.unit.site_folder import SiteFolder, statuses

INVENTORY = "tests/functional/test_inventory.py"
DRIVERS = "tests/functional/test_gpu_nodes.py::test_drivers_are_as_expected"
LISTED = "inventory: [{product: H100, nodes: [gpu-1, gpu-2, gpu-3], resources: {nvidia.com/gpu: 4}}]\n"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@pytest.fixture
def folder(pytester, api, monkeypatch):
    api.site_file.write_text(api.site_file.read_text() + LISTED)
    api.put("nodes", gpu_node("gpu-1", 4), gpu_node("gpu-2", 4), gpu_node("gpu-3", 3), gpu_node("cpu-1", 0, {}))
    return SiteFolder(pytester, api, monkeypatch)


@pytest.fixture
def created(api):
    specs = []
    api.admit = lambda plural, item: plural == "pods" and (start(item) or specs.append(item["spec"]))
    return specs


def test_only_the_named_nodes_faults_fail_the_run(folder):
    passed = folder.run(INVENTORY, "--node=GPU-1, node/gpu-2").expect("passed")
    failed = folder.run(INVENTORY, "--node=gpu-3").expect("failed")

    assert passed.results["scope"]["nodes"] == list(passed.records("fleet")[0]["nodes"]) == ["gpu-1", "gpu-2"]
    assert [each["nodes"] for each in failed.collected("problems")] == [["gpu-3"]]
    assert "--node=gpu-3" in failed.results["checks"][0]["rerun"]


def test_a_named_node_without_gpus_or_gone_from_the_cluster_fails(folder, api):
    del api.objects["nodes", "gpu-2"]
    problems = folder.run(INVENTORY, "--node=gpu-1,gpu-2,cpu-1").expect("failed").collected("problems")

    assert [(each["cause"], each["nodes"]) for each in problems] == [
        ("missing-gpu", ["gpu-2"]),
        ("missing-gpu", ["cpu-1"]),
    ]


def test_a_named_nodes_driver_is_compared_with_the_other_nodes(folder, api):
    for name, version in {"gpu-1": "570.1", "gpu-2": "570.1", "gpu-3": "580.1"}.items():
        api.objects["nodes", name]["metadata"]["labels"]["nvidia.com/cuda.driver-version.full"] = version
    api.objects["nodes", "gpu-3"]["status"] = gpu_node("gpu-3", 4)["status"]

    folder.run(DRIVERS, "--node=gpu-1").expect("passed")
    assert "driver-skew" in folder.run(DRIVERS, "--node=gpu-3").expect("failed").output

    for name in ("gpu-1", "gpu-2"):
        del api.objects["nodes", name]["metadata"]["labels"]["nvidia.com/cuda.driver-version.full"]
    assert "set gpus.drivers" in folder.run(DRIVERS, "--node=gpu-3").expect("incomplete").output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--node=gpu-33"], "the nearest is gpu-3"),
        (["--node=gpu-2", "--set=limits.exclude_nodes=[gpu-2]"], "limits.exclude_nodes rules it out"),
        (["--node="], "--node needs the name"),
        (["--preset=node"], "--preset node needs --node"),
    ],
)
def test_a_bad_name_is_refused_with_nothing_made(arguments, says, folder, api):
    refused = folder.run(INVENTORY, *arguments)

    assert (refused.status, refused.folder.exists(), api.all("jobs")) == (4, False, [])
    assert says in refused.output


def test_without_permission_to_list_nodes_nothing_runs(folder, api):
    api.forbidden.add(("list", "nodes"))

    assert folder.run(INVENTORY, "--node=gpu-1").expect("incomplete").results["checks"] == []


def test_a_cordon_is_a_note_and_only_its_taint_is_tolerated(folder, api, created):
    api.objects["nodes", "gpu-2"]["spec"] = cordoned = {"unschedulable": True, "taints": [CORDON]}
    folder.write({"test_own.py": "def test_x(pods): pods.launch(2).assert_all_ready()"})
    outcome = folder.run("test_own.py", INVENTORY, "--node=gpu-2").expect("passed")

    assert [(spec["nodeName"], spec["tolerations"]) for spec in created] == [
        ("gpu-2", [CORDON | {"operator": "Exists"}])
    ] * 2
    assert "gpu-2 is cordoned" in outcome.results["notes"][0]
    assert api.objects["nodes", "gpu-2"]["spec"] == {"unschedulable": True, "taints": [CORDON]}

    cordoned["taints"].append({"key": "repair", "effect": "NoSchedule"})
    assert "gpu-2 is tainted repair" in folder.run("test_own.py", "--node=gpu-2").expect("incomplete").output


def test_no_pod_can_land_on_another_node(folder, api):
    specs = []

    def admit(plural, item):
        if plural == "pods":
            specs.append(dict(item["spec"]))
            item["spec"].pop("affinity")
            start(item)

    api.admit = admit
    own = """
import pytest
@pytest.mark.whole_fleet
def test_anywhere(pods): pods.launch(2)
def test_no_claim(pods): pods.launch(1, claim="none")
def test_elsewhere(pods): pods.launch(1, node="gpu-3")
def test_too_many(pods): pods.launch(9)
"""
    folder.write({"test_own.py": own})
    outcome = folder.pytest("--node=gpu-1", "--node=gpu-2").expect("incomplete")
    allowed = [[node["metadata"]["name"] for node in api.all("nodes") if may_run_on(spec, node)] for spec in specs]

    assert allowed == [["gpu-1", "gpu-2"]] * 3
    assert not any("tolerations" in spec for spec in specs)
    assert list(statuses(outcome).values()) == ["passed", "passed", "not verified", "not verified"]


def test_the_gate_refuses_a_spec_that_could_run_elsewhere(cluster_with):
    cluster = cluster_with()

    with pytest.raises(NotVerified, match="could run on gpu-2, and the run is confined to gpu-1"):
        possible_nodes(cluster.read_fleet(), cluster.site.confined_to(["gpu-1"]), Placement.without_claim(None), {})


def test_no_autoscaled_pool_grows(folder, api, created):
    pool = "--set=autoscaled=[{selector: {pool: empty}, resources: {nvidia.com/gpu: 1}, max_nodes: 9}]"
    folder.write({"test_own.py": "def test_x(pods): pods.launch(5)"})
    outcome = folder.run("test_own.py", "tests/functional/test_autoscaling.py", "--node=gpu-1", pool)

    assert (sorted(statuses(outcome).values()), created) == (["not applicable", "not verified"], [])


def test_a_class_is_left_out_and_never_shrunk(folder):
    everything, of_a_class = folder.listed(), folder.listed("-m", "at_scale")

    assert of_a_class
    assert folder.listed("--node=gpu-1,gpu-2") == [name for name in everything if name not in of_a_class]
    assert folder.listed("--node=gpu-1") == folder.listed("-m", "not at_scale and not across_nodes")


def test_under_semester_it_is_a_reduction(folder):
    outcome = folder.run(INVENTORY, "--node=gpu-1", "--preset=semester").expect("incomplete")

    assert "--node confines it to gpu-1" in outcome.results["scope"]["reductions"]


def test_the_node_preset_takes_the_inventory_and_every_workload(folder):
    wanted = folder.listed(INVENTORY, *(f"tests/perf/test_{name}.py" for name in ("health", "isolation", "workloads")))

    assert set(wanted) <= set(folder.listed("--preset=node", "--node=gpu-1"))


def test_the_node_preset_burns_long_and_samples_nothing(folder, api):
    own = "{name: mine, command: 'true', pattern: '(.)', unit: x, sample: 1}"
    api.site_file.write_text(f"{api.site_file.read_text()}perf: {{matmul: {{sample: 1}}, workloads: [{own}]}}")
    body = "assert (site.perf.burn.duration, site.perf.workloads[0].sample, site.needs_baselines) == (900, None, True)"
    folder.write({"test_own.py": f"import pytest\n@pytest.mark.node\ndef test_x(site): {body}\ndef test_y(): 1 / 0"})
    shorter = load_site(api.site_file, NODE.applied(api.site_file, ["perf.burn.duration=1m"]))

    folder.pytest("--preset=node", "--node=gpu-1").expect("passed")
    assert {getattr(shorter.perf, name).sample for name in SAMPLED} == {None}
    assert shorter.perf.burn.duration == 60
