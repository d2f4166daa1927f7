"""Which fields of an object are decoded. The rest are skipped, which saves most of the time and the memory."""

from functools import cache
from typing import Any, Generic, TypedDict, TypeVar

import msgspec

from gpuproof.kube import kinds
from gpuproof.kube.kinds import Kind, Object

Shape = Any  # `Object` for every field, or a TypedDict of those that are wanted
Item = TypeVar("Item")


class Metadata(TypedDict, total=False):
    """Without managedFields, which can be half of an object."""

    name: Any
    generateName: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    labels: Any
    annotations: Any
    ownerReferences: Any
    finalizers: Any


class MetadataOnly(TypedDict, total=False):
    """Any object's name, labels and owners."""

    apiVersion: Any
    kind: Any
    metadata: Metadata


class WithStatus(MetadataOnly, total=False):
    """An object whose spec is of no interest."""

    status: Any


class WithSpec(WithStatus, total=False):
    """All of an object that has only a spec and a status."""

    spec: Any


class Identity(TypedDict, total=False):
    """The metadata that a watch needs."""

    uid: Any
    resourceVersion: Any


class Subject(TypedDict, total=False):
    """What an Event is about."""

    kind: Any
    name: Any
    fieldPath: Any


class EventSummary(TypedDict, total=False):
    """What an Event says."""

    metadata: Identity
    involvedObject: Subject
    type: Any
    reason: Any
    message: Any


class ContainerNeeds(TypedDict, total=False):
    """What a container asks of its node."""

    resources: Any
    restartPolicy: Any


class SchedulingSpec(TypedDict, total=False):
    """Where a pod is or may go, and what it takes there."""

    nodeName: Any
    priority: Any
    priorityClassName: Any
    nodeSelector: Any
    affinity: Any
    tolerations: Any
    schedulingGates: Any
    resourceClaims: Any
    containers: list[ContainerNeeds]
    initContainers: list[ContainerNeeds]


class Condition(TypedDict, total=False):
    """Without its times."""

    type: Any
    status: Any
    reason: Any
    message: Any


class SchedulingStatus(TypedDict, total=False):
    """What the scheduler has said of a pod."""

    phase: Any
    conditions: list[Condition]
    nominatedNodeName: Any
    resourceClaimStatuses: Any


class PodForScheduling(TypedDict, total=False):
    """A pod as the fleet counts it. To code that reads a field which is not named here, the pod has none."""

    metadata: Metadata
    spec: SchedulingSpec
    status: SchedulingStatus


class Page(msgspec.Struct, Generic[Item]):
    """One answer to a list request."""

    items: list[Item] | None
    metadata: Object


def shape_of(kind: Kind) -> Shape:
    """The cheapest that loses nothing but managedFields."""
    return WithSpec if kind in (kinds.POD, kinds.NODE, kinds.VOLUME, kinds.VOLUME_CLAIM, kinds.NOTEBOOK) else Object


def decode(text: bytes | msgspec.Raw, shape: Shape) -> Any:
    """Raises ValueError for anything but JSON of that shape."""
    return _decoder(shape).decode(text)


def without_managed_fields(item: Object) -> Object:
    item["metadata"].pop("managedFields", None)
    return item


@cache
def _decoder(shape: Shape) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)
