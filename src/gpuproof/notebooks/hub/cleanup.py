"""Removes a run's users from a hub, and with them their pods and claims. No other user is ever touched."""

import datetime
import shlex
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified, some
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.kube import kinds
from gpuproof.kube.cleanup import ALL_KINDS, MADE_BY_US, Cleanup, Found, KnownRun
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.jupyterhub import USER, namespaces_of_hubs, run_of_user, user_of
from gpuproof.kube.kinds import Kind, Object, is_deleting, labels_of, name_of
from gpuproof.notebooks.hub.api import HubApi, HubError, server_of
from gpuproof.site import Site

HUB_USER = Kind("JupyterHub user", "", "users")
HUBS_DATABASE = "hub-db-dir"


class FoundUser(Found):
    """A user of the hub, with the hub's model of it as its status."""

    def as_leftover(self, site: Site) -> Object:
        command = ["gpuproof", "cleanup", "--run", str(run_of_user(name_of(self.item))), "--site", "FILE"]
        return super().as_leftover(site) | {"remove_with": shlex.join(command)}


class HubCleanup(Cleanup):
    """A `Cleanup` that begins with the hub. In the hub's namespace it looks only for our users' pods and claims."""

    def __init__(
        self, client: Client, api: HubApi, run_id: str, namespaces: Iterable[str], launch: str | None = None
    ) -> None:
        super().__init__(client, run_id, namespaces, launch)
        self._api, self._run_id = api, run_id
        self._may_be_deleted: set[str] = set()  # users, by name
        self._spared: list[str] = []

    def find(self, among: Iterable[Kind] = (HUB_USER, *ALL_KINDS)) -> list[Found]:
        among = list(among)
        of_the_hub = self._look()[0] if HUB_USER in among else []
        return of_the_hub + super().find(kind for kind in among if kind is not HUB_USER)

    def delete(self, among: Iterable[Kind] = (HUB_USER, *MADE_BY_US, kinds.NAMESPACE)) -> None:
        among = list(among)
        if HUB_USER in among:
            with suppress(HubError):  # `remove` reports it
                self._take_a_step()
        super().delete(kind for kind in among if kind is not HUB_USER)

    def remove(self, timeout: float, journal: Journal) -> list[Found]:
        left: list[Found] = []

        def is_clear() -> bool:
            left[:] = self._take_a_step()
            return not left

        try:
            wait_for("the hub's clean-up", is_clear, timeout, journal, state=lambda: f"{len(left)} left", every=0.5)
        except NotVerified:
            if self._namespaces:  # our other objects do not depend on the hub
                super().remove(timeout, journal)
            raise
        others = super().remove(0 if left else timeout, journal)
        return (left and self._still_there()) + others

    def warning(self, site: Site) -> str | None:
        if not self._spared:
            return super().warning(site)
        ours = (
            f"Warning: {len(self._spared)} users stay in the hub with no server ({some(self._spared, 3)}). They have "
            f"no claim of their own in {self._api.settings.namespace}, so deleting them might delete a shared one. "
            "If KubeSpawner.pvc_name_template names the user, as by default, remove them with: "
            f"gpuproof cleanup --run {self._run_id} --site FILE --set notebooks.hub.always_delete_users=true"
        )
        return "\n".join(filter(None, [super().warning(site), ours]))

    def _still_there(self) -> list[Found]:
        found = self._look()[0]
        return [each for each in found if each.kind is not HUB_USER or name_of(each.item) not in self._spared]

    def _take_a_step(self) -> list[Found]:
        """Stop each server, then delete its user, then what the hub has left of it. Return what was there before."""
        found, claims = self._look()
        users = {name_of(each.item): each.item["status"] for each in found if each.kind is HUB_USER}
        self._learn_from(claims, users, any(each.kind is not HUB_USER for each in found))
        idle = [name for name, user in users.items() if not server_of(user)]
        self._spared = [name for name in idle if name not in self._may_be_deleted]
        to_stop = [name for name, user in users.items() if (it := server_of(user)) and it.get("pending") != "stop"]
        at_once = max(self._api.settings.spawns_at_once, 16)
        in_parallel(self._api.stop, to_stop, at_once)
        # Those with claims go last, since a later clean-up needs one of them as its proof.
        with_claims = set(map(user_of, claims))
        for has_claim in (False, True):
            turn = [name for name in idle if name not in self._spared and (name in with_claims) == has_claim]
            in_parallel(self._api.delete_user, turn, at_once)
        orphans = [each for each in found if each.kind is not HUB_USER and user_of(each.item) not in users]
        in_parallel(self._delete_one, [each for each in orphans if not is_deleting(each.item)], at_once)
        return [each for each in found if each.kind is not HUB_USER or name_of(each.item) not in self._spared]

    def _learn_from(self, claims: list[Object], users: Collection[str], has_our_objects: bool) -> None:
        """With a user, KubeSpawner deletes the claim that `pvc_name_template` names, even one that everyone shares."""
        owners = {user_of(claim) for claim in claims if self._is_a_users_own(claim)}
        shared = [claim for claim in claims if not _is_personal(claim) and name_of(claim) != HUBS_DATABASE]
        is_none_shared = not shared and kinds.VOLUME_CLAIM.plural not in self.unreadable
        # A namespace that the site file names wrongly has no shared claim either.
        if self._api.settings.always_delete_users or (is_none_shared and (has_our_objects or self._has_the_only_hub)):
            owners.update(users)
        elif not any(user_of(claim) for claim in shared if not self._is_a_users_own(claim)):
            # The hub has made no shared claim, so one user's claim shows the template.
            launches = set(map(_launch_of, owners))
            owners.update(user for user in users if _launch_of(user) in launches)
        self._may_be_deleted |= owners

    @cached_property
    def _has_the_only_hub(self) -> bool:
        return namespaces_of_hubs(self._client) == [self._api.settings.namespace]

    def _look(self) -> tuple[list[Found], list[Object]]:
        """What is ours, and every claim in the hub's namespace."""
        users = [user for user in self._api.users(f"{self._name_part}-") if self._is_our_user(user["name"])]
        pods, claims = (self._in_the_hubs_namespace(kind) for kind in (kinds.POD, kinds.VOLUME_CLAIM))
        return [
            *(FoundUser(HUB_USER, {"metadata": {"name": user["name"]}, "status": user}) for user in users),
            *(Found(kinds.POD, pod) for pod in pods if self._is_our_user(user_of(pod))),
            *(Found(kinds.VOLUME_CLAIM, claim) for claim in claims if self._is_a_users_own(claim)),
        ], claims

    def _in_the_hubs_namespace(self, kind: Kind) -> list[Object]:
        try:
            return self._client.items(kind, self._api.settings.namespace, metadata_only=True)
        except Forbidden:
            self.unreadable.add(kind.plural)
            return []

    def _is_our_user(self, name: str) -> bool:
        return run_of_user(name) == self._run_id and name.startswith(f"{self._name_part}-")

    def _is_a_users_own(self, claim: Object) -> bool:
        """A shared claim bears the annotation of the first user who needed it, but not that user's name."""
        return self._is_our_user(user := user_of(claim)) and user in _unescaped(name_of(claim))


