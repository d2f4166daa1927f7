"""Whether Kueue would admit a run's pods."""

from collections.abc import Iterator
from contextlib import suppress

from gpuproof.core.outcome import some
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.fleet.queued import ALWAYS_REQUESTED, OUTSIDE_QUEUE
from gpuproof.kube import kinds, kueue
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import labels_of, name_of
from gpuproof.pods.manifests import is_openshift
from gpuproof.pods.queueing import ignores_pods
from gpuproof.preflight.lines import Line
from gpuproof.preflight.projects import template_objects
from gpuproof.preflight.quota import spread
from gpuproof.site import Site

MANAGED_LABELS = (*kueue.MANAGED_NAMESPACE, "kueue-managed")
NO_PERMISSION = "no permission to list Kueue's queues and flavors; apply examples/rbac.yaml again"


def examine_queue(client: Client, site: Site, fleet: Fleet, placement: Placement) -> Iterator[Line]:
    namespaces = list(dict.fromkeys([site.namespace, *site.notebooks.namespaces]))
    if not site.queue:
        yield from _without_a_queue(client, namespaces)
        return
    if ignored := [namespace for namespace in namespaces if ignores_pods(client, site, namespace)]:
        reason = kueue.not_applied(site, some(ignored, 3))
        yield Line("ok", reason) if site.limits.allow_unqueued else Line("missing", f"{reason}; {kueue.HOW_TO_APPLY}")
    elif queues := kueue.readable_queues(client):
        lines = [*_closed(client, site, queues, namespaces), *_too_small(site, queues, fleet, placement)]
        lines += _outside(fleet)
        yield from dict.fromkeys(lines) or [Line("ok", f"the queue {site.queue} would admit the class")]
    else:
        yield Line("ok", f"Kueue manages our pods, but the queue {site.queue} was not looked at: {NO_PERMISSION}")


def suggest_queue(client: Client, site: Site) -> tuple[str | None, str | None]:
    """For `init`: the queue to name in a namespace that is labelled for Kueue, or else a warning."""
    if not _is_labelled(client, site.namespace):
        return None, None
    queues = kueue.readable_queues(client)
    names = queues.names_in(site.namespace) if queues else []
    if name := "default" if "default" in names else names[0] if len(names) == 1 else None:
        return name, None
    return None, f"{site.namespace} is labelled for Kueue, so set queue to one of its LocalQueues: {some(names) or '?'}"


def _is_labelled(client: Client, name: str) -> bool:
    with suppress(Forbidden):
        if namespace := client.get(kinds.NAMESPACE, None, name):
            return any(labels_of(namespace).get(key) == "true" for key in MANAGED_LABELS)
    return False


def _without_a_queue(client: Client, namespaces: list[str]) -> Iterator[Line]:
    """Whether a Notebook is then refused depends on the release, which the dry run of one shows."""
    if labelled := [namespace for namespace in namespaces if _is_labelled(client, namespace)]:
        queues = kueue.readable_queues(client)
        choice = " or ".join(queues.names_in(labelled[0])) if queues else ""
        advice = f"if notebooks are refused for lack of {kueue.QUEUE_LABEL}, set queue{choice and ' to '}{choice}"
        yield Line("ok", f"{some(labelled, 3)} is labelled for Kueue, and queue is unset; {advice}")


def _closed(client: Client, site: Site, queues: kueue.Queues, namespaces: list[str]) -> Iterator[Line]:
    name = str(site.queue)
    for namespace in namespaces:
        queue, item = queues.behind(namespace, name), client.get(kinds.NAMESPACE, None, namespace)
        if reason := queues.why_closed(namespace, name):
            yield Line("missing", reason)
        elif queue and item and not queue.admits_namespace(labels_of(item)):
            yield Line("missing", f"the namespaceSelector of the ClusterQueue {queue.name} leaves out {namespace}")
    if site.notebooks.namespace_per_student:
        with suppress(Forbidden):
            made = {name_of(each) for each in template_objects(client) if each.get("kind") == kinds.LOCAL_QUEUE.name}
            if name not in made | ({"default"} if is_openshift(client) else set()):
                yield Line(
                    "missing",
                    f"a student's new namespace would have no LocalQueue {name}, unless something of yours adds it; "
                    "OpenShift AI adds only one named default",
                )


def _too_small(site: Site, queues: kueue.Queues, fleet: Fleet, placement: Placement) -> Iterator[Line]:
    nodes, resource = [fleet.nodes[name] for name in fleet.nodes_for(placement)], placement.resource
    launches = {"pods": spread(site.scale.pods, [site.namespace])}
    if site.notebooks.platform != "none":
        launches["notebooks"] = spread(site.scale.notebooks, site.notebooks.namespaces or [site.namespace])
    for noun, counts in launches.items():
        behind = {place: queues.behind(place, str(site.queue)) for place in counts}
        for queue in {queue.name: queue for queue in behind.values() if queue}.values():
            count = sum(counts[place] for place in counts if behind[place] is queue)
            asked, most = count * placement.count, queue.most(resource, nodes)
            requested = (*ALWAYS_REQUESTED, *[resource] * (not placement.is_dra))
            if unlisted := [each for each in requested if not queue.flavors_for(each)]:
                yield Line(
                    "missing",
                    f"the ClusterQueue {queue.name} has no quota for {some(unlisted)}; add it to coveredResources, "
                    "unless Kueue's configuration excludes it",
                )
            elif most is not None and asked > most - (reserved := queue.reserved(resource, nodes)):
                yield Line(
                    "would fail" if asked > most else "missing",
                    f"the ClusterQueue {queue.name} allows {most} {resource} ({reserved} in use), and {count} {noun} "
                    f"need {asked}; raise its nominalQuota to {asked + reserved}",
                )


def _outside(fleet: Fleet) -> Iterator[Line]:
    outside = {p.node: p.obstacle for p in fleet.pools if p.obstacle and p.obstacle.cause == OUTSIDE_QUEUE}
    if outside:
        yield Line(
            "missing",
            f"{some(outside)} would not be tested, being {next(iter(outside.values())).words}; "
            "add a flavor for them, or name them in limits.exclude_nodes",
        )
