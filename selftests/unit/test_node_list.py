"""What `--fleet FILE` reads, and the sandbox's nodes that come of it."""

import json

import pytest
import yaml

from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.server import make_world
from gpuproof.sandbox.world.node_list import read_nodes
from selftests.harness import ROOT
from selftests.unit.gpu_nodes import gke, labelled, node

NODES = ROOT / "selftests/data/nodes.yaml"
TEXT = NODES.read_text()
LIST = yaml.safe_load(TEXT)


@pytest.fixture
def world_of(tmp_path):
    def make(content):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / "nodes").write_bytes(content.encode() if isinstance(content, str) else content)
        return make_world(str(tmp_path / "nodes"), "kubeflow", [])

    return make


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(LIST, indent=4),
        json.dumps(LIST, indent="\t"),
        json.dumps(LIST["items"]),
        yaml.safe_dump_all(LIST["items"]) + "---\n",
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-8-sig"),
        TEXT.replace('"', ""),
        TEXT.replace("spec: {}", "spec: {taints: null}"),
        TEXT.replace("spec: {}", "spec: {taints: }"),
    ],
    ids=["json", "tabs", "array", "documents", "PowerShell", "BOM", "unquoted", "null", "empty"],
)
def test_every_form_gives_the_same_nodes(content, world_of):
    assert [each.listed for each in world_of(content).nodes] == read_nodes(NODES)


def test_nothing_that_leads_to_a_real_node_is_copied(world_of):
    objects = [item for each in world_of(TEXT).nodes for item in each.objects(kubelet_port=40000)]

    for part in ("192.0.2.", "campus.example", "10250"):
        assert part in TEXT
        assert part not in json.dumps(objects)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "it holds no node; give the output of kubectl get nodes -o yaml"),
        ({"kind": "List", "items": []}, "it holds no node"),
        ("NAME    STATUS   ROLES\ngpu-1   Ready    <none>\n", "this is no list of nodes"),
        ({"items": [{"kind": "Pod", "metadata": {}}]}, "item 1 is a 'Pod', not a Node"),
        (TEXT + TEXT, "the key 'apiVersion' is given twice"),
        (f"{TEXT}---\n{TEXT}", "the node control-1 is listed twice"),
        (TEXT.replace("spec: {}", "spec: {<<: {unschedulable: true}}"), "merging with << is not supported"),
        (json.dumps(LIST)[:-9], r"nodes:\d+: cannot read this as YAML or JSON"),
        (b"kind: \xe9\xe9", "not UTF-8"),
        ("[" * 5000 + "]" * 5000, "nested too deeply|maximum nesting depth"),
        ({"metadata": {"name": "gpu-1"}}, "node 1: status.capacity: Field required"),
        (node({}, name="../gpu"), "is not a node's name"),
        (node({"model": "H100 NVL"}), "metadata.labels.model: 'H100 NVL' is not a value"),
        (node({}, gpu="many"), "'many' is not a quantity"),
        (node({}, gpu="1.5"), "must be a whole number"),
        (node({}, gpu=5000), "copies at most 10000 GPUs"),
        ([node({}, name=f"n{number}") for number in range(501)], "copies at most 500 nodes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_the_reason(content, says, world_of):
    with pytest.raises(SandboxError, match=says):
        world_of(content)


def test_a_wrong_name_a_folder_and_a_fault_are_refused(tmp_path):
    for fleet, faults, says in (
        ("smal", [], "no fleet or file 'smal'; choose from campus"),
        (str(tmp_path), [], "Is a directory"),
        (str(NODES), ["slow-gpu"], "--fault needs one of the built-in fleets"),
    ):
        with pytest.raises(SandboxError, match=says):
            make_world(fleet, "kubeflow", faults)


@pytest.mark.parametrize(
    ("listed", "cards", "devices", "entries", "unreal"),
    [
        (node({}, gpu=4), 4, 4, 4, 0),
        (node(labelled(count=2, replicas=4), gpu=8), 2, 2, 8, 0),
        (node(labelled(count=2), gpu=8), 2, 2, 8, 0),
        (node(labelled(count=2), gpu=3), 2, 2, 3, 1),
        (node(labelled("A100-MIG-1g.5gb", count=14), gpu=14), 2, 14, 14, 0),
        (node(gke("nvidia-tesla-a100", partition="1g.5gb", clients=2), gpu=14), 1, 7, 14, 0),
        (node(labelled(count=2, strategy="mixed"), gpu=1, **{"mig-1g.5gb": 7}), 2, 8, 8, 0),
        (node(labelled(count=2, strategy="mixed"), gpu=2, **{"mig-1g.5gb": 14}), 2, 14, 16, 2),
    ],
)
def test_the_devices_behind_a_node(listed, cards, devices, entries, unreal, world_of):
    (copy,) = world_of(listed).nodes
    offered = [device for each in copy.offered().values() for device in each]

    assert (len({each.card_uuid for each in copy.devices}), len(copy.devices)) == (cards, devices)
    assert (len(offered), sum(not each.reaches_the_container for each in offered)) == (entries, unreal)


def test_a_copy_has_the_faults_that_its_file_shows(world_of):
    nodes = [node(labelled(count=4), name=f"gpu-{number}", gpu=4) for number in range(5)]
    nodes[0]["status"]["allocatable"] = {"nvidia.com/gpu": "3"}
    nodes[1]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    nodes[2]["spec"]["unschedulable"] = True
    nodes[3] = node(labelled(count=3), name="gpu-3", gpu=3)
    world = world_of(nodes)

    assert [len(each.offered()["nvidia.com/gpu"]) for each in world.nodes] == [3, 4, 4, 3, 4]
    assert [each.name for each in world.nodes if each.lost] == ["gpu-1"]
    assert [each.name for each in world.nodes if each.objects(0)[0]["spec"]["unschedulable"]] == ["gpu-2"]
    assert [(len(group["nodes"]), group["resources"]) for group in world.site["inventory"]] == [
        (5, {"nvidia.com/gpu": 4})
    ]
    assert world.class_size == 10