def cleanup_of_a_run(client: Client, site: Site, run_id: str, namespaces: Iterable[str]) -> Cleanup:
    """It asks the hub only if the run has used the hub's namespace."""
    hub, namespaces = site.notebooks.used_hub, set(namespaces)
    if not (hub and hub.url and hub.namespace in namespaces):
        return Cleanup(client, run_id, namespaces)
    return HubCleanup(client, HubApi(site), run_id, namespaces - ({hub.namespace} - {site.namespace}))


def add_runs_in_the_hub(site: Site, runs: dict[str, KnownRun]) -> None:
    """A run's users outlast all that it had in the cluster, and are then its only trace."""
    if not (hub := site.notebooks.used_hub):
        return
    for user in HubApi(site).users("gp-"):
        if run_id := run_of_user(user["name"]):
            created = datetime.datetime.fromisoformat(user["created"]).timestamp()
            run = runs.setdefault(run_id, KnownRun(created, set()))
            run.began = min(run.began, created)
            run.namespaces.add(hub.namespace)


def _launch_of(user: str) -> str:
    return user.rsplit("-", 2)[0]


def _is_personal(claim: Object) -> bool:
    owner = labels_of(claim).get(USER)
    return bool(owner) and f"-{owner}-" in f"-{name_of(claim)}-" and name_of(claim) != owner


def _unescaped(name: str) -> str:
    """KubeSpawner 6 writes a hyphen in a user's name as -2d."""
    return f"{name} {name.replace('-2d', '-')}"
