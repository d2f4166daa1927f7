"""The pods and Jobs that exist now, without the system's or those of a gpuproof run."""

from fnmatch import fnmatchcase
from functools import cached_property

from gpuproof.audit.activity import PodKey
from gpuproof.fleet.occupants import UNFINISHED
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.jupyterhub import run_of
from gpuproof.kube.kinds import Object, is_deleting, labels_of, name_of
from gpuproof.site.audit import Audit, Scope

CONTROLLERS = {
    (kind.group, kind.name): kind
    for kind in (kinds.NOTEBOOK, kinds.JOB, kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET)
}


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_in_scope(scope: Scope, namespace: str, node: str, user: str) -> bool:
    return (
        (not scope.namespaces or matches(namespace, scope.namespaces))
        and (not scope.nodes or matches(node, scope.nodes))
        and not matches(user, scope.excluded_users)
    )


def key_of(item: Object) -> PodKey:
    return item["metadata"]["namespace"], name_of(item)


class Live:
    """Lists the audited pods and Jobs once, and finds their users and owners."""

    def __init__(self, client: Client, settings: Audit) -> None:
        self._client, self._settings = client, settings

    @cached_property
    def pods(self) -> dict[PodKey, Object]:
        return {key_of(pod): pod for pod in self._client.items(kinds.POD, fields=UNFINISHED) if self._is_audited(pod)}

    @cached_property
    def jobs(self) -> list[Object]:
        return [job for job in self._client.items(kinds.JOB) if self._is_audited(job)]

    def user_of(self, item: Object) -> str:
        return labels_of(item).get(self._settings.user_label or "") or key_of(item)[0]

    def top_owner(self, pod: Object) -> Object:
        """As a reference. A CronJob only makes its Jobs, so there the Job is the top."""
        top = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": pod["metadata"]["uid"]}
        item: Object | None = pod
        for _ in CONTROLLERS:
            owners = item["metadata"].get("ownerReferences", []) if item else []
            owner = next((each for each in owners if each.get("controller")), None)
            if not owner or owner["kind"] == "CronJob":
                break
            top, item = owner, self._controllers.get(owner["uid"])
        return top

    @cached_property
    def _controllers(self) -> dict[str, Object]:
        listed = (self._client.items(kind, metadata_only=True) for kind in CONTROLLERS.values())
        return {item["metadata"]["uid"]: item for items in listed for item in items}

    def _is_audited(self, item: Object) -> bool:
        return not (run_of(item) or is_deleting(item) or matches(key_of(item)[0], self._settings.excluded_namespaces))
