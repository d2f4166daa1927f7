"""Follows the pods and claims that a hub makes for our users, among those of its other users."""

import time

from gpuproof.core.redaction import keep_secrets_of
from gpuproof.kube.client import Client
from gpuproof.kube.jupyterhub import user_of
from gpuproof.kube.kinds import VOLUME_CLAIM, Kind, Object, is_deleting, name_of
from gpuproof.kube.watch import Listener
from gpuproof.pods.members import Member
from gpuproof.pods.tracker import Tracker

SERVERS_AND_STORAGE = "component in (singleuser-server,singleuser-storage)"


class HubTracker(Tracker):
    """A tracker whose members are a hub's users."""

    def __init__(self, client: Client, members: list[Member]) -> None:
        super().__init__(client, members, SERVERS_AND_STORAGE)
        self._expected: dict[str, Member] = {}
        for member in members:  # an event can come before its object, so the usual names are known beforehand
            self._by_pod |= dict.fromkeys((f"jupyter-{member.name}", f"claim-{member.name}"), member)

    def expect(self, member: Member) -> None:
        member.awaits_hub = True
        self._expected[member.name] = member

    def is_served(self, member: Member) -> None:
        """The hub has reached the server, and the proxy leads to it."""
        member.awaits_hub = False
        member.marks.setdefault("ready", time.monotonic())

    def forget(self, member: Member) -> None:
        """Keep the member's pod as it is now, since it is about to be deleted."""
        self._expected.pop(member.name, None)

    def _listeners(self) -> dict[Kind, Listener]:
        return super()._listeners() | {VOLUME_CLAIM: self._volume}

    def _member_of(self, pod: Object) -> Member | None:
        return self._expected.get(user_of(pod))

    def _pod(self, pod: Object, gone: bool, at: float) -> None:
        if not (member := self._member_of(pod)):
            return
        if not (before := member.pod):
            main = pod["spec"]["containers"][0]
            member.container, member.image = main["name"], main["image"]
            keep_secrets_of({each["name"]: each.get("value", "") for each in main.get("env", [])})
        super()._pod(pod, gone, at)
        if before and member.awaits_hub and not member.stopped_by_us and (gone or is_deleting(pod)):
            member.pod = before  # it shows why the hub gave up on it

    def _volume(self, volume: Object, gone: bool, at: float) -> None:
        member = self._expected.get(user_of(volume))
        if member and not self._stopped:
            member.volume, self._by_pod[name_of(volume)] = volume, member
            if volume.get("status", {}).get("phase") == "Bound":
                member.marks.setdefault("volume_bound", at)
