"""The pods that hold a workload's devices, all at once so that each has a different one."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Self

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, some
from gpuproof.fleet.devices import DeviceKind
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.coverage import Coverage, cover, node_hardware, nodes_with_gpu_tenants, wholly_held
from gpuproof.perf.judges import ANY_CPU
from gpuproof.perf.known_limits import Limits, limits_on
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.shell import PodShell
from gpuproof.pods.together import Barrier
from gpuproof.site.lifetimes import require_time_for
from gpuproof.site.values import parse_quantity
from gpuproof.workloads import Workload
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.catalog import PayloadWorkload


class HeldDevices:
    """A cohort with a pod on each device, and which of its members will run the workload."""

    def __init__(self, workload: Workload, cohort: Cohort, coverage: Coverage) -> None:
        self._workload, self._site, self._journal = workload, cohort.site, cohort.journal
        self.cohort, self.coverage, self.fleet = cohort, coverage, cohort.fleet
        self.members: list[Member] = []
        self.covered = 0
        self._working_on_card: Counter[str] = Counter()

    @classmethod
    def take(cls, cluster: Cluster, workload: Workload) -> Self:
        require_time_for(cluster.site, f"perf.{workload.name}.duration")
        cluster.gate.take_fleet()
        coverage = cover(cluster.read_fleet(), workload, cluster.site.limits.max_gpus, cluster.journal)
        cohort = cluster.pods.launch_on(coverage.placements, image=workload.image, adjust=workload.pod_spec)
        cohort.continue_after_failures().assert_all_ready()
        held = cls(workload, cohort, coverage)
        held._identify()
        held.fleet = cluster.gate.read_fleet()  # anew, now that no one else can take what we hold
        held._choose_members()
        return held

    def shell(self, member: Member, barrier: Barrier | None = None) -> PodShell:
        return PodShell(self.cohort, member, self._workload.timeout, barrier)

    def barriers(self, members: list[Member]) -> dict[Member, Barrier | None]:
        """A card's slices share its power, so they burn together. They come card by card, so that threads suffice."""
        on_card = defaultdict(list)
        for member in (member for member in members if member in self.cohort.members):
            on_card[self.card(member)].append(member)
        is_burn = isinstance(self._workload, PayloadWorkload) and self._workload.name == "burn"
        barriers: dict[Member, Barrier | None] = {}
        for slices in on_card.values():
            barriers |= dict.fromkeys(slices, Barrier(self.cohort, slices) if is_burn and len(slices) > 1 else None)
        return barriers

    def device(self, member: Member) -> str:
        if self._workload.scope in ("gpus", "node"):
            return str(member.node)
        if self._workload.scope == "card":
            return self.card(member)
        return str(member.devices[0]["uuid"]) if member.devices else f"the device of {member.name}"

    def card(self, member: Member) -> str:
        return str(member.devices[0]["card_uuid"]) if member.devices else member.name

    def kind(self, member: Member) -> DeviceKind:
        return self.cohort.kind_of(member).as_reported(member.devices)

    def hardware(self, member: Member, model: str | None = None) -> str:
        """What its figures are filed under. `model` stands in for the one that the device reports."""
        kind, scope = self.kind(member), self._workload.scope
        if scope == "node":
            return node_hardware(self.fleet, str(member.node), model)
        if self._site.device == "cpu" and isinstance(self._workload, PayloadWorkload):
            return ANY_CPU
        kind = replace(self.cohort.kind_of(member), model=model) if model else kind
        name = {"gpus": f"{member.placement.count} x {kind.model}", "card": kind.model}.get(scope, kind.hardware)
        return name + self.limits(member).unlike_its_model(self._workload.name)

    def limits(self, member: Member) -> Limits:
        models = self.kind(member).model, self.cohort.kind_of(member).model
        return limits_on(self._site.perf.known_limits, str(member.node), *models)

    def is_beside_tenants(self, member: Member) -> bool:
        """Whether someone else's slice may be on the card, whose clocks and power all its slices share."""
        uses_the_card = self._site.device != "cpu" or not isinstance(self._workload, PayloadWorkload)
        if not (uses_the_card and self.kind(member).is_slice) or member.node not in nodes_with_gpu_tenants(self.fleet):
            return False
        ours = wholly_held([(self.card(each), self.kind(each)) for each in self.cohort.members])
        return self.card(member) not in ours

    def neighbours(self, member: Member) -> dict[str, int]:
        return {
            "ours_on_the_card": self._working_on_card[self.card(member)] - 1,
            "others_on_the_node": sum(pool.used_by_others for pool in self.fleet.pools if pool.node == member.node),
        }

    def report_cpu_manager(self) -> None:
        """The static policy shows in a pod as exactly the CPUs that it asked for. Asking the kubelet needs far more."""
        wanted = parse_quantity(self._workload.cpu or self._site.pods.cpu)

        def has_own_cpus(member: Member) -> bool:
            with suppress(PayloadError):
                return count_allowed_cpus(self.shell(member).run("cat", "/proc/self/status")) == wanted
            return False

        pinned = self.cohort.each(has_own_cpus, "the CPU sets", self.members)
        shared = sorted({str(member.node) for member, has_own in pinned.items() if not has_own})
        self._journal.note(
            f"{self._workload.name} wants the static CPU manager. "
            + (f"It got no CPUs of its own on {some(shared)}, so its times vary more." if shared else "It had it.")
        )

    def _choose_members(self) -> None:
        held = self._spare_tenants() if self._workload.stresses else self.cohort.members
        if self._workload.scope == "gpus":
            held = self._without_slices(held)
        self.covered = len(held)
        # Replicas of a shared device are all held, but only one of them works.
        same = self.card if self._workload.scope == "card" else self.device
        self.members = list({same(member): member for member in held}.values())
        self._working_on_card = Counter(map(self.card, self.members))

    def _identify(self) -> None:
        def look(member: Member) -> None:
            try:
                member.devices = self.cohort.commands.run(member, Payload("devices"))["devices"]
            except PayloadError as error:
                if error.cause != "no-python":
                    raise
                self._journal.note(f"{member.image} has no Python to read UUIDs with, so devices are named by pod.")

        claimants = [member for member in self.cohort.members if member.placement.count]
        self.cohort.each(look, "the devices' UUIDs", claimants)
        if claimants and (isinstance(self._workload, PayloadWorkload) or any(m.devices is not None for m in claimants)):
            # A pod that shows no device is left to the probe, which says why.
            for member in (member for member in claimants if not member.devices):
                member.devices = None
            self.cohort.assert_distinct_devices()

    def _spare_tenants(self) -> list[Member]:
        members, shared = self.cohort.members, nodes_with_gpu_tenants(self.fleet)
        kinds = {member: self.cohort.kind_of(member) for member in members if self.fleet.knows_sharing_on(member.node)}
        exclusive = {member: kind for member, kind in kinds.items() if kind.is_exclusive}
        ours = wholly_held([(self.card(member), kind) for member, kind in exclusive.items()])
        ours |= {
            self.card(member) for member, kind in exclusive.items() if not (kind.is_slice or _sees_a_slice(member))
        }
        safe = [member for member in members if member.node not in shared or self.card(member) in ours]
        if spared := len(members) - len(safe):
            self.coverage.busy += spared
            reason = f"{spared} devices may share a card with someone else's pod, so {self._workload.name} spared them"
            if not safe:
                raise NotVerified(reason)
            self._journal.could_not_verify(reason)
        return safe

    def _without_slices(self, members: list[Member]) -> list[Member]:
        """Without labels, a node's slices look like whole GPUs until a pod holds them."""
        whole = [member for member in members if not _sees_a_slice(member)]
        self.coverage.offered -= len(members) - len(whole)
        if not whole:
            raise NotApplicable("no node offers several whole GPUs")
        return whole


def _sees_a_slice(member: Member) -> bool:
    return any(device["uuid"].startswith("MIG-") for device in member.devices or [])


def count_allowed_cpus(status: str) -> int:
    listed = re.search(r"^Cpus_allowed_list:(.*)$", status, re.MULTILINE)
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed[1] if listed else "")
    return sum(int(last or first) - int(first) + 1 for first, last in spans)
