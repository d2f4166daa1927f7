"""A card's slices share its power, so none of them starts its burn before the others are ready."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from gpuproof.fleet.devices import DeviceKind, Fleet, Placement
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.coverage import Coverage
from gpuproof.perf.held_devices import HeldDevices
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.workloads import catalog

SITE = Site(context="any")
SLICE = Placement((DeviceKind("nvidia.com/gpu", "A100", "1g.5gb"),))


class Commands:
    """The pod `late` warms up only once `early` has waited for it a while, and `broken` never does."""

    def __init__(self):
        self.events, self._has_waited = [], threading.Event()

    @contextmanager
    def started(self, member, payload):
        def warm_up(*_, **__):
            if member.name == "broken":
                raise PayloadError("payload-hung", "it never warmed up")
            if member.name == "late":
                self._has_waited.wait(30)
            self.events.append(f"{member.name} is warm")

        def go(_):
            self.events.append(f"{member.name} goes")

        assert payload.parameters["together"]
        yield SimpleNamespace(wait=warm_up, write_line=go, keep_alive=self._has_waited.set)

    def finish(self, *_):
        return {}


def holding(workload, **cards):
    members = [Member(name, "tests", "main", "image", SLICE, 1) for name in cards]
    for member in members:
        member.devices = [{"card_uuid": cards[member.name]}]
    cohort = SimpleNamespace(
        site=SITE, journal=None, fleet=Fleet(), members=members, commands=Commands(), abandon=threading.Event()
    )
    return HeldDevices(catalog.workload(workload, SITE), cohort, Coverage())


def test_an_early_slice_waits_for_a_late_one_but_not_for_a_broken_one():
    held = holding("burn", early="a", late="a", broken="a")
    payload, barriers = catalog.workload("burn", SITE).payload, held.barriers(held.cohort.members)
    with ThreadPoolExecutor(3) as pool:
        *sound, broken = (pool.submit(held.shell(*each).run_payload, payload) for each in barriers.items())

    assert [each.result() for each in sound] == [{}, {}]
    assert held.cohort.commands.events[:2] == ["early is warm", "late is warm"]
    with pytest.raises(PayloadError):
        broken.result()


def test_slices_are_started_card_by_card_and_a_lone_one_waits_for_nobody():
    held = holding("burn", first="a", lone="b", second="a")
    barriers = {member.name: barrier for member, barrier in held.barriers(held.cohort.members).items()}

    assert list(barriers) == ["first", "second", "lone"]
    assert barriers["first"] is barriers["second"] is not None
    assert barriers["lone"] is None
