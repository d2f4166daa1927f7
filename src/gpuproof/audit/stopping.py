"""Stops work in a way that its owner can undo. Nothing is ever deleted."""

import shlex
from datetime import UTC, datetime
from typing import NamedTuple

from gpuproof.audit.live import CONTROLLERS
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import Kind, Object

STOPPED_AT, REPLICAS_BEFORE = "gpuproof.io/stopped-at", "gpuproof.io/replicas-before"
NOTEBOOK_STOPPED = "kubeflow-resource-stopped"


class Owner(NamedTuple):
    """The object at the top of a pod's chain of owners."""

    namespace: str
    kind: str
    name: str
    uid: str
    stoppable: Kind | None

    @classmethod
    def of(cls, namespace: str, reference: Object) -> "Owner":
        stoppable = CONTROLLERS.get((reference["apiVersion"].rpartition("/")[0], reference["kind"]))
        return cls(namespace, reference["kind"], reference["name"], reference["uid"], stoppable)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def stop(client: Client, owner: Owner) -> str:
    """Return the command that undoes it."""
    kind, now = owner.stoppable, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert kind
    annotations, spec = {STOPPED_AT: now}, dict[str, object]()
    if kind is kinds.NOTEBOOK:
        annotations[NOTEBOOK_STOPPED] = now
        undo = ["annotate", "notebook", owner.name, f"{NOTEBOOK_STOPPED}-"]
    elif kind is kinds.JOB:
        spec, undo = {"suspend": True}, ["patch", "job", owner.name, "-p", '{"spec":{"suspend":false}}']
    else:
        replicas = client.call("GET", kind.path(owner.namespace, owner.name))["spec"]["replicas"]
        annotations[REPLICAS_BEFORE], spec = str(replicas), {"replicas": 0}
        undo = ["scale", kind.name.lower(), owner.name, f"--replicas={replicas}"]
    # With the UID in it, the patch fails on another object of the same name.
    changes = {"metadata": {"uid": owner.uid, "annotations": annotations}, "spec": spec}
    client.patch(kind, owner.namespace, owner.name, changes)
    return shlex.join(["kubectl", "-n", owner.namespace, *undo])
