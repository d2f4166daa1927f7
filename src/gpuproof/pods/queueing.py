"""A launch under Kueue: whether its queue can admit it, and why a pod stays gated."""

import re
from contextlib import suppress
from decimal import Decimal

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.fleet.queued import OUTSIDE_QUEUE
from gpuproof.kube import kueue
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Forbidden, KubeError
from gpuproof.kube.kinds import POD, WORKLOAD, Object, condition_of, labels_of, uid_of
from gpuproof.kube.quotas import show_amount
from gpuproof.kube.requests import amounts_requested
from gpuproof.pods.manifests import as_plain_pod, is_openshift, pod_spec
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.site import Site

SECONDS_BETWEEN_LOOKS = 3.0
LACKS_LABEL = f'missing required label "{kueue.QUEUE_LABEL}"'  # from OpenShift AI's webhook
# Kueue's finer reasons are behind a feature gate, so only its messages tell these apart.
LATER = re.compile(r"insufficient unused quota|[Pp]ending the preemption")
STOPPED = re.compile(r"Queue \S+ is (inactive|stopped)")
NEVER = re.compile(
    r"Queue \S+ (doesn't exist|not found)|insufficient quota for|unavailable in ClusterQueue"
    r"|doesn't match (node affinity|ClusterQueue selector)|untolerated taint|didn't satisfy LimitRange"
)


def ignores_pods(client: Client, site: Site, namespace: str) -> bool:
    """Only a dry run shows it. One that is refused shows nothing, and then the launch's own pods will."""
    member = Member("gp-dry-run", namespace, "main", site.pods.image, Placement.without_claim(None), 1)
    spec = as_plain_pod(pod_spec(site, member, member.name, {}, is_openshift=is_openshift(client)), site, "", None)
    pod = POD.new({"name": member.name, "namespace": namespace, "labels": kueue.queue_labels(site)}, spec=spec)
    try:
        return not kueue.is_managed(client.create(POD, pod, dry_run=True))
    except ApiError:
        return False


