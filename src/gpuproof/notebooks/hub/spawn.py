"""One user's spawn, from its request until it is ready, has failed, or is cancelled before the hub can fail it."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gpuproof.core.outcome import NotVerified
from gpuproof.kube.kinds import condition_of
from gpuproof.notebooks.hub.api import HubApi, HubError
from gpuproof.notebooks.hub.budget import Budget, Exhausted
from gpuproof.notebooks.hub.findings import EXHAUSTED, INTERRUPTED, at_the_server_limit, blame_spawn, withheld
from gpuproof.notebooks.hub.tracker import HubTracker
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.evidence import MOST_EXAMPLES, read_log
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.site.values import show_duration

SHARE_OF_A_TIMEOUT = 0.8
CHART_TIMEOUTS = {"start_timeout": 300, "http_timeout": 30}
TICK, TICK_BEFORE_THE_POD = 0.1, 0.02
# Seconds between questions to the hub: while its answer is about to change, and otherwise. Each slows every spawn.
SOON, NOW_AND_THEN = 0.75, 3.0
SECONDS_BETWEEN_DIAGNOSES, SECONDS_FOR_A_LOG = 1.0, 1.5
QUOTED_LINES = 5


class Ending(Enum):
    """How one request for a server ended."""

    READY = auto()
    FAILED = auto()  # by the hub's count
    GIVEN_UP = auto()
    WITHHELD = auto()  # it was not requested
    AGAIN = auto()


@dataclass
class Spawning:
    """What the spawns of one launch share."""

    cohort: Cohort
    tracker: HubTracker
    api: HubApi
    budget: Budget
    halted: Finding | None = None  # for the members that have not been asked for yet
    last_success: float = 0.0
    logs_kept: list[str] = field(default_factory=list)


class Spawn:
    """`run` blocks, in a thread of the member's own. It never returns while the hub could still fail the spawn."""

    def __init__(self, launch: Spawning, member: Member, inspect: Callable[[Member], None] | None = None) -> None:
        self._launch, self._member, self._user, self._inspect = launch, member, member.name, inspect
        self._cohort, self._api, self._budget = launch.cohort, launch.api, launch.budget
        self._is_pending = False
        self._held = ExitStack()  # the turn, and later perhaps the scout's place
        self._stuck: tuple[str, float] | None = None  # the cause, and since when
        self._began = self._pending_at = 0.0
        self.failure: str | None = None  # the hub's words

    def run(self) -> Ending:
        if not self._launch.halted:
            self._api.add_user(self._user)
        while True:
            with self._held:
                try:
                    ending = self._request() or self._follow()
                finally:
                    if self._is_pending:
                        self._let_go()
            if ending is not Ending.AGAIN:
                return ending

    def _request(self) -> Ending | None:
        member, cohort, settings = self._member, self._cohort, self._api.settings
        self._held.enter_context(self._budget.turn)
        try:
            while not (self._launch.halted or self._budget.begin(self._user, settings.spawns_at_once)):
                self._pause(TICK)
        except Exhausted:
            self._launch.halted = EXHAUSTED
        if self._launch.halted or cohort.abandon.is_set() or cohort.journal.interruption:
            self._budget.withdraw(self._user)
            self._pause(0)
            member.failure = self._launch.halted
            return Ending.WITHHELD
        self._launch.tracker.expect(member)
        self._began = self._pending_at = time.monotonic()
        member.marks.setdefault("requested", self._began)
        self._is_pending = True
        reply = self._api.spawn(self._user, settings.user_options)
        member.marks.setdefault("submitted", time.monotonic())
        # A hook of the hub can end a spawn with any status, and a hub before 6 counts that as a failure.
        if reply.status not in (401, 403, 404, 429) or (not reply.retry_after and self._api.why_it_failed(self._user)):
            return None
        self._is_pending = False
        self._budget.withdraw(self._user)
        if reply.status != 429:
            raise HubError(f"the hub does not start a server for our user {self._user}: {reply}", reply)
        if not reply.retry_after:
            member.failure = self._launch.halted = at_the_server_limit(self._api, reply, len(cohort))
            return Ending.WITHHELD
        if self._began + reply.retry_after - member.marks["requested"] > cohort.site.timeouts.ready:
            member.failure = self._launch.halted = withheld("its limit of pending spawns stayed reached", str(reply))
            return Ending.WITHHELD
        cohort.journal.note("The hub was at its limit of pending spawns (HTTP 429), and we waited as long as it asked.")
        self._pause(reply.retry_after)
        return Ending.AGAIN

    def _follow(self) -> Ending:
        member, has_pod, is_scout = self._member, False, False
        asked_at = diagnosed_at = self._began
        running_since: float | None = None
        while True:
            self._pause(TICK if has_pod else TICK_BEFORE_THE_POD)
            now = time.monotonic()
            if member.pod and not has_pod:
                has_pod = True
                self._pod_exists()
            if running_since is None and condition_of(member.pod or {}, "Ready").get("status") == "True":
                running_since = asked_at = now  # the hub has yet to reach the server
            timeout = "start_timeout" if running_since is None else "http_timeout"
            waited = now - (running_since or self._began)
            if member.pod_was_deleted:
                self._budget.alarmed_at = now
            if self._api.can_cancel and (finding := self._reason_to_give_up(timeout, waited)):
                return self._give_up(finding)
            if now - asked_at >= (SOON if running_since or not has_pod else NOW_AND_THEN):
                asked_at = now
                if ending := self._ask(timeout, waited):
                    return ending
            if not (has_pod and self._api.can_cancel):
                if now - self._began > self._api.settings.start_timeout + self._cohort.site.timeouts.ready:
                    raise NotVerified(f"the hub neither starts nor ends the server of {self._user}")
                continue
            if now - diagnosed_at >= SECONDS_BETWEEN_DIAGNOSES:
                diagnosed_at = now
                if finding := self._lasting_trouble():
                    return self._give_up(finding)
            # The site file may overstate a timeout. Past the chart's, one spawn finds that out, and not all at once.
            tolerated = max(CHART_TIMEOUTS[timeout], self._budget.longest_waits.get(timeout, 0))
            if not is_scout and waited > SHARE_OF_A_TIMEOUT * tolerated and not (is_scout := self._become_the_scout()):
                return self._start_over(timeout)

    def _pod_exists(self) -> None:
        """From here on it fails only by a timeout."""
        if self._api.can_cancel:
            self._budget.is_safe(self._user)
        self._held.close()
        if self._inspect and self._api.can_cancel:  # or else nothing can be done until it is ready
            self._inspect(self._member)

    def _ask(self, timeout: str, waited: float) -> Ending | None:
        sent, server = time.monotonic(), self._api.server(self._user)
        if server is None:
            return self._has_ended()
        if server.get("ready"):
            self._is_pending = False
            self._budget.reset(self._user, self._pending_at)
            self._launch.last_success = time.monotonic()
            self._launch.tracker.is_served(self._member)
            return Ending.READY
        if server.get("pending") == "spawn":
            self._pending_at = sent
            self._budget.longest_waits[timeout] = max(waited, self._budget.longest_waits.get(timeout, 0))
        return None

    def _has_ended(self) -> Ending:
        """With no word of a failure it may still have been one, which a hub forgets when it restarts."""
        self.failure = self._api.why_it_failed(self._user)
        self._is_pending = False
        self._budget.fail(self._user)
        self._launch.halted = withheld("another spawn had failed")
        if self._member.pod:  # the hub's word can come before the watch shows that the pod has gone
            self._budget.alarmed_at = time.monotonic()
        blame_spawn(self._cohort, self._member, self.failure)
        self._launch.tracker.forget(self._member)
        return Ending.FAILED

    def _reason_to_give_up(self, timeout: str, waited: float) -> Finding | None:
        limit = SHARE_OF_A_TIMEOUT * getattr(self._api.settings, timeout)
        if not (self._member.failure or waited > limit or self._budget.alarmed_at > self._began):
            return None
        found = self._cohort.diagnosis_of(self._member) or INTERRUPTED
        # One that is cancelled only for another's sake may be in a passing state, such as a claim that is yet to bind.
        has_lasted = self._member.failure or waited > min(limit, self._cohort.site.timeouts.settle)
        if found.outlook is Outlook.FINAL or (has_lasted and found.outlook is not Outlook.STARTING):
            return found
        if waited <= limit:
            return INTERRUPTED
        late = f"cancelled after {show_duration(limit)}, which is 80% of notebooks.hub.{timeout}"
        advice = f"look at the pod's log and events; if it is only slow, raise {timeout} in the hub and the site file"
        return replace(found, words="\n".join(filter(None, [found.words, late])), advice=advice)

    def _lasting_trouble(self) -> Finding | None:
        """As on any platform: stuck for `timeouts.settle`, while no other member gets ready either."""
        found, now = self._cohort.diagnosis_of(self._member), time.monotonic()
        if not found or found.outlook is Outlook.STARTING:
            self._stuck = None
            return None
        if not self._stuck or self._stuck[0] != found.cause:
            self._stuck = found.cause, now
        lasted = now - max(self._stuck[1], self._launch.last_success)
        return found if lasted >= self._cohort.site.timeouts.settle else None

    def _become_the_scout(self) -> bool:
        if not self._budget.scout.acquire(blocking=False):
            return False
        self._held.callback(self._budget.scout.release)
        return not self._launch.halted and self._budget.risk(self._user)  # the last scout may just have timed out

    def _start_over(self, timeout: str) -> Ending:
        cohort, member = self._cohort, self._member
        cohort.journal.note(
            f"Some spawns were cancelled and requested again, in case notebooks.hub.{timeout} is longer than the hub's."
        )
        member.stopped_by_us = True
        self._cancel()
        self._held.close()
        deadline = time.monotonic() + cohort.site.timeouts.cleanup
        while member.pod or self._api.server(self._user):
            if time.monotonic() > deadline:
                member.failure = Finding("no-pod", "did not stop", outlook=Outlook.FINAL)
                return Ending.GIVEN_UP
            self._pause(SOON)
        member.stopped_by_us = False
        for mark in ("pod_created", "scheduled", "image_pulled", "running"):
            member.marks.pop(mark, None)
        return Ending.AGAIN

    def _give_up(self, finding: Finding) -> Ending:
        """The pod goes with the spawn, so what it shows is kept first."""
        member = self._member
        self._launch.tracker.forget(member)
        if self._budget.alarmed_at > self._began:
            self._launch.halted = INTERRUPTED
        elif "running" in member.marks or finding.container:
            finding = self._with_its_log(finding)
        if self._cancel():
            blame_spawn(self._cohort, member, self.failure)
            return Ending.FAILED
        member.failure = replace(finding, outlook=Outlook.FINAL)
        return Ending.GIVEN_UP

    def _with_its_log(self, finding: Finding) -> Finding:
        """A node that does not answer must not hold up the cancellation."""
        member, logs, kept = self._member, list[str](), self._launch.logs_kept
        if len(kept) >= MOST_EXAMPLES:
            return finding
        kept.append(member.name)
        reader = threading.Thread(
            target=lambda: logs.append(read_log(self._cohort.client, member, finding.container)), daemon=True
        )
        reader.start()
        reader.join(SECONDS_FOR_A_LOG)
        if not (log := "".join(logs).strip()):
            return finding
        self._cohort.journal.evidence[f"{member.name}.log"] = log
        return replace(finding, words="\n".join([*log.splitlines()[-QUOTED_LINES:], finding.words]).strip())

    def _cancel(self) -> bool:
        """Return whether the hub had been quicker, and has failed it."""
        sent, status = time.monotonic(), self._api.stop(self._user).status
        # The hub counts a timeout only once the pod has gone.
        if status == 202 and self._budget.alarmed_at > self._began:
            deadline = sent + self._cohort.site.timeouts.settle
            while self._api.server(self._user):
                if time.monotonic() > deadline:
                    return False
                time.sleep(SOON)
        if status == 400:
            return False
        self.failure = self._api.why_it_failed(self._user)
        self._is_pending = False
        if self.failure:
            self._budget.fail(self._user)
        elif status == 204:
            self._budget.reset(self._user, self._pending_at)
        else:
            self._budget.withdraw(self._user)
        return self.failure is not None

    def _let_go(self) -> None:
        """After an error or Ctrl-C, and also under --keep."""
        self._launch.tracker.forget(self._member)
        with suppress(HubError):
            if self._api.can_cancel:
                self._cancel()
        if self._is_pending:
            self._is_pending = False
            self._budget.fail(self._user, is_over=False)

    def _pause(self, seconds: float) -> None:
        is_abandoned = self._cohort.abandon.wait(seconds)
        self._cohort.permit.require()
        if error := self._launch.tracker.error:
            raise error
        if is_abandoned:
            raise NotVerified("the launch was abandoned")
