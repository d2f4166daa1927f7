"""A node may offer no more than its cards can hold."""

from types import SimpleNamespace

import pytest
import yaml

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed
from gpuproof.fleet.discovery import discover
from gpuproof.nodes.inventory import assert_inventory_matches
from gpuproof.nodes.labels import assert_labels_are_sound, assert_mig_layouts_hold
from gpuproof.preflight import draft
from gpuproof.site import Site, load_site

SITE = Site(context="any")
MEBIBYTES = {"NVIDIA-A100-80GB-PCIe": 81920, "NVIDIA-A30": 24576, "NVIDIA-H200": 143771, "NVIDIA-NOVEL": 97887}
A100, A30, H200, NOVEL = MEBIBYTES


def client_with(model, cards, offers, labels=None):
    """One node under the mixed strategy, with no mig.config label."""
    known = {"gpu.product": model, "gpu.count": cards, "gpu.memory": MEBIBYTES[model], "mig.strategy": "mixed"}
    labelled = {f"nvidia.com/{key}": str(text) for key, text in (known | (labels or {})).items() if text is not None}
    resources = {f"nvidia.com/{name}": str(count) for name, count in offers.items()}
    node = {
        "metadata": {"name": "gpu-1", "labels": labelled},
        "spec": {},
        "status": {"capacity": resources, "allocatable": resources},
    }
    return SimpleNamespace(
        items=lambda kind, *_, **__: [node] if kind.name == "Node" else [],
        get=lambda *_: {},
        serves=lambda kind: False,
        connection=SimpleNamespace(context="any"),
    )


PHANTOM = (A100, 2, {"gpu": 2, "mig-1g.10gb": 6, "mig-2g.20gb": 4, "mig-3g.40gb": 0}, {"mig.config": "own"})


@pytest.mark.parametrize(
    ("node", "says"),
    [
        (PHANTOM, r"has 2 cards and its slices \(6 x 1g.10gb, 4 x 2g.20gb\) take 2, so it cannot have the 2 whole"),
        ((A100, 2, {"gpu": 2, "mig-1g.10gb": 1}), "take 1, so it cannot have the 2 whole"),
        ((A100, 2, {"gpu": 3}), "has 2 cards, so it cannot have the 3 whole"),
        ((A100, 2, {"gpu": 1, "mig-1g.10gb": 2}, {"gpu.replicas": 0}), "MIG is enabled on every card"),
        ((A100, 2, {"gpu.shared": 8, "mig-1g.10gb": 7}, {"gpu.replicas": 4}), "cannot have the 2 whole"),
        ((A100, 1, {"mig-1g.10gb": 16}, {"mig-1g.10gb.replicas": 2}), r"\(8 x 1g.10gb\) need at least 2"),
        ((A100, 1, {"mig-1g.10gb": 8}, {"mig.strategy": None}), "need at least 2"),
        ((A100, 1, {"mig-1g.20gb": 5}), "need at least 2"),
        ((A100, 1, {"mig-1g.10gb": 1, "mig-3g.40gb": 2}), "need at least 2"),
        ((A100, 2, {"mig-2g.20gb": 7}), "need at least 3"),
        ((A30, 2, {"gpu": 1, "mig-1g.6gb": 5}), "take 2"),
        ((A30, 1, {"mig-1g.6gb": 5}, {"gpu.memory": None}), "need at least 2"),
        ((NOVEL, 1, {"mig-1g.24gb": 5}), "need at least 2"),
    ],
)
def test_a_node_that_offers_too_much_is_named(node, says):
    with pytest.raises(CheckFailed, match=says) as failure:
        assert_mig_layouts_hold(discover(client_with(*node), SITE), SITE)

    assert [(problem.cause, problem.nodes) for problem in failure.value.problems] == [("mig-layout", ["gpu-1"])]


@pytest.fixture
def drafted(monkeypatch):
    monkeypatch.setattr(draft, "detect_platform", lambda client: "kubeflow")
    monkeypatch.setattr(draft, "find_endpoints", lambda client, ca_file: {})
    return lambda node: draft.draft_site(Cluster(SITE, client_with(*node)), "ca.crt")


