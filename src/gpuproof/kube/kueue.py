"""Reads Kueue's queues, flavors and Workloads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import (
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    RESOURCE_FLAVOR,
    Kind,
    Object,
    annotations_of,
    condition_of,
    labels_of,
    name_of,
)
from gpuproof.kube.selectors import selects, untolerated_taint
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
ADMISSION_GATE = "kueue.x-k8s.io/admission"
MANAGED_NAMESPACE = {"kueue.openshift.io/managed": "true"}  # OpenShift AI then adds a LocalQueue named default
HOW_TO_APPLY = "turn on Kueue's pod integration there, remove queue, or set limits.allow_unqueued"


def queue_labels(site: Site) -> dict[str, str]:
    return {QUEUE_LABEL: site.queue} if site.queue else {}


def served(client: Client, kind: Kind) -> Kind:
    """In the newest version that this Kueue has."""
    return kind if client.serves(kind) else replace(kind, api_version=f"{kind.group}/v1beta1")


def is_gated(pod: Object) -> bool:
    return any(gate["name"] == ADMISSION_GATE for gate in pod["spec"].get("schedulingGates") or [])


def is_managed(pod: Object) -> bool:
    """Kueue's marks outlast its gate."""
    marks = {*labels_of(pod), *annotations_of(pod)}
    return is_gated(pod) or bool(marks & {"kueue.x-k8s.io/managed", "kueue.x-k8s.io/role-hash"})


def not_applied(site: Site, namespace: str) -> str:
    return f"Kueue does not manage pods in {namespace}, so the queue {site.queue} and its quota do not apply"


@dataclass(frozen=True)
class Flavor:
    """A ResourceFlavor, and a ClusterQueue's nominal quota in it."""

    name: str
    node_labels: dict[str, str]
    tolerations: list[Object]
    quota: dict[str, Decimal]

    def covers(self, node: Object) -> bool:
        """Some sites give a flavor no labels, and tell GPU models apart by the value of a taint that it tolerates."""
        keys = {toleration.get("key") for toleration in self.tolerations}
        telling = [taint for taint in node["spec"].get("taints") or [] if taint["key"] in keys]
        is_tolerated = untolerated_taint({"spec": {"taints": telling}}, self.tolerations) is None
        return is_tolerated and self.node_labels.items() <= labels_of(node).items()


@dataclass(frozen=True)
class ClusterQueue:
    """What a ClusterQueue admits."""

    item: Object
    flavors: list[Flavor]

    @property
    def name(self) -> str:
        return name_of(self.item)

    def flavors_for(self, resource: str) -> list[Flavor]:
        return [flavor for flavor in self.flavors if resource in flavor.quota]

    def covers(self, node: Object, resources: Iterable[str]) -> bool:
        """A resource that it does not list is left to Kueue, whose configuration may exclude it."""
        choices = filter(None, map(self.flavors_for, resources))
        return all(any(flavor.covers(node) for flavor in flavors) for flavors in choices)

    def most(self, resource: str, nodes: list[Object]) -> Decimal | None:
        """All that it could ever admit on these nodes. None if it may borrow, or does not list the resource."""
        flavors, spec = self.flavors_for(resource), self.item["spec"]
        if not flavors or spec.get("cohort") or spec.get("cohortName"):
            return None
        return sum(
            (flavor.quota[resource] for flavor in flavors if not nodes or any(map(flavor.covers, nodes))), Decimal()
        )

    def reserved(self, resource: str, nodes: list[Object]) -> Decimal:
        names = {flavor.name for flavor in self.flavors if not nodes or any(map(flavor.covers, nodes))}
        uses = (each for each in self.item.get("status", {}).get("flavorsReservation") or [] if each["name"] in names)
        amounts = (each for use in uses for each in use["resources"] if each["name"] == resource)
        return sum((parse_quantity(each.get("total", "0")) for each in amounts), Decimal())

    def steering(self, nodes: list[Object]) -> list[Object]:
        """Node affinity that rules out the flavors of other nodes, since Kueue does not see a pin by name.

        `NotIn` also holds for a flavor without the key, which older releases of Kueue would otherwise reject.
        """
        present = {label for node in nodes for label in labels_of(node).items()}
        absent = {label for flavor in self.flavors for label in flavor.node_labels.items()} - present
        return [{"key": key, "operator": "NotIn", "values": [value]} for key, value in sorted(absent) if nodes]

    def why_it_could_preempt(self) -> str | None:
        """Kueue evicts for quota, so neither free GPUs nor a PriorityClass that never preempts rule that out."""
        spec = self.item["spec"]
        keys = ["withinClusterQueue", *["reclaimWithinCohort"] * bool(spec.get("cohort") or spec.get("cohortName"))]
        for key in keys:
            if (policy := (spec.get("preemption") or {}).get(key, "Never")) != "Never":
                return (
                    f"the ClusterQueue {self.name} could evict other people's work for ours ({key}: {policy}); "
                    "use a queue that never preempts, or set limits.allow_preemption"
                )
        return None

    def admits_namespace(self, labels: dict[str, str]) -> bool:
        """Without a selector it admits none."""
        selector = self.item["spec"].get("namespaceSelector")
        return selector is not None and selects(selector, labels)


