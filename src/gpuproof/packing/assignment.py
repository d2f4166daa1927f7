"""Finds the cluster's devices for a plan, and then which pod stands for which tenant."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on
from gpuproof.fleet.devices import Fleet, Placement, Pool
from gpuproof.packing.demand import device_name
from gpuproof.packing.offered import is_plannable, replicas_per_device
from gpuproof.packing.plan import Plan, Tenant
from gpuproof.pods.members import Member


@dataclass(eq=False)
class Device:
    """A card or slice of the plan, and who shares it."""

    name: str
    tenants: list[Tenant]


@dataclass
class Assignment:
    """Which pool gives each device of a plan, and the pods that it takes to hold them."""

    chosen: list[tuple[Pool, list[Device]]]
    placements: list[Placement]

    def roles_of(self, members: list[Member]) -> dict[Member, tuple[Device, Tenant]]:
        """By the UUID that each pod sees, so that tenants share a device exactly where the plan says so."""
        by_device: dict[tuple[Placement, str | None], dict[str, list[Member]]] = defaultdict(lambda: defaultdict(list))
        for member in members:
            by_device[member.placement, member.node][uuid_of(member)].append(member)
        roles: dict[Member, tuple[Device, Tenant]] = {}
        for pool, chosen in self.chosen:
            groups = sorted(by_device[_placement(pool), pool.node].values(), key=len, reverse=True)
            pairs = list(zip(chosen, groups, strict=False))
            if len(groups) < len(chosen) or any(len(group) < len(device.tenants) for device, group in pairs):
                summary = f"the plan needs {len(chosen)} of {pool.kind.hardware} on {pool.node}"
                seen = f"our pods there saw {len(groups)} devices, shared by {[len(group) for group in groups]}"
                raise CheckFailed(Problem("misplaced", summary, words=seen, nodes=[pool.node]))
            for device, group in pairs:
                roles |= {member: (device, tenant) for member, tenant in zip(group, device.tenants, strict=False)}
        return roles


def assign_devices(plan: Plan, fleet: Fleet, cap: int | None) -> Assignment:
    devices = sorted(_devices(plan), key=lambda device: -len(device.tenants))
    pools = [pool for pool in fleet.pools if pool.kind.sharing != "mps"]
    # Too little capacity fails. Enough capacity that is occupied or set aside is only unverified.
    offered = [pool for pool in pools if not pool.obstacle or not pool.is_intended]
    _, lacking = _assign(fleet, devices, [(pool, pool.allocatable) for pool in offered])
    wanted = Counter(map(_described, devices))
    fail_on(
        Problem(
            "plan-does-not-fit",
            f"the plan needs {wanted[name]} of {name}, and the cluster offers {wanted[name] - count}",
        )
        for name, count in lacking.items()
    )
    free = [
        (pool, pool.free)
        for pool in pools
        if is_plannable(pool) and not pool.obstacle and not pool.may_share_with_tenants
    ]
    chosen_by_pool, busy = _assign(fleet, devices, free)
    if busy:
        missing = ", ".join(f"{count} of {name}" for name, count in busy.items())
        raise NotVerified(f"the plan needs more devices than are free on nodes that we may use: {missing}")
    # The device plugin picks the card, so sharers are brought together by holding all of the node's replicas.
    placements = [
        _placement(pool)
        for pool, chosen in chosen_by_pool
        for _ in range(len(chosen) if pool.kind.is_exclusive else pool.free)
    ]
    if cap and len(placements) > cap:
        raise NotVerified(f"the plan's trial holds {len(placements)} devices, and limits.max_gpus allows {cap}")
    return Assignment(chosen_by_pool, placements)


def _assign(
    fleet: Fleet, devices: list[Device], replicas: list[tuple[Pool, int]]
) -> tuple[list[tuple[Pool, list[Device]]], Counter[str]]:
    """The most crowded devices choose first, and each takes the least shared pool that will do."""
    rooms: dict[str, list[tuple[int, int, Pool, list[Device]]]] = defaultdict(list)
    for pool, count in sorted(replicas, key=lambda pair: replicas_per_device(fleet, pair[0])):
        each = replicas_per_device(fleet, pool)
        rooms[device_name(pool.kind.model, pool.kind.profile).lower()].append((each, count // each, pool, []))
    lacking: Counter[str] = Counter()
    for device in devices:
        for each, room, _, chosen in rooms[device.name.lower()]:
            if each >= len(device.tenants) and len(chosen) < room:
                chosen.append(device)
                break
        else:
            lacking[_described(device)] += 1
    return [(pool, chosen) for alike in rooms.values() for _, _, pool, chosen in alike if chosen], lacking


def uuid_of(member: Member) -> str:
    assert member.devices
    return str(member.devices[0]["uuid"])


def _placement(pool: Pool) -> Placement:
    return Placement((pool.kind,), node=pool.node)


def _devices(plan: Plan) -> list[Device]:
    devices = []
    for card in plan.gpus:
        if card.is_cut:
            devices += [Device(device_name(card.gpu, str(tenant.slice)), [tenant]) for tenant in card.tenants]
        else:
            devices.append(Device(device_name(card.gpu, card.slice), card.tenants))
    return devices


def _described(device: Device) -> str:
    return device.name + (f" shared by {len(device.tenants)}" if len(device.tenants) > 1 else "")
