"""Pods that were launched together, and what a check can assert about them."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.fleet.devices import DeviceKind, Fleet
from gpuproof.fleet.discovery import discover
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.run import LAUNCH_LABEL, Run
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods import timeline
from gpuproof.pods.commands import Commands
from gpuproof.pods.diagnosis import NOT_FAULTS, PULLS_THROTTLED, diagnose, wrong_devices
from gpuproof.pods.evidence import gather_evidence
from gpuproof.pods.follow_up import with_cluster_facts
from gpuproof.pods.grouping import REMEDIES, group
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.node_watch import NodeWatch
from gpuproof.pods.tracker import Tracker
from gpuproof.safety.gate import Permit
from gpuproof.safety.waiting_tenants import Holdings
from gpuproof.site.values import show_duration
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, require_device

MOST_COMMANDS = 256
DEVICE_CAUSES = ("wrong-results", "ecc-errors", "payload-hung")
IMAGE_CAUSES = ("no-kernel-image", "driver-too-old")
Outcome = TypeVar("Outcome")


class Cohort:
    noun = "pods"

    def __init__(self, run: Run, tag: str, members: list[Member], permit: Permit) -> None:
        self.run, self.site, self.permit, self.journal = run, run.site, permit, permit.gate.journal
        self.fleet = permit.fleet or Fleet()
        self.launched = members
        self.members = members  # without those that `continue_after_failures` has set aside
        self.abandon = threading.Event()
        self.client = run.client.variant(abandon=self.abandon)
        self.commands = Commands(self.client, self.site)
        self.guard: NodeWatch | None = None
        self.keep = permit.gate.keep
        self._cleanup = Cleanup(run.client, run.id, {member.namespace for member in members}, tag)
        self._tracker = Tracker(run.client, members, f"{run.selector},{LAUNCH_LABEL}={tag}")
        self._blamed: list[Member] = []
        self._sharing_a_quota = Counter(member.namespace for member in members)
        self._goes_on = self._closed = self._given_back = False

    def continue_after_failures(self) -> Self:
        """From now on a failure goes into the journal, and the members that still work are checked further."""
        self._goes_on = True
        return self

    def stop_at_failures(self) -> None:
        self._goes_on = False

    @property
    def time_to_ready(self) -> timeline.Percentiles:
        """From each create request. It exists only for a whole cohort, so that no straggler can be left out."""
        self.assert_all_ready()
        return timeline.by_phase(self.members)["ready"]

    @step
    def assert_all_ready(self) -> None:
        """All are ready now, and none has restarted, stopped or been replaced."""
        self.journal.raise_if_interrupted()
        if self._tracker.error:
            raise self._tracker.error
        self.drop(self._unready())

    @step
    def assert_in_time(self) -> None:
        """Within `scale.ready_p90`, `scale.phase_limits` and `scale.node_limits`."""
        self.assert_all_ready()
        self.probe_devices()
        phases = timeline.by_phase(self.members)
        for phase in self.site.scale.phase_limits.keys() - phases.keys():
            self.journal.note(f"None of the {self.noun} had a {phase} phase, so its limit did not apply.")
        self.fail(timeline.lateness(self.members, self.site.scale))

    @step
    def assert_distinct_devices(self) -> None:
        """Each sees exactly what it claimed, and no exclusive device is in two of them."""
        self.probe_devices()
        self.drop(
            {member: finding for member in self.members if (finding := wrong_devices(member, self.kind_of(member)))}
        )
        holders = defaultdict(list)
        for member in (member for member in self.members if self.kind_of(member).is_exclusive):
            for device in member.devices or []:
                holders[device["uuid"]].append(member)
        shared = {uuid: sharers for uuid, sharers in holders.items() if len(sharers) > 1}
        problems = []
        for uuid, sharers in shared.items():
            nodes = sorted({str(member.node) for member in sharers})
            if self.fleet.knows_sharing_on(nodes[0]):
                summary = f"the exclusive device {uuid} is in {len(sharers)} {self.noun}"
                names = [member.name for member in sharers]
                problems.append(Problem("device-shared", summary, REMEDIES["device-shared"], "", nodes, names))
            else:
                self.journal.could_not_verify(
                    f"our {self.noun} share devices on {nodes[0]}, and no label says whether they should; "
                    "run GPU Feature Discovery there, or set gpus.unlabelled_are_exclusive"
                )
        self.fail(problems)
        self._set_aside(member for sharers in shared.values() for member in sharers[1:])

    @step
    def assert_computed(self) -> None:
        """Each computed a verified product on its device. An image without torch leaves this unverified."""
        self.probe_devices()
        if images := sorted({member.image for member in self.members if not member.computed}):
            self.journal.could_not_verify(f"nothing was computed in {', '.join(images)}, which has no torch")

    @step
    def assert_devices_come_back(self) -> None:
        """Remove the cohort; its devices must then be on offer again."""
        if self.keep:
            return self.journal.note("With --keep, the devices were not given back.")
        self.remove()
        before = {
            pool.key: pool.allocatable for pool in self.fleet.pools if pool.node in {m.node for m in self.members}
        }
        short: list[str] = []

        def are_back() -> bool:
            # Its pods are gone by now, so what others hold there, in this run or not, is no concern of it.
            now = {pool.key: pool.allocatable for pool in discover(self.client, self.site, self.run.id).pools}
            short[:] = [key for key, count in before.items() if now.get(key, 0) < count]
            return not short

        if not wait_for("the devices to come back", are_back, self.site.timeouts.settle, self.journal, every=3):
            nodes = sorted({key.split()[0] for key in short})
            summary = "fewer devices are on offer than before the launch"
            raise CheckFailed(Problem("devices-not-freed", summary, REMEDIES["device-admission"], nodes=nodes))
        return None

    def kind_of(self, member: Member) -> DeviceKind:
        return self.fleet.kind_at(member.node, member.placement)

    def probe_devices(self) -> None:
        """Learn each member's devices, once."""
        self.assert_all_ready()
        probe = Payload("probe", {"device": self.site.device})

        def look(member: Member) -> None:
            member.marks["asked"] = time.monotonic()
            result = self._ask(member, probe)
            member.marks["first_result"] = time.monotonic()
            if result["computed_on"]:
                require_device(result, self.site.device)
            member.devices, member.computed = result["devices"], bool(result["computed_on"])

        self.each(look, "the first results", [member for member in self.members if member.devices is None])

    def each(
        self, work: Callable[[Member], Outcome], what: str, members: list[Member], threads: int = MOST_COMMANDS
    ) -> dict[Member, Outcome]:
        """Work on members in parallel. Those whose payload fails then fail the check together, grouped by cause."""
        findings: dict[Member, Finding] = {}
        outcomes: dict[Member, Outcome] = {}

        def attempt(member: Member) -> None:
            try:
                outcomes[member] = work(member)
            except PayloadError as error:
                findings[member] = self.explain(member, error, what)

        in_parallel(attempt, members, min(len(members), threads), self.journal, what, self.abandon)
        self.drop(findings | self._unready())  # a pod that died explains its failed command
        return {member: outcomes[member] for member in members if member in outcomes}

    def explain(self, member: Member, error: PayloadError, what: str) -> Finding:
        """Members are grouped by the summary, so it names what is to blame."""
        blamed = ""
        if member.devices and error.cause in DEVICE_CAUSES:
            blamed = f" on {', '.join(device['uuid'] for device in member.devices)}"
        elif error.cause in IMAGE_CAUSES:
            blamed = f" in {member.image} on {self.kind_of(member).model}"
        return Finding(error.cause, f"failed while we waited for {what}{blamed}", str(error))

    def fail_with(self, findings: dict[Member, Finding]) -> None:
        """Group the findings, and keep those members' evidence."""
        if not findings:
            return
        self._blamed += [member for member in findings if member not in self._blamed]
        size = len(self.launched)
        grouped = group(with_cluster_facts(findings, self.run, self.fleet, size), size, self.noun)
        gaps = [f"{each.summary} ({each.words})" for each in grouped if each.cause in NOT_FAULTS]
        self.journal.raise_if_interrupted()
        for gap in gaps:
            self.journal.could_not_verify(gap)
        self.fail(each for each in grouped if each.cause not in NOT_FAULTS)
        if gaps and not self._goes_on:
            raise NotVerified(gaps[0])

    def drop(self, findings: dict[Member, Finding]) -> None:
        """Fail with findings that leave their members of no further use."""
        self.fail_with(findings)
        self._set_aside(findings)
        if not self.members:
            fail_on(self.journal.problems)
            raise NotVerified(self.journal.gaps[-1])

    def fail(self, problems: Iterable[Problem]) -> None:
        self.journal.raise_if_interrupted()  # pods that we gave back look like failures
        (self.journal.fail if self._goes_on else fail_on)(problems)

    def _set_aside(self, members: Iterable[Member]) -> None:
        if self._goes_on and (unusable := set(members)):
            self.members = [member for member in self.members if member not in unusable]

    def wait_until_settled(self) -> None:
        """Until all are ready at once, or those that are not have shown that they will not be."""
        stuck: set[tuple[Member, str]] = set()
        unchanged_since = time.monotonic()

        def is_settled() -> bool:
            nonlocal stuck, unchanged_since
            if self._tracker.error:
                return True
            now_stuck = set()
            # The newest come first: one that is still moving ends the look, which keeps a large class cheap.
            for member, found in self._diagnoses(reversed(self.members)):
                if found.outlook == "moving":
                    unchanged_since = time.monotonic()
                    return False
                if found.outlook == "stuck":
                    now_stuck.add((member, found.cause))
            if now_stuck != stuck:  # such as volumes that bind slowly, but one after another
                stuck, unchanged_since = now_stuck, time.monotonic()
            return not stuck or time.monotonic() - unchanged_since >= self.site.timeouts.settle

        def state() -> str:
            return f"{sum(member.is_ready for member in self.members)} of {len(self.members)} ready"

        if not wait_for(
            f"the {self.noun}", is_settled, self.site.timeouts.ready, self.journal, state=state, every=0.25
        ):
            self.journal.note(f"Gave up after timeouts.ready ({show_duration(self.site.timeouts.ready)}).")
        for member in self.members:
            member.pull_was_cached |= self.fleet.has_image(member.node, member.image)
        if throttled := sum(PULLS_THROTTLED in " ".join(member.pull_failures.values()) for member in self.members):
            self.journal.note(f"{throttled} {self.noun} met '{PULLS_THROTTLED}' at first.")
        if skewed := timeline.skewed_nodes(self.members):
            self.journal.note(f"The clock of {', '.join(skewed)} is a minute or more off ours. Timings use only ours.")

    def holdings(self) -> Holdings:
        leaving = self._closed and not self.keep
        return set() if leaving else {(node, m.placement.resource) for m in self.launched if (node := m.node)}

    def give_back(self) -> None:
        """For the gate: a waiting tenant or a strained cluster comes before the check, and before --keep."""
        was_kept, self.keep = self._closed and self.keep, False
        if was_kept or not (self._closed or self._given_back):
            self._given_back = True
            self.abandon.set()
            self._tracker.stop()
            gather_evidence(self.run.client, list(self._blamed), self.journal)
            self._cleanup.delete()

    def remove(self, *, interrupted: bool = False) -> None:
        """Record and gather evidence, then delete. After Ctrl-C, that is left to the final clean-up."""
        if self._closed:
            return
        self._closed = True
        self._tracker.stop()
        try:
            ready = sum(member.is_ready for member in self.launched)
            self.journal.record(
                "launch", noun=self.noun, size=len(self.launched), ready=ready, **timeline.as_record(self.launched)
            )
            if not interrupted:
                gather_evidence(self.run.client, self._blamed, self.journal)
                if not self.keep:
                    self._delete()
                    self.permit.gate.release(self.permit)
        finally:
            if self.guard:
                self.guard.stop()

    def _delete(self) -> None:
        timeout = self.site.timeouts.cleanup
        # A journal of its own, since an interruption must not cut the clean-up short.
        if remaining := self._cleanup.remove(timeout, Journal(self.journal.progress)):
            summary = f"{len(remaining)} objects were still there {show_duration(timeout)} after deletion"
            advice = "look at their finalizers, and at the controller or node that should act on them"
            raise CheckFailed(Problem("leftover", summary, advice, subjects=[str(found) for found in remaining]))

    def _ask(self, member: Member, payload: Payload) -> Result:
        return self.commands.run(member, payload)

    def _unready(self) -> dict[Member, Finding]:
        return dict(self._diagnoses(self.members))

    def _diagnoses(self, members: Iterable[Member]) -> Iterator[tuple[Member, Finding]]:
        nodes = self.guard.nodes if self.guard else {}
        for member in (member for member in members if not member.is_ready):
            yield member, diagnose(member, self._sharing_a_quota[member.namespace], nodes.get(member.node or ""))
