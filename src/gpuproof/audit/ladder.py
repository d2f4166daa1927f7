"""First warning, second warning, stop: for work whose GPUs are all idle."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from gpuproof.audit.activity import GpuActivity, Idleness, PodKey
from gpuproof.audit.live import Live, is_in_scope, key_of
from gpuproof.audit.mail import Mailer, NotSent
from gpuproof.audit.review import Review
from gpuproof.audit.stopping import Owner, stop
from gpuproof.audit.warnings import Entry, WarningLog
from gpuproof.fleet.devices import gpus_requested
from gpuproof.fleet.discovery import discover
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import Object
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.site import Site
from gpuproof.site.values import show_duration

LADDER = "idle-ladder"
FIRST, SECOND, STOP = "first warning", "second warning", "stop"
LOOK_BACK = 12  # times the whole ladder: how far back a warning counts, and so how seldom one is repeated
STEPS = 1440


@dataclass
class Work:
    """The running GPU pods of one owner, such as a Notebook or a Job."""

    owner: Owner
    user: str
    pods: list[Object]


class Ladder:
    """Warns the owners of idle GPUs twice, and then stops their work."""

    def __init__(self, site: Site, client: Client, prometheus: Prometheus, gpus: GpuActivity, log: WarningLog) -> None:
        self._site, self._settings, self._client, self._gpus, self._log = site, site.audit.ladder, client, gpus, log
        self._prometheus = prometheus
        self._evidence: dict[float, dict[PodKey, Idleness]] = {}

    def climb(self, review: Review, mailer: Mailer | None, *, enforce: bool) -> None:
        """Without a mailer, only say what is due."""
        seconds = LOOK_BACK * (self._settings.stop_after + self._settings.notebook_allowance)
        since = self._gpus.idle_since(seconds, min(seconds / STEPS, self._settings.first_warning / 4), self._now)
        entries = self._log.entries()
        for work in self._running_work():
            if not all(key_of(pod) in since for pod in work.pods):
                continue
            # Work that resumed after a warning starts again from the first warning.
            # So does a restarted pod, though it has its predecessor's name and perhaps its GPU.
            started = max(datetime.fromisoformat(pod["status"]["startTime"]).timestamp() for pod in work.pods)
            began = max(started, *(since[key_of(pod)] for pod in work.pods))
            warned = {entry.kind: entry for entry in entries if entry.uid == work.owner.uid and entry.seconds > began}
            step = self._next_step(work, warned)
            if not step or self._now - started < (needed := self._idle_needed(work, step)):
                continue
            if not self._is_idle(work, self._evidence_for(needed)):
                continue
            if not mailer or (step == STOP and not enforce):
                review.actions.append(f"Due, and not done: the {step} of {work.owner}.")
                continue
            try:
                review.actions.append(
                    self._stop(work, mailer, review) if step == STOP else self._warn(work, step, mailer, review)
                )
            except (NotSent, ApiError) as reason:
                review.failures.append(f"the {step} of {work.owner}: {reason}")

    @cached_property
    def _now(self) -> float:
        return self._prometheus.newest()

    def _running_work(self) -> list[Work]:
        live, pods = Live(self._client, self._site.audit), defaultdict(list)
        # On a shared GPU, a busy pod can read as idle.
        shared = {
            (pool.node, pool.kind.resource)
            for pool in discover(self._client, self._site).pools
            if not pool.kind.is_exclusive
        }
        for pod in live.pods.values():
            if gpus_requested(pod["spec"]) or pod["spec"].get("resourceClaims"):
                pods[Owner.of(key_of(pod)[0], live.top_owner(pod))].append(pod)
        return [
            Work(owner, live.user_of(own[0]), own)
            for owner, own in pods.items()
            if all(
                pod["status"]["phase"] == "Running"
                and not any((pod["spec"]["nodeName"], resource) in shared for resource in gpus_requested(pod["spec"]))
                and is_in_scope(self._settings, owner.namespace, pod["spec"]["nodeName"], live.user_of(pod))
                for pod in own
            )
        ]

    def _next_step(self, work: Work, warned: dict[str, Entry]) -> str | None:
        """Each step waits its full time after the last one's mail, however long the idleness has lasted."""
        settings = self._settings
        if FIRST not in warned or (STOP in warned and warned[STOP].seconds > warned[FIRST].seconds):
            return FIRST
        second = warned.get(SECOND)
        if not second or second.seconds < warned[FIRST].seconds or (self._may_stop(work) and not second.announces_stop):
            return (
                SECOND
                if self._now - warned[FIRST].seconds >= settings.second_warning - settings.first_warning
                else None
            )
        is_due = self._now - second.seconds >= settings.stop_after - settings.second_warning
        return STOP if is_due and self._may_stop(work) else None

    def _may_stop(self, work: Work) -> bool:
        return self._settings.stop and work.owner.stoppable is not None

    def _idle_needed(self, work: Work, step: str) -> float:
        settings = self._settings
        seconds = {FIRST: settings.first_warning, SECOND: settings.second_warning, STOP: settings.stop_after}[step]
        return seconds + (settings.notebook_allowance if work.owner.kind == "Notebook" else 0)

    def _evidence_for(self, seconds: float) -> dict[PodKey, Idleness]:
        if seconds not in self._evidence:
            self._evidence[seconds] = self._gpus.idleness(seconds, self._now)
        return self._evidence[seconds]

    def _is_idle(self, work: Work, evidence: dict[PodKey, Idleness]) -> bool:
        return all(
            (seen := evidence.get(key_of(pod)))
            and seen.idle >= max(seen.devices, gpus_requested(pod["spec"]).total())
            and seen.coverage >= self._site.audit.least_coverage
            for pod in work.pods
        )

    def _warn(self, work: Work, step: str, mailer: Mailer, review: Review) -> str:
        to, may_stop = [mailer.address_of(work.user)], self._may_stop(work)
        left = self._idle_needed(work, STOP) - self._idle_needed(work, step)
        self._mail(work, step, to, mailer, review, stops_in=show_duration(left) if may_stop else "", undo="")
        self._record(work, step, to=to, announces_stop=may_stop)
        return f"Sent the {step} for {work.owner} to {work.user}."

    def _stop(self, work: Work, mailer: Mailer, review: Review) -> str:
        if not self._is_idle(work, self._gpus.idleness(self._idle_needed(work, STOP))):
            return f"Did not stop {work.owner}, because it has just used its GPU again."
        to = [mailer.address_of(work.user), *mailer.settings.administrators]
        undo = stop(self._client, work.owner)
        self._record(work, STOP)
        try:
            self._mail(work, STOP, to, mailer, review, stops_in="", undo=undo)
        except NotSent as reason:
            review.failures.append(f"the notice that {work.owner} was stopped: {reason}")
        return f"Stopped {work.owner}. To undo: {undo}"

    def _mail(self, work: Work, step: str, to: list[str], mailer: Mailer, review: Review, **values: str) -> None:
        idle_for = show_duration(self._idle_needed(work, step))
        about = {
            "user": work.user,
            "cluster": review.cluster,
            "job": str(work.owner),
            "step": step,
            "idle_for": idle_for,
        }
        mailer.send("ladder.txt", to, **about, **values)

    def _record(self, work: Work, step: str, **details: object) -> None:
        self._log.record(self._now, work.user, step, subject=str(work.owner), uid=work.owner.uid, **details)
