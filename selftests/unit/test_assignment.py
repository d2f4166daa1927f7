"""Reading a fleet as GPUs to plan on, and finding a plan's devices in it."""

import pytest

from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.fleet.devices import DeviceKind, Fleet, Obstacle, Pool
from gpuproof.packing.assignment import assign_devices
from gpuproof.packing.demand import Gpu
from gpuproof.packing.offered import gpus_on_offer
from gpuproof.packing.planner import make_plan
from gpuproof.pods.members import Member
from selftests.unit.test_planning import A100, T4, demand, profile, workload

SLICE = DeviceKind("nvidia.com/mig-1g.10gb", A100, "1g.10gb")
SHARED = DeviceKind("nvidia.com/gpu.shared", T4, sharing="time-slicing")
LABELS = {"nvidia.com/gpu.replicas": "2", "nvidia.com/gpu.memory": "15000"}
CLASS = {"gpus": [{"name": A100, "price": 1, "mig": True}], "classes": [{"name": "c", "notebooks": 7, "memory": "8Gi"}]}
PAIR = {"workloads": [workload(name, 100, model="m") for name in "ab"], "profiles": [profile("m")]}


def fleet(*pools):
    return Fleet({pool.node: {"metadata": {"labels": LABELS}} for pool in pools}, list(pools))


def assigned(keys, *pools, cap=None):
    return assign_devices(make_plan(demand(**keys), "heuristic"), fleet(*pools), cap)


def members(placements, uuids):
    pod = {"spec": {"nodeName": placements[0].node}}
    return [
        Member(f"p{number}", "ns", "main", "image", placement, number, pod=pod, devices=[{"uuid": uuid}])
        for number, (placement, uuid) in enumerate(zip(placements, uuids, strict=True))
    ]


def test_a_fleet_becomes_priced_stock():
    gpus, notes = gpus_on_offer(
        fleet(
            Pool("a", SLICE, 7, 6, used_by_others=2),
            Pool("b", SLICE, 7, 7, obstacle=Obstacle("node-cordoned", "cordoned")),
            Pool("c", SHARED, 4, 4),
            Pool("d", DeviceKind("nvidia.com/gpu", T4, sharing="mps"), 2, 2),
        ),
        [Gpu(name=A100, price=7)],
    )

    assert [(gpu.label, gpu.price, gpu.stock, gpu.bytes >> 20) for gpu in gpus] == [
        (f"{A100} 1g.10gb", 1, 6, 9728),
        ("Tesla-T4 shared by 2", 1, 2, 15000),
    ]
    assert all(words in " ".join(notes) for words in ("on b: cordoned", "mps on d", "price for Tesla-T4", "hold 2 "))


def test_too_few_devices_fail():
    with pytest.raises(CheckFailed, match=f"needs 7 of {A100} 1g.10gb, and the cluster offers 6") as failure:
        assigned(CLASS, Pool("a", SLICE, 7, 6))

    assert [problem.cause for problem in failure.value.problems] == ["plan-does-not-fit"]


def test_sharers_need_a_shared_device():
    with pytest.raises(CheckFailed, match="needs 1 of Tesla-T4 shared by 2, and the cluster offers 0"):
        assigned(PAIR, Pool("a", DeviceKind("nvidia.com/gpu", T4), 4, 4))


@pytest.mark.parametrize(
    ("keys", "pool", "cap"),
    [
        (CLASS, Pool("a", SLICE, 7, 7, used_by_others=1), None),
        (CLASS, Pool("a", SLICE, 7, 7, obstacle=Obstacle("node-excluded", "")), None),
        (CLASS, Pool("a", SLICE, 7, 7), 6),
        (PAIR, Pool("a", SHARED, 4, 4, used_by_others=1), None),  # it might be on the card that we would stress
    ],
)
def test_devices_that_are_not_ours_to_take_leave_the_plan_unverified(keys, pool, cap):
    with pytest.raises(NotVerified):
        assigned(keys, pool, cap=cap)


def test_sharers_are_put_on_one_card_whichever_the_device_plugin_gave():
    found = assigned(PAIR, Pool("a", SHARED, 4, 4))
    roles = found.roles_of(members(found.placements, "XYXY"))

    assert [(member.devices[0]["uuid"], tenant.name) for member, (_, tenant) in roles.items()] == [
        ("X", "a"),
        ("X", "b"),
    ]


def test_sharers_that_get_no_card_in_common_are_misplaced():
    found = assigned(PAIR, Pool("a", SHARED, 4, 4))

    with pytest.raises(CheckFailed, match="misplaced"):
        found.roles_of(members(found.placements, "WXYZ"))
