"""Removes a run's objects and finds what stays behind.

Only what carries the run's label is ever deleted, and the OAuthClients that OpenShift AI left for its notebooks.
"""

import re
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gpuproof.core.journal import Journal
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import Kind, Object, is_deleting, labels_of, name_of
from gpuproof.kube.openshift_ai import may_leak_oauth_clients
from gpuproof.kube.run import LAUNCH_LABEL, RUN_LABEL, announced_by, created_at, is_alive, name_prefix
from gpuproof.site import Site

THREADS = 16
OBJECTS_LISTED_A_SECOND = 200  # while waiting, so that a large class does not load the API server more
# In the order of deletion: a Notebook would replace its pod, and the owner must outlast the rest.
MADE_BY_US = (
    kinds.NOTEBOOK,
    kinds.POD,
    kinds.VOLUME_CLAIM,
    kinds.CLAIM_TEMPLATE,
    kinds.CONFIG_MAP,
    kinds.NETWORK_POLICY,
    kinds.PROMETHEUS_RULE,
    kinds.LEASE,
    kinds.JOB,
)
MADE_FOR_US = (kinds.STATEFUL_SET, kinds.SERVICE, kinds.SERVICE_ACCOUNT, kinds.ROUTE, kinds.RESOURCE_CLAIM)
MADE_ELSEWHERE = (kinds.HTTP_ROUTE, kinds.OAUTH_CLIENT, kinds.ROLE_BINDING_CLUSTER, kinds.VOLUME, kinds.NAMESPACE)
ALL_KINDS = MADE_BY_US + MADE_FOR_US + MADE_ELSEWHERE
OWNER_LABEL = "notebook-owner"  # an OAuthClient's Notebook
OAUTH_CLIENT_NAME = re.compile(r"(?P<notebook>gp-(?P<run>[a-z0-9]{8})-[a-z0-9]{4}-\d+)-(?P<namespace>.+)-oauth-client")


def kubectl(site: Site, *arguments: str) -> str:
    target = {"--kubeconfig": site.kubeconfig, "--context": site.context, "--as": site.impersonate}
    return shlex.join(["kubectl", *(f"{flag}={value}" for flag, value in target.items() if value), *arguments])


@dataclass
class Found:
    """An object of a run."""

    kind: Kind
    item: Object

    def __str__(self) -> str:
        namespace = self.item["metadata"].get("namespace")
        return f"{self.kind.name} {namespace + '/' if namespace else ''}{name_of(self.item)}"

    def as_leftover(self, site: Site) -> Object:
        metadata = self.item["metadata"]
        resource = f"{self.kind.plural}.{self.kind.group}".rstrip(".")
        scope = ["-n", metadata["namespace"]] if "namespace" in metadata else []
        return {
            "kind": self.kind.name,
            "namespace": metadata.get("namespace"),
            "name": metadata["name"],
            "finalizers": metadata.get("finalizers", []) if is_deleting(self.item) else [],
            "remove_with": kubectl(site, "delete", resource, metadata["name"], *scope),
        }


