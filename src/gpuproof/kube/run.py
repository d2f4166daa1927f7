"""A run's claim to its objects: the label that they carry, and the expiring Job that owns them."""

import datetime
import math
import secrets
import string
import time
from contextlib import suppress

from gpuproof.core.outcome import NotVerified
from gpuproof.kube import projects
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, NotFound
from gpuproof.kube.kinds import JOB, Kind, Object, annotations_of, is_deleting, uid_of
from gpuproof.site import Site

RUN_LABEL = "gpuproof.io/run"
LAUNCH_LABEL = "gpuproof.io/launch"
ALIVE_UNTIL = "gpuproof.io/alive-until"
NAMESPACES = "gpuproof.io/namespaces"
CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def random_name(length: int) -> str:
    """Starts with a letter, so that no YAML reader takes it for a number."""
    tail = (secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length - 1))
    return secrets.choice(string.ascii_lowercase) + "".join(tail)


def name_prefix(run_id: str) -> str:
    """Every object's name starts with this, and controllers pass it on to what they make."""
    return f"gp-{run_id}"


def created_at(item: Object) -> float:
    return datetime.datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp()


class Run:
    """Makes a run's objects, each with its label and its owner."""

    def __init__(self, client: Client, site: Site, run_id: str) -> None:
        self.client, self.site, self.id = client, site, run_id
        self.prefix = name_prefix(run_id)
        self.selector = f"{RUN_LABEL}={run_id}"
        self._owners: dict[str, Object] = {}

    def metadata(self, name: str, namespace: str, labels: dict[str, str] | None = None) -> Object:
        owner = {"apiVersion": JOB.api_version, "kind": JOB.name, "name": self.prefix}
        return {
            "name": name,
            "namespace": namespace,
            "labels": {RUN_LABEL: self.id, **(labels or {})},
            "ownerReferences": [owner | {"uid": self.owner(namespace)["metadata"]["uid"]}],
        }

    def owner(self, namespace: str) -> Object:
        """A Job that makes no pod. At its deadline it is deleted, and the garbage collector removes all it owns."""
        if namespace not in self._owners:
            try:
                self._owners[namespace] = self._create(JOB, self._owner_manifest(namespace))
            except NotFound:
                raise NotVerified(
                    f"the namespace {namespace} does not exist; create it, or correct the site file"
                ) from None
        return self._owners[namespace]

    def announce(self, namespaces: list[str]) -> None:
        """Write further namespaces on the first owner before using them, for the heartbeat and for `cleanup`."""
        if self.has_lost_its_owner():  # it expired during an outage, while the run held nothing
            self._owners.clear()
        self.owner(self.site.namespace)
        known = self.namespaces()
        if not set(namespaces) <= set(known):
            changes = {"metadata": {"annotations": {NAMESPACES: ",".join(sorted({*known, *namespaces}))}}}
            self.client.patch(JOB, self.site.namespace, self.prefix, changes)

    def has_lost_its_owner(self) -> bool:
        """If so, the cluster is removing the run's objects, as it should."""
        if not (made := self._owners.get(self.site.namespace)):
            return False
        owner = self.client.get(JOB, self.site.namespace, self.prefix)
        return owner is None or is_deleting(owner) or uid_of(owner) != uid_of(made)

    def namespaces(self) -> list[str]:
        home = self.client.get(JOB, self.site.namespace, self.prefix)
        return sorted({self.site.namespace, *(announced_by(home) if home else [])})

    def create_namespace(self, name: str, labels: dict[str, str]) -> None:
        projects.create_namespace(self.client, name, {RUN_LABEL: self.id, **labels})

    def create(self, kind: Kind, name: str, namespace: str, labels: dict[str, str], **fields: object) -> Object:
        return self._create(kind, kind.new(self.metadata(name, namespace, labels), **fields))

    def extend(self, seconds: float, annotations: dict[str, str]) -> set[str]:
        """Return the namespaces whose owner is suspended, and so has no deadline."""
        suspended = set()
        for namespace in self.namespaces():
            with suppress(ApiError):  # one namespace's refusal must not let the others expire
                if owner := self.client.get(JOB, namespace, self.prefix):
                    suspended |= {namespace} if is_suspended(owner) else set()
                    deadline = math.ceil(max(time.time() - _started_at(owner), 0) + seconds)
                    changes = {"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": deadline}}
                    self.client.patch(JOB, namespace, self.prefix, changes)
        return suspended

    @property
    def heartbeat_seconds(self) -> float:
        return min(self.site.timeouts.expiry / 4, 60)

    def sign_of_life(self) -> dict[str, str]:
        return {ALIVE_UNTIL: str(math.ceil(time.time() + 3 * self.heartbeat_seconds))}

    def _create(self, kind: Kind, item: Object) -> Object:
        """Students need none of these, so a quota that refuses one is no fault of the cluster."""
        try:
            return self.client.create(kind, item)
        except ApiError as error:
            if "exceeded quota" not in str(error):
                raise
            namespace = item["metadata"]["namespace"]
            raise NotVerified(f"a quota in {namespace} has no room for the run's own {kind.name}: {error}") from None

    def _owner_manifest(self, namespace: str) -> Object:
        amounts = {"cpu": "10m", "memory": "16Mi"}
        container = {
            "name": "never-runs",
            "image": self.site.pods.image,
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": CONTAINER_SECURITY,
        }
        security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        spec = {
            "parallelism": 0,
            "activeDeadlineSeconds": math.ceil(self.site.timeouts.expiry),
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": {"restartPolicy": "Never", "securityContext": security, "containers": [container]}},
        }
        metadata = {"name": self.prefix, "namespace": namespace, "labels": {RUN_LABEL: self.id}}
        return JOB.new(metadata | {"annotations": self.sign_of_life()}, spec=spec)


def announced_by(owner: Object) -> list[str]:
    return [name for name in annotations_of(owner).get(NAMESPACES, "").split(",") if name]


def is_alive(owner: Object) -> bool:
    until = annotations_of(owner).get(ALIVE_UNTIL, "")
    return until.isdigit() and int(until) > time.time()


def is_suspended(owner: Object) -> bool:
    return bool(owner["spec"].get("suspend"))


def _started_at(owner: Object) -> float:
    """A Job's deadline counts from here, which is later than its creation if a queue held it back."""
    started = owner.get("status", {}).get("startTime")
    return datetime.datetime.fromisoformat(started).timestamp() if started else created_at(owner)