@dataclass(frozen=True)
class Queues:
    """The cluster's queues at one moment."""

    local: dict[tuple[str, str], Object]  # by namespace and name
    cluster: dict[str, ClusterQueue]

    def names_in(self, namespace: str) -> list[str]:
        return sorted(name for place, name in self.local if place == namespace)

    def behind(self, namespace: str, name: str) -> ClusterQueue | None:
        local = self.local.get((namespace, name))
        return self.cluster.get(local["spec"].get("clusterQueue")) if local else None

    def why_unusable(self, namespace: str, site: Site) -> str | None:
        """Why the site's LocalQueue admits nothing at all, or must not be given our pods."""
        name = str(site.queue)
        if not (local := self.local.get((namespace, name))):
            others = self.names_in(namespace)
            choice = f"set queue to {' or '.join(others)}" if others else "remove queue"
            return f"the namespace {namespace} has no LocalQueue {name}; create it, or {choice}"
        if not (queue := self.behind(namespace, name)):
            missing = local["spec"].get("clusterQueue")
            return f"the LocalQueue {namespace}/{name} names the ClusterQueue {missing}, which does not exist"
        for kind, item in ((CLUSTER_QUEUE, queue.item), (LOCAL_QUEUE, local)):
            if (active := condition_of(item, "Active")).get("status") == "False":
                return f"the {kind.name} {name_of(item)} is inactive ({active.get('message')}); run when it is active"
        return None if site.limits.allow_preemption else queue.why_it_could_preempt()


def read_queues(client: Client) -> Queues:
    specs = {name_of(each): each.get("spec") or {} for each in client.items(served(client, RESOURCE_FLAVOR))}

    def flavor(listed: Object) -> Flavor:
        spec = specs.get(listed["name"], {})
        quota = {each["name"]: parse_quantity(each.get("nominalQuota", "0")) for each in listed["resources"]}
        return Flavor(listed["name"], spec.get("nodeLabels") or {}, spec.get("tolerations") or [], quota)

    def cluster_queue(item: Object) -> ClusterQueue:
        groups = item["spec"].get("resourceGroups") or []
        return ClusterQueue(item, [flavor(listed) for group in groups for listed in group["flavors"]])

    return Queues(
        {(each["metadata"]["namespace"], name_of(each)): each for each in client.items(served(client, LOCAL_QUEUE))},
        {name_of(each): cluster_queue(each) for each in client.items(served(client, CLUSTER_QUEUE))},
    )


def readable_queues(client: Client) -> Queues | None:
    try:
        return read_queues(client)
    except Forbidden:
        return None
