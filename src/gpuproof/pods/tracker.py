"""Keeps each member's state and timeline current, from a fixed number of watches."""

import time
from dataclasses import replace

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import EVENT, NOTEBOOK, POD, Kind, Object, is_deleting, name_of
from gpuproof.kube.shapes import EventSummary, WithStatus
from gpuproof.kube.watch import Listener, Watch
from gpuproof.pods.autoscaler_events import is_an_autoscalers
from gpuproof.pods.diagnosis import disruption_of, ending_in, failure_of
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.pods.node_errors import SET_UP_ERRORS

SHAPES = {EVENT: EventSummary, NOTEBOOK: WithStatus}
# These are most of a launch's events, and a pod's status says the same.
TELLING_EVENTS = ",".join(f"reason!={each}" for each in ("SuccessfulCreate", "Scheduled", "Created", "Started"))
COMBINED = "(combined from similar events): "
MOUNTS_TIMED_OUT = "Unable to attach or mount volumes"


class Tracker:
    """Follows the pods that the label selector finds. A subclass says which member a pod belongs to."""

    def __init__(self, client: Client, members: list[Member], selector: str) -> None:
        self._client, self._selector = client, selector
        self._members = {member.name: member for member in members}
        self._by_pod: dict[str, Member] = {}
        self._namespaces = sorted({member.namespace for member in members})
        self._watches: list[Watch] = []
        self._stopped = False

    def start(self) -> None:
        try:
            for kind, listener in self._listeners().items():
                self._follow(kind, listener, self._selector)
            self._follow(EVENT, self._event, "")
        except BaseException:
            self.stop()
            raise

    @property
    def error(self) -> Exception | None:
        """Set while a watch has given up retrying, when what we know may be stale."""
        return next((watch.error for watch in self._watches if watch.error), None)

    def stop(self) -> None:
        self._stopped = True
        for watch in self._watches:
            watch.stop()

    def _listeners(self) -> dict[Kind, Listener]:
        return {POD: self._pod}

    def _member_of(self, pod: Object) -> Member | None:
        return self._members.get(name_of(pod))

    def _follow(self, kind: Kind, listener: Listener, selector: str) -> None:
        def watch_in(namespace: str | None) -> None:
            fields = TELLING_EVENTS if kind is EVENT else ""
            self._watches.append(
                Watch(self._client, kind, namespace, listener, selector, fields, SHAPES.get(kind)).start()
            )

        if len(self._namespaces) > 1:
            try:
                return watch_in(None)
            except Forbidden:
                pass
        for namespace in self._namespaces:
            watch_in(namespace)
        return None

    def _pod(self, pod: Object, gone: bool, at: float) -> None:
        member = self._member_of(pod)
        if member is None or self._stopped:
            return
        self._by_pod[name_of(pod)] = member
        if member.stopped_by_us:
            member.pod = None if gone else pod
            return
        if member.failure and member.pod and member.pod["metadata"]["uid"] != pod["metadata"]["uid"]:
            return  # keep the pod that shows what went wrong, not its replacement
        member.pod = pod
        member.failure = member.failure or failure_of(member)
        if (gone or is_deleting(pod)) and not member.failure:
            member.failure, member.pod_was_deleted = _deleted(member, pod, at), True
        for container in member.container_statuses:  # a node drops events when it sends many, but never a status
            waiting, image = container.get("state", {}).get("waiting", {}), container.get("image", "")
            words = waiting.get("message", "") if waiting.get("reason") == "ErrImagePull" else ""
            if words not in member.pull_failures.get(image, ""):
                member.pull_failures[image] = words
        reached = {
            "pod_created": True,
            "scheduled": member.node is not None,
            "running": "running" in member.main_state,
            "ready": member.is_ready,
        }
        for mark in (mark for mark, is_so in reached.items() if is_so):
            member.marks.setdefault(mark, at)

    def _event(self, event: Object, gone: bool, at: float) -> None:
        about, message = event.get("involvedObject", {}), event.get("message", "").removeprefix(COMBINED)
        name = about.get("name", "")
        member = self._members.get(name) or self._by_pod.get(name) or self._members.get(name.removesuffix("-0"))
        if member is None or gone or about.get("kind") == NOTEBOOK.name:  # a Notebook only repeats its pod's events
            return
        if message in ("Error: ErrImagePull", "Error: ImagePullBackOff"):  # these would hide the registry's words
            return
        if message.startswith(MOUNTS_TIMED_OUT) and "Pod/FailedMount" in member.warnings:  # or the storage driver's
            return
        if event.get("reason") in ("Pulling", "Pulled", *SET_UP_ERRORS):  # a restarted notebook is set up anew
            member.is_set_up = event["reason"] not in SET_UP_ERRORS
        if is_an_autoscalers(event):
            member.autoscaler_event = event["reason"], message
        elif about.get("kind") == POD.name and (ending := ending_in(event)):
            # This explains more than the exit that it leads to, which may have been seen first.
            if member.failure is None or member.failure.cause in ("crash-loop", "exited"):
                member.failure = ending
        elif event.get("type") == "Warning":
            member.warnings[f"{about.get('kind')}/{event.get('reason')}"] = message
            if message.startswith('Failed to pull image "'):
                member.pull_failures[message.split('"')[1]] = message
            if event.get("reason") == "Unhealthy":
                member.probe_failures[about.get("fieldPath", "").partition("{")[2].rstrip("}")] = message
        elif event.get("reason") == "Pulled" and _is_about_main_container(member, about, message):
            member.marks.setdefault("image_pulled", at)
            member.pull_was_cached |= "already present" in message


def _is_about_main_container(member: Member, about: Object, message: str) -> bool:
    return about.get("fieldPath") == f"spec.containers{{{member.container}}}" or f'"{member.image}"' in message


def _deleted(member: Member, pod: Object, at: float) -> Finding:
    found = culled(member, "deleted", at, "pod ")
    if not (disruption := disruption_of(pod)):
        return found
    return replace(
        found,
        summary=f"{found.summary}: {disruption.get('reason')}",
        words=f"{disruption.get('message', '')}\n{found.words}",
        advice="look for what preempts or evicts pods on these nodes: a higher priority, a drain or a taint",
    )


def culled(member: Member, how: str, at: float, what: str = "") -> Finding:
    since = at - member.marks.get("requested", at)
    when = f"{what}{how} at {time.strftime('%H:%M:%S UTC', time.gmtime())}, {since:.0f}s after its create request"
    return Finding("culled", f"were {how} by someone else during the run", when, Outlook.FINAL)
