"""Places the courses of a slot one after another, so that together they keep an autoscaled pool under its ceiling."""

import math
from collections import Counter

from gpuproof.courses.setup import CourseSetup
from gpuproof.fleet.autoscaling import room_in, spread
from gpuproof.fleet.devices import Fleet, NodePool, Placement, Pool
from gpuproof.fleet.tenants import MILLI


class Placer:
    """Remembers what the earlier courses were given. Place those that cannot grow first."""

    def __init__(self) -> None:
        self._given: list[tuple[Placement, int, Counter[str]]] = []

    def place(self, setup: CourseSetup) -> list[Placement]:
        """It raises `NotVerified` if the pools may not grow far enough."""
        needs = Counter({name: int(setup.each[name] * MILLI) for name in ("cpu", "memory")})
        if setup.offer and setup.offer.may_grow:
            for given in self._given:
                _set_aside(setup.fleet, *given)
            placements = spread(setup.fleet, setup.offer, setup.course.students, needs)
        else:
            placements = [setup.placement] * setup.course.students
        self._given += [
            (placement, count, needs) for placement, count in Counter(placements).items() if placement.count
        ]
        return placements


def _set_aside(fleet: Fleet, placement: Placement, pods: int, needs: Counter[str]) -> None:
    group = next((each for each in fleet.autoscaled if each.selector == placement.autoscaled), None)
    nodes = set(group.nodes) if group else fleet.nodes_for(placement)
    pools = [pool for pool in fleet.pools if pool.kind in placement.kinds and pool.node in nodes]
    for pool in pools:
        while pods and pool.free >= placement.count and (not group or needs <= group.room[pool.node]):
            pods -= 1
            pool.held_by_this_check += placement.count
            if group:
                group.room[pool.node] -= needs
    if group and pods:
        added = _new_nodes(group, pools, placement, pods, needs)
        group.wanted_by_others = max(group.wanted_by_others, len(group.starting)) + added


def _new_nodes(group: NodePool, pools: list[Pool], placement: Placement, pods: int, needs: Counter[str]) -> int:
    """The existing nodes are full by now. What is left on the last new one is not counted on."""
    on_each = room_in(group, pools, placement.count, needs) // max(group.nodes_to_come, 1)
    return math.ceil(pods / max(on_each, 1))