@pytest.mark.parametrize(
    "node",
    [
        (A100, 4, {"gpu": 2, "mig-1g.10gb": 6, "mig-2g.20gb": 4}, {"gpu.replicas": 1}),
        (A100, 2, {"gpu": 2}),
        (A100, 2, {"gpu": 4, "mig-1g.10gb": 7}, {"gpu.replicas": 4, "gpu.product": f"{A100}-SHARED"}),
        (A100, 1, {"mig-1g.10gb.shared": 28}, {"mig-1g.10gb.replicas": 4, "mig-1g.10gb.count": 7, "gpu.replicas": 0}),
        (A100, 1, {"mig-1g.10gb": 6, "mig-1g.10gb.me": 1}),
        (A100, 1, {"mig-1c.3g.40gb": 6}),
        (A100, 1, {"mig-3g.40gb": 1, "mig-4g.40gb": 1}),
        (A100, 1, {"mig-1g.10gb": 7}, {"gpu.memory": 81920 << 20}),
        (A30, 2, {"gpu": 1, "mig-1g.6gb": 2, "mig-2g.12gb": 1}),
        (A30, 1, {"gpu": 1, "mig-1g.10gb": 7}, {"mig-1g.10gb.product": f"{A100}-MIG-1g.10gb"}),
        (H200, 8, {"mig-1g.18gb": 16, "mig-2g.35gb": 8, "mig-3g.71gb": 8}),
        (H200, 8, {"mig-7g.141gb": 8}),
        (NOVEL, 1, {"mig-1g.24gb": 4}),
        (A100, 14, {"gpu": 14}, {"mig.strategy": "single", "gpu.product": f"{A100}-MIG-1g.10gb", "gpu.memory": 9728}),
    ],
)
def test_a_possible_layout_raises_no_alarm(node, drafted):
    fleet = discover(client_with(*node), SITE)
    assert_mig_layouts_hold(fleet, SITE)
    assert_labels_are_sound(fleet, SITE)

    assert [warning for warning in drafted(node).warnings if "gpu-1" in warning] == []


@pytest.mark.parametrize("offered", [0, 6])
def test_a_mixed_node_must_offer_the_slices_that_its_labels_count(offered):
    fleet = discover(client_with(A100, 2, {"gpu": 1, "mig-1g.10gb": offered}, {"mig-1g.10gb.count": 7}), SITE)

    with pytest.raises(CheckFailed, match=f"count 7 nvidia.com/mig-1g.10gb, but {offered} are offered") as failure:
        assert_labels_are_sound(fleet, SITE)

    assert [(problem.cause, problem.nodes) for problem in failure.value.problems] == [("gpu-labels", ["gpu-1"])]


def test_a_node_that_the_inventory_lacks_is_named():
    site = Site(context="any", inventory=[{"product": A100, "nodes": ["gpu-2"], "resources": {"nvidia.com/gpu": 2}}])

    with pytest.raises(CheckFailed) as failure:
        assert_inventory_matches(discover(client_with(A100, 2, {"gpu": 2}), site), site)
    found = {problem.cause: problem.nodes for problem in failure.value.problems}
    assert found == {"unlisted-node": ["gpu-1"], "missing-gpu": ["gpu-2"]}


def test_init_asks_for_a_look_at_phantom_gpus(drafted):
    assert "# CHECK: gpu-1: the node has 2 cards and its slices" in drafted(PHANTOM).text()


def test_init_names_no_baselines_but_says_how_to(drafted, tmp_path):
    text = drafted(PHANTOM).text()
    advised = text.partition("as in ")[2].splitlines()[0]

    assert load_site(tmp_path / "site.yaml", text=text).perf.baselines is None
    assert "gpuproof baseline record" in text
    assert yaml.safe_load(advised) == {"perf": {"baselines": "baselines.yaml"}}