class Cleanup:
    """One run's objects, or those of one launch in it."""

    def __init__(self, client: Client, run_id: str, namespaces: Iterable[str], launch: str | None = None) -> None:
        self._client, self._namespaces = client, sorted(namespaces)
        self._labels = {RUN_LABEL: run_id} | ({LAUNCH_LABEL: launch} if launch else {})
        self._name_part = name_prefix(run_id) + (f"-{launch}" if launch else "")
        self._remaining: list[Found] = []
        self._leaked: list[Found] = []
        self.unreadable: set[str] = set()

    def find(self, among: Iterable[Kind] = ALL_KINDS) -> list[Found]:
        """Ours by label, and what controllers made for ours by name."""
        return [Found(kind, item) for kind in among for item in self._list(kind) if self._is_related(kind, item)]

    def delete(self, among: Iterable[Kind] = (*MADE_BY_US, kinds.NAMESPACE)) -> None:
        for kind in among:
            self._delete(self.find([kind]))

    def remove(self, timeout: float, journal: Journal) -> list[Found]:
        """Return what is still there after the timeout. What the platform is known to leak is not waited for."""
        self.delete()
        leaks = may_leak_oauth_clients(self._client)
        awaited = [kind for kind in ALL_KINDS if not (leaks and kind is kinds.OAUTH_CLIENT)]

        def is_clear() -> bool:
            time.sleep(min(len(self._remaining) / OBJECTS_LISTED_A_SECOND, timeout / 4))
            # Look only at the kinds last seen, then once more at all of them.
            seen = dict.fromkeys(found.kind for found in self._remaining)
            self._remaining = self.find(seen) or self.find(awaited)
            self._delete(self._remaining)
            return not self._remaining

        wait_for(
            "the clean-up", is_clear, timeout, journal, state=lambda: f"{len(self._remaining)} objects left", every=1
        )
        remaining = self._remaining and self.find(awaited)
        if leaks:
            self._remove_leaked()
        return remaining

    def warning(self, site: Site) -> str | None:
        """After `remove`: one line on all that the platform leaked and we may not delete."""
        if not self._leaked:
            return None
        listing = kubectl(site, "get", "oauthclients.oauth.openshift.io", "-l", OWNER_LABEL, "-o", "name")
        return (
            f"Warning: OpenShift AI left {len(self._leaked)} OAuthClients behind, as 2.20 to 2.24 do for every "
            f"notebook. Remove them with: {listing} | grep -F /{self._name_part}- | xargs {kubectl(site, 'delete')}"
        )

    def _remove_leaked(self) -> None:
        def remove(found: Found) -> None:
            made_for = _notebook_of(found.item)
            if made_for and made_for["notebook"].startswith(f"{self._name_part}-") and _is_gone(self._client, made_for):
                self._delete_one(found)

        self._leaked = self.find([kinds.OAUTH_CLIENT])
        if self._leaked and self._client.may("delete", kinds.OAUTH_CLIENT):
            in_parallel(remove, self._leaked, THREADS)
            self._leaked = self.find([kinds.OAUTH_CLIENT])

    def _delete(self, found: list[Found]) -> None:
        in_parallel(self._delete_one, [each for each in found if self._is_ours_to_delete(each)], THREADS)

    def _delete_one(self, found: Found) -> None:
        with suppress(ApiError):  # whatever cannot be deleted is reported
            self._client.delete(found.kind, found.item)

    def _is_ours_to_delete(self, found: Found) -> bool:
        """A Notebook's pod carries the label too, but goes with its StatefulSet."""
        owners = found.item["metadata"].get("ownerReferences", [])
        return (
            found.kind in (*MADE_BY_US, kinds.NAMESPACE)
            and self._labels.items() <= labels_of(found.item).items()
            and not is_deleting(found.item)
            and not any(owner.get("controller") for owner in owners)
        )

    def _is_related(self, kind: Kind, item: Object) -> bool:
        labels = labels_of(item)
        names = [name_of(item), labels.get("notebook-name", "")]
        if kind is kinds.VOLUME:
            names = [item["spec"].get("claimRef", {}).get("name", "")]
        return self._labels.items() <= labels.items() or any(self._name_part in name for name in names)

    def _list(self, kind: Kind) -> list[Object]:
        selector = ",".join(f"{key}={value}" for key, value in self._labels.items())
        options: Object = {"labels": selector if kind in MADE_BY_US else "", "metadata_only": kind is not kinds.VOLUME}
        if kind in MADE_ELSEWHERE or len(self._namespaces) > 1:
            try:
                return self._client.items(kind, **options)
            except Forbidden:
                if kind in MADE_ELSEWHERE:
                    self.unreadable.add(kind.plural)
                    return []
        items = []
        for namespace in self._namespaces:
            try:
                items += self._client.items(kind, namespace, **options)
            except Forbidden:
                self.unreadable.add(kind.plural)
        return items


def _notebook_of(oauth_client: Object) -> re.Match[str] | None:
    """If both its name and its label say that it was made for a notebook of some run."""
    parts = OAUTH_CLIENT_NAME.fullmatch(name_of(oauth_client))
    return parts if parts and labels_of(oauth_client).get(OWNER_LABEL) == parts["notebook"] else None


def _is_gone(client: Client, made_for: re.Match[str]) -> bool:
    """Asked by name, since a user's notebook can have a name like ours."""
    with suppress(ApiError):
        return client.get(kinds.NOTEBOOK, made_for["namespace"], made_for["notebook"]) is None
    return False


@dataclass
class KnownRun:
    """A run that has objects in the cluster."""

    began: float
    namespaces: set[str]
    alive: bool = False


def known_runs(client: Client, site: Site) -> dict[str, KnownRun]:
    """Every run that has objects where we may look."""
    namespaces = {site.namespace, *site.notebooks.namespaces}
    runs: dict[str, KnownRun] = {}
    for kind in (*MADE_BY_US, kinds.NAMESPACE):
        try:
            items = client.items(kind, labels=RUN_LABEL, metadata_only=True)
        except Forbidden:
            places = [] if kind is kinds.NAMESPACE else namespaces
            items = [
                item for place in places for item in client.items(kind, place, labels=RUN_LABEL, metadata_only=True)
            ]
        for item in items:
            run = runs.setdefault(labels_of(item)[RUN_LABEL], KnownRun(created_at(item), set()))
            run.began = min(run.began, created_at(item))
            run.namespaces |= {item["metadata"].get("namespace", name_of(item)), *announced_by(item)}
            run.alive |= is_alive(item)
    with suppress(Forbidden):
        leaks = may_leak_oauth_clients(client)
        for item in client.items(kinds.OAUTH_CLIENT, labels=OWNER_LABEL, metadata_only=True) if leaks else []:
            if not (made_for := _notebook_of(item)) or made_for["run"] in runs:
                continue
            if made_for["namespace"] in {*namespaces, made_for["notebook"]} and _is_gone(client, made_for):
                runs[made_for["run"]] = KnownRun(created_at(item), {made_for["namespace"]})
    return runs
