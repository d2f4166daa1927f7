"""Keeps each member's state and timeline current, from a fixed number of watches."""

import time

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import EVENT, NOTEBOOK, POD, Kind, Object, is_deleting, name_of
from gpuproof.kube.watch import Listener, Watch
from gpuproof.pods.autoscaler_events import is_an_autoscalers
from gpuproof.pods.diagnosis import ending_in, failure_of
from gpuproof.pods.members import Finding, Member, Outlook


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
        if len(self._namespaces) > 1:
            try:
                return self._watches.append(Watch(self._client, kind, None, listener, selector).start())
            except Forbidden:
                pass
        for namespace in self._namespaces:
            self._watches.append(Watch(self._client, kind, namespace, listener, selector).start())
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
            member.failure, member.pod_was_deleted = culled(member, "deleted", at, "pod "), True
        reached = {
            "pod_created": True,
            "scheduled": member.node is not None,
            "running": "running" in member.main_state,
            "ready": member.is_ready,
        }
        for mark in (mark for mark, is_so in reached.items() if is_so):
            member.marks.setdefault(mark, at)

    def _event(self, event: Object, gone: bool, at: float) -> None:
        about, message = event.get("involvedObject", {}), event.get("message", "")
        name = about.get("name", "")
        member = self._members.get(name) or self._by_pod.get(name) or self._members.get(name.removesuffix("-0"))
        if member is None or gone or about.get("kind") == NOTEBOOK.name:  # a Notebook only repeats its pod's events
            return
        if message in ("Error: ErrImagePull", "Error: ImagePullBackOff"):  # these would hide the registry's words
            return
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
        elif event.get("reason") == "Pulled" and _is_about_main_container(member, about, message):
            member.marks.setdefault("image_pulled", at)
            member.pull_was_cached |= "already present" in message


def _is_about_main_container(member: Member, about: Object, message: str) -> bool:
    return about.get("fieldPath") == f"spec.containers{{{member.container}}}" or f'"{member.image}"' in message


def culled(member: Member, how: str, at: float, what: str = "") -> Finding:
    since = at - member.marks.get("requested", at)
    when = f"{what}{how} at {time.strftime('%H:%M:%S UTC', time.gmtime())}, {since:.0f}s after its create request"
    return Finding("culled", f"were {how} by someone else during the run", when, Outlook.FINAL)
