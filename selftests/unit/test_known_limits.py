"""Floors and links of GPUs that are slower on purpose."""

import pytest
from pydantic import ValidationError

from gpuproof.perf.floors import floor_for
from gpuproof.perf.health import remarks_on
from gpuproof.perf.known_limits import limits_on
from gpuproof.site.perf import KnownLimit
from selftests.unit.test_judges import recorded

L4 = {"computed_on": {"name": "NVIDIA L4", "multiprocessors": 58}, "mebibytes": 128, "size": 4096}


def limits(node="gpu-1", model="NVIDIA-L4", /, **entry):
    return limits_on([KnownLimit(reason="on purpose", **entry)], node, model)


@pytest.mark.parametrize(
    ("generation", "width", "floor"), [(None, None, 10.5), (5, 16, 10.5), (4, 8, 5.25), (3, 8, 2.625), (4, 4, 2.625)]
)
def test_the_host_floor_follows_the_slot(generation, width, floor):
    assert floor_for("host-bandwidth", "to_host", L4 | {"slot_generation": generation, "slot_width": width})[1] == floor


def test_a_limit_lowers_or_lifts_only_the_floors_that_it_names():
    limited = limits(model="l4", pcie_width=8, no_floor=["matmul"])

    assert floor_for("host-bandwidth", "to_host", L4 | {"slot_width": 16}, limited)[1] == 5.25
    assert floor_for("matmul", "fp16", L4, limited) is None
    assert floor_for("burn", "sustained", L4, limited) == floor_for("burn", "sustained", L4) is not None


@pytest.mark.parametrize(
    ("entry", "link", "is_degraded"),
    [
        ({"model": "NVIDIA-L4", "pcie_width": 8}, {"pcie_width": 8}, False),
        ({"model": "NVIDIA-L4", "pcie_width": 8}, {"pcie_width": 4}, True),
        ({"model": "NVIDIA-L4", "pcie_width": 8}, {"pcie_generation": 3}, True),
        ({"model": "NVIDIA-L40S", "pcie_width": 8}, {"pcie_width": 8}, True),
        ({"nodes": ["gpu-1"], "pcie_generation": 3}, {"pcie_generation": 3}, False),
        ({"nodes": ["gpu-2"], "model": "NVIDIA-L4", "pcie_generation": 3}, {"pcie_generation": 3}, True),
    ],
)
def test_a_limit_excuses_only_its_own_link_on_its_own_gpus(entry, link, is_degraded):
    remarks = remarks_on(recorded("health")["health"] | link, None, limits(**entry))

    assert [each.cause for each in remarks if each.cause] == ["pcie-degraded"] * is_degraded


@pytest.mark.parametrize(
    ("entry", "apart"),
    [
        ({"model": "L4", "pcie_width": 8, "no_floor": ["matmul"]}, []),
        ({"nodes": ["gpu-1"], "pcie_width": 8}, ["host-bandwidth"]),
        ({"nodes": ["gpu-1"], "no_floor": ["matmul"]}, ["matmul"]),
    ],
)
def test_limited_nodes_keep_their_siblings_in_other_workloads(entry, apart):
    assert list(filter(limits(**entry).unlike_its_model, ["matmul", "burn", "host-bandwidth"])) == apart


@pytest.mark.parametrize(("entry", "says"), [({"pcie_width": 8}, "which GPUs"), ({"model": "L4"}, "how they are")])
def test_an_entry_must_name_gpus_and_a_limit(entry, says):
    with pytest.raises(ValidationError, match=says):
        limits(**entry)


def test_nodes_with_different_links_are_no_siblings():
    names = [limits(nodes=["gpu-1"], pcie_width=width).unlike_its_model("host-bandwidth") for width in (4, 8)]

    assert names == [" (limited to x4)", " (limited to x8)"]