class Queueing:
    """What Kueue does with one launch's members."""

    def __init__(self, client: Client, site: Site, members: list[Member], fleet: Fleet, journal: Journal) -> None:
        self._client, self._site, self._members, self._fleet, self._journal = client, site, members, fleet, journal
        self._namespaces = sorted({member.namespace for member in members})
        self._queues: kueue.Queues | None = None
        self._shortages: dict[tuple[str, str], str | None] = {}  # by ClusterQueue and GPU resource
        self._workloads: dict[str, Object] = {}  # by the UID of each owner
        self._next_look, self._caveat = 0.0, ""

    def prepare(self) -> None:
        """Before any pod is made: refuse a queue that cannot work, and steer Kueue to the right flavors."""
        if not (name := self._site.queue):
            return None
        namespaces_are_new = self._members[0].is_notebook and self._site.notebooks.namespace_per_student
        for namespace in self._namespaces[: 1 if namespaces_are_new else None]:
            if ignores_pods(self._client, self._site, namespace):
                return self._refuse_unqueued(namespace)
        self._require_open(name, self._site.timeouts.settle if namespaces_are_new else 0)
        steering: dict[tuple[str, Placement], list[Object]] = {}
        for member in self._members:
            if queue := self._queue_of(member):
                if (key := (queue.name, member.placement)) not in steering:
                    steering[key] = queue.steering(self._nodes_for([member]))
                member.node_affinity = steering[key]
        return None

    def explain(self, member: Member) -> Finding | None:
        """For a member that is not ready. None if Kueue is not the reason."""
        if member.refusal and LACKS_LABEL in member.refusal:
            return Finding("queue-inadmissible", "are refused until queue is set", member.refusal, Outlook.FINAL)
        if not member.pod or member.node or member.failure or not kueue.is_managed(member.pod):
            return None
        if not kueue.is_gated(member.pod):
            return self._wrong_flavor(member, member.pod)
        reserved = condition_of(self._workload_of(member.pod), "QuotaReserved")
        message = reserved.get("message", "") if reserved.get("status") == "False" else ""
        shortage = self._shortage(member, member.pod) if "insufficient" in message else None
        if shortage and not member.placement.node:  # a class; pods that go to named nodes may be the whole fleet's
            return Finding("queue-too-small", shortage, message)
        if STOPPED.search(message):
            return Finding("queue-inadmissible", "wait in a queue that is stopped", message)
        # The message has a clause for each flavor, and one flavor that may get room is enough.
        if NEVER.search(message) and not LATER.search(message):
            return Finding("queue-inadmissible", "can never be admitted by their queue", message, Outlook.FINAL)
        if shortage:
            return Finding("queued", shortage, message)
        words = message or f"scheduling gate {kueue.ADMISSION_GATE}{self._caveat}"
        return Finding("queued", "are queued", words, Outlook.STARTING)

    def note_unqueued(self) -> None:
        """Where the dry run was refused or misled, the pods themselves show it."""
        places = {each.namespace for each in self._members if each.pod and not kueue.is_managed(each.pod)}
        if self._site.queue and places and not self._site.limits.allow_unqueued:
            self._journal.could_not_verify(f"{kueue.not_applied(self._site, min(places))}; {kueue.HOW_TO_APPLY}")

    def _refuse_unqueued(self, namespace: str) -> None:
        if not self._site.limits.allow_unqueued:
            raise NotVerified(f"{kueue.not_applied(self._site, namespace)}; {kueue.HOW_TO_APPLY}")
        self._journal.note(f"{kueue.not_applied(self._site, namespace)}.")

    def _require_open(self, name: str, patience: float) -> None:
        """OpenShift AI adds its LocalQueue to a new namespace a moment later."""
        closed = None

        def is_open() -> bool:
            nonlocal closed
            queues = self._queues = kueue.readable_queues(self._client)
            reasons = (queues.why_unusable(namespace, self._site) for namespace in self._namespaces) if queues else ()
            closed = next(filter(None, reasons), None)
            return not closed

        if not wait_for(f"the LocalQueue {name}", is_open, patience, self._journal, every=1):
            raise NotVerified(closed)

    def _queue_of(self, member: Member) -> kueue.ClusterQueue | None:
        return self._queues.behind(member.namespace, str(self._site.queue)) if self._queues else None

    def _shortage(self, member: Member, pod: Object) -> str | None:
        """Whether the launch would be too large even for an empty queue. Kueue only says that the queue is full."""
        if not (queue := self._queue_of(member)):
            return None
        if (key := (queue.name, member.placement.resource)) not in self._shortages:
            alike = [m for m in self._members if m.placement.resource == key[1] and self._queue_of(m) is queue]
            thousandths, nodes = amounts_requested(pod["spec"], bool, 1000), self._nodes_for(alike)
            asked = {name: Decimal(amount) * len(alike) / 1000 for name, amount in thousandths.items()}
            asked |= {"pods": Decimal(len(alike)), key[1]: Decimal(sum(each.placement.count for each in alike))}
            over = [
                f"it allows {show_amount(most)} {name}, but the launch needs {show_amount(amount)}"
                for name, amount in asked.items()
                if (most := queue.most(name, nodes)) is not None and amount > most
            ]
            self._shortages[key] = f"are over the ClusterQueue {queue.name}: {'; '.join(over)}" if over else None
        return self._shortages[key]

    def _nodes_for(self, members: list[Member]) -> list[Object]:
        placements = {member.placement for member in members}
        names = {name for placement in placements for name in self._fleet.nodes_for(placement)}
        known = sorted(names & self._fleet.nodes.keys())
        return [self._fleet.nodes[name] for name in known if not self._site.leaves_out(name)]

    def _wrong_flavor(self, member: Member, pod: Object) -> Finding | None:
        """Kueue adds its flavor's labels to the pod, which is all that shows where we may not read the flavors."""
        selector, nodes = pod["spec"].get("nodeSelector") or {}, self._nodes_for([member])
        if not nodes or any(selector.items() <= labels_of(node).items() for node in nodes):
            return None
        words = "nodeSelector " + ",".join(f"{key}={value}" for key, value in selector.items())
        unread = "; no permission to list Kueue's queues and flavors" if self._site.queue and not self._queues else ""
        return Finding(OUTSIDE_QUEUE, "were given a flavor that rules out their nodes", words + unread, Outlook.FINAL)

    def _workload_of(self, pod: Object) -> Object:
        """A plain pod owns its Workload. A notebook's is owned by the pod or, in later releases, its StatefulSet."""
        if self._journal.clock.monotonic() >= self._next_look:
            with suppress(KubeError):  # the watches report an outage
                self._read_workloads()
            self._next_look = self._journal.clock.monotonic() + SECONDS_BETWEEN_LOOKS
        controllers = [owner["uid"] for owner in pod["metadata"].get("ownerReferences", []) if owner.get("controller")]
        return next(filter(None, map(self._workloads.get, [uid_of(pod), *controllers])), {})

    def _read_workloads(self) -> None:
        client = self._client.variant(patience=3)
        namespace = self._namespaces[0] if len(self._namespaces) == 1 else None
        try:
            workloads = client.items(kueue.served(client, WORKLOAD), namespace)
        except Forbidden:
            self._caveat = f"; no permission to list {WORKLOAD.plural}.{WORKLOAD.group}, which say why"
            return
        self._workloads = {
            owner["uid"]: workload
            for workload in workloads
            for owner in workload["metadata"].get("ownerReferences", [])
        }
