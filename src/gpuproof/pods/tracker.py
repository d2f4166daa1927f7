"""Keeps each member's state and timeline current, from a fixed number of watches."""

import time

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import (
    EVENT,
    NOTEBOOK,
    POD,
    VOLUME_CLAIM,
    Kind,
    Object,
    annotations_of,
    is_deleting,
    labels_of,
    name_of,
)
from gpuproof.kube.watch import Listener, Watch
from gpuproof.notebooks.platforms import LOCK, STOPPED
from gpuproof.pods.diagnosis import ending_in, failure_of
from gpuproof.pods.members import Finding, Member


class Tracker:
    def __init__(self, client: Client, members: list[Member], selector: str) -> None:
        self._client = client
        self._members = {member.name: member for member in members}
        self._by_pod: dict[str, Member] = {}
        self._namespaces = sorted({member.namespace for member in members})
        self._watches: list[Watch] = []
        self._stopped = False
        try:
            self._follow(POD, self._pod, selector)
            if members[0].is_notebook:
                self._follow(NOTEBOOK, self._notebook, selector)
                self._follow(VOLUME_CLAIM, self._volume, selector)
            self._follow(EVENT, self._event, "")
        except BaseException:
            self.stop()
            raise

    @property
    def error(self) -> Exception | None:
        """Set while a watch has outlasted its patience, when what we know may be stale."""
        return next((watch.error for watch in self._watches if watch.error), None)

    def stop(self) -> None:
        self._stopped = True
        for watch in self._watches:
            watch.stop()

    def _follow(self, kind: Kind, listener: Listener, selector: str) -> None:
        if len(self._namespaces) > 1:
            try:
                return self._watches.append(Watch(self._client, kind, None, listener, selector))
            except Forbidden:
                pass
        for namespace in self._namespaces:
            self._watches.append(Watch(self._client, kind, namespace, listener, selector))
        return None

    def _pod(self, pod: Object, gone: bool, at: float) -> None:
        member = self._members.get(labels_of(pod).get("notebook-name") or name_of(pod))
        if member is None or self._stopped:
            return
        self._by_pod[name_of(pod)] = member
        if member.stopped_by_us:
            member.pod = None if gone else pod
            return
        if member.failure and member.pod and member.pod["metadata"]["uid"] != pod["metadata"]["uid"]:
            return  # keep the pod that shows what went wrong, not its replacement
        member.pod = pod
        main = next((status for status in member.container_statuses if status["name"] == member.container), {})
        member.failure = member.failure or failure_of(member)
        if gone or is_deleting(pod):
            member.failure = member.failure or _culled(member, "pod deleted", at)
        reached = {
            "pod_created": True,
            "scheduled": member.node is not None,
            "running": "running" in main.get("state", {}),
            "ready": member.is_ready,
        }
        for mark in (mark for mark, is_so in reached.items() if is_so):
            member.marks.setdefault(mark, at)

    def _notebook(self, notebook: Object, gone: bool, at: float) -> None:
        member = self._members.get(name_of(notebook))
        if member is None or self._stopped:
            return
        member.notebook = notebook
        stop = annotations_of(notebook).get(STOPPED)
        if gone or is_deleting(notebook) or stop not in (None, LOCK, member.our_stop):
            # This explains more than the deletion of its pod, which may have been seen first.
            if member.failure is None or member.failure.words.startswith("pod deleted"):
                member.failure = _culled(member, "deleted" if stop in (None, LOCK) else "stopped", at)
        elif stop is None:
            member.marks.setdefault("unlocked", at)

    def _volume(self, volume: Object, gone: bool, at: float) -> None:
        if member := self._members.get(name_of(volume)):
            member.volume = volume
            if volume.get("status", {}).get("phase") == "Bound":
                member.marks.setdefault("volume_bound", at)

    def _event(self, event: Object, gone: bool, at: float) -> None:
        about, message = event.get("involvedObject", {}), event.get("message", "")
        name = about.get("name", "")
        member = self._members.get(name) or self._by_pod.get(name) or self._members.get(name.removesuffix("-0"))
        if member is None or gone or about.get("kind") == NOTEBOOK.name:  # a Notebook only repeats its pod's events
            return
        if message in ("Error: ErrImagePull", "Error: ImagePullBackOff"):  # these would hide the registry's words
            return
        if about.get("kind") == POD.name and (ending := ending_in(event)):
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


def _culled(member: Member, how: str, at: float) -> Finding:
    since = at - member.marks.get("requested", at)
    when = f"{how} at {time.strftime('%H:%M:%S UTC', time.gmtime())}, {since:.0f}s after its create request"
    return Finding("culled", f"were {how.removeprefix('pod ')} by someone else during the run", when, "final")
