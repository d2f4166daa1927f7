"""Pods that were launched together: what is known of them, and their removal. `Cohort` adds the judgements."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, Problem
from gpuproof.core.records.measuring import GpuTimeRecord
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import DeviceKind, Fleet
from gpuproof.kube.cleanup import Cleanup
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import POD
from gpuproof.kube.kueue import queue_labels
from gpuproof.kube.run import LAUNCH_LABEL, Run, random_name
from gpuproof.pods import timeline
from gpuproof.pods.autoscaler_events import with_autoscaling
from gpuproof.pods.commands import Commands
from gpuproof.pods.diagnosis import diagnose
from gpuproof.pods.evidence import gather_evidence
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.pods.node_errors import PULLS_THROTTLED
from gpuproof.pods.node_watch import NodeWatch
from gpuproof.pods.queueing import Queueing
from gpuproof.pods.quota_watch import QuotaWatch
from gpuproof.pods.tracker import Tracker
from gpuproof.safety.gate import Permit
from gpuproof.safety.waiting_tenants import Holdings
from gpuproof.site.values import show_duration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LaunchId:
    """The name and the labels that tell one launch's objects from the rest of the run's."""

    run: Run
    tag: str = field(default_factory=lambda: random_name(4))
    journal: Journal | None = None  # for a launch that reports to another check than the one whose gate it passed

    @property
    def name(self) -> str:
        return f"{self.run.prefix}-{self.tag}"

    @property
    def labels(self) -> dict[str, str]:
        return {LAUNCH_LABEL: self.tag}

    @property
    def pod_labels(self) -> dict[str, str]:
        return self.labels | queue_labels(self.run.site)

    @property
    def selector(self) -> str:
        return f"{self.run.selector},{LAUNCH_LABEL}={self.tag}"

    def cleanup(self, members: list[Member]) -> Cleanup:
        return Cleanup(self.run.client, self.run.id, {member.namespace for member in members}, self.tag)


class Launch:
    """The facts about one launch's members, from its admission by the gate until its removal."""

    noun = "pods"

    def __init__(
        self, launch_id: LaunchId, members: list[Member], permit: Permit, tracker: Tracker, cleanup: Cleanup
    ) -> None:
        self.id, self.run, self.site = launch_id, launch_id.run, launch_id.run.site
        self.permit, self.journal, self.keep = permit, launch_id.journal or permit.gate.journal, permit.gate.keep
        self.fleet = permit.fleet or Fleet()
        self.launched = members
        self.members = members  # without those that a failure has left of no further use
        self.abandon = threading.Event()
        self.client = self.run.client.variant(abandon=self.abandon)
        self.commands = Commands(self.client, self.site)
        self.tracker, self._cleanup = tracker, cleanup
        self.node_watch: NodeWatch | None = None
        self._blamed: list[Member] = []
        self.queueing = Queueing(self.client, self.site, members, self.fleet, self.journal)
        self.quotas = QuotaWatch(self.client, members, self.journal)
        self._closed = self._given_back = False
        self._deleted_at: dict[str, float] = {}  # by the member's name
        self._releasing = threading.Lock()

    def kind_of(self, member: Member) -> DeviceKind:
        return self.fleet.kind_at(member.node, member.placement)

    def unready(self) -> dict[Member, Finding]:
        return dict(self._diagnoses(self.members))

    def diagnosis_of(self, member: Member) -> Finding | None:
        return dict(self._diagnoses([member])).get(member)

    def wait_until_settled(self) -> None:
        """Until all are ready at once, or those that are not have shown that they will not be."""
        stuck: set[tuple[Member, str]] = set()
        unchanged_since = time.monotonic()

        def is_settled() -> bool:
            nonlocal stuck, unchanged_since
            if self.tracker.error:
                return True
            now_stuck = set()
            # The newest come first: one that is still starting ends the look, which keeps a large class cheap.
            for member, found in self._diagnoses(reversed(self.members)):
                if found.outlook is Outlook.STARTING:
                    unchanged_since = time.monotonic()
                    return False
                if found.outlook is Outlook.STUCK:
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
        self.queueing.note_unqueued()
        for member in self.members:
            member.pull_was_cached |= self.fleet.has_image(member.node, member.image)
            member.node_is_new |= bool(member.placement.autoscaled) and member.node not in self.fleet.nodes
        if throttled := sum(PULLS_THROTTLED in " ".join(member.pull_failures.values()) for member in self.members):
            self.journal.note(f"{throttled} {self.noun} met '{PULLS_THROTTLED}' at first.")
        if skewed := timeline.skewed_nodes(self.members):
            self.journal.note(f"The clock of {', '.join(skewed)} is a minute or more off ours. Timings use only ours.")

    def holdings(self) -> Holdings:
        leaving = self._closed and not self.keep
        held = [] if leaving else [member for member in self.launched if member.name not in self._deleted_at]
        return {(node, member.placement.resource) for member in held if (node := member.node)}

    def release(self, members: list[Member]) -> None:
        """Delete plain pods whose work is done, from any thread. `remove` makes sure that they have gone."""
        if self.keep:
            return
        with self._releasing:
            # The tracker would take our deletion for someone else's, so the record gets copies that it does not follow.
            self.launched = [copy(member) if member in members else member for member in self.launched]
            self.members = [member for member in self.members if member not in members]
        for member in (member for member in members if member.pod):
            with suppress(ApiError):
                self.client.delete(POD, member.pod or {})
                self._deleted_at[member.name] = time.monotonic()

    def give_back(self) -> None:
        """For the gate: a waiting tenant or a strained cluster comes before the check, and before --keep."""
        was_kept, self.keep = self._closed and self.keep, False
        if was_kept or not (self._closed or self._given_back):
            self._given_back = True
            self.abandon.set()
            self.tracker.stop()
            gather_evidence(self.run.client, list(self._blamed), self.journal)
            self._cleanup.delete()
            self._deleted_at = dict.fromkeys((m.name for m in self.launched), time.monotonic()) | self._deleted_at

    def remove(self, *, interrupted: bool = False) -> None:
        """Record and gather evidence, then delete. After Ctrl-C, that is left to the final clean-up."""
        if self._closed:
            return
        self._closed = True
        self.tracker.stop()
        try:
            self.journal.record(timeline.as_record(self.launched, self.noun))
            self._record_gpu_time()
            if not interrupted:
                gather_evidence(self.run.client, self._blamed, self.journal)
                if not self.keep:
                    self._delete()
                    self.permit.gate.release(self.permit)
        finally:
            if self.node_watch:
                self.node_watch.stop()

    def _record_gpu_time(self) -> None:
        now, held = time.monotonic(), [m for m in self.launched if m.placement.count and "scheduled" in m.marks]
        seconds = sum((self._deleted_at.get(m.name, now) - m.marks["scheduled"]) * m.placement.count for m in held)
        if held:
            self.journal.record(
                GpuTimeRecord(
                    devices=sum(member.placement.count for member in held),
                    held_minutes=round(seconds / 60, 4),
                    work_minutes=round(self.commands.device_seconds_at_work / 60, 4),
                )
            )

    def _delete(self) -> None:
        timeout = self.site.timeouts.cleanup
        log.info("deleting the %s of %s", self.noun, self.id.name)
        # A journal of its own, since an interruption must not cut the clean-up short.
        if remaining := self._cleanup.remove(timeout, Journal(self.journal.progress)):
            summary = f"{len(remaining)} objects were still there {show_duration(timeout)} after deletion"
            raise CheckFailed(Problem("leftover", summary, subjects=[str(found) for found in remaining]))

    def _diagnoses(self, members: Iterable[Member]) -> Iterator[tuple[Member, Finding]]:
        nodes = self.node_watch.nodes if self.node_watch else {}
        for member in (member for member in members if not member.is_ready):
            held_back = self.queueing.explain(member) or self.quotas.explain(member)
            finding = diagnose(member, self.quotas.sharing(member), nodes.get(member.node or ""))
            yield member, held_back or with_autoscaling(finding, member, nodes, self.site)
