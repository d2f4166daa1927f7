"""Whether Kueue would admit a run's pods."""

from collections.abc import Iterator
from contextlib import suppress

from gpuproof.core.outcome import some
from gpuproof.fleet.devices import Fleet
from gpuproof.kube import kinds, kueue
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import Object, labels_of, name_of
from gpuproof.kube.quotas import show_amount
from gpuproof.pods.manifests import is_openshift
from gpuproof.pods.queueing import ignores_pods
from gpuproof.preflight.demands import Demand
from gpuproof.preflight.lines import Line
from gpuproof.preflight.projects import template_objects
from gpuproof.site import Site

MANAGED_LABELS = (*kueue.MANAGED_NAMESPACE, "kueue-managed")
NO_PERMISSION = "no permission to list Kueue's queues and flavors; apply examples/rbac.yaml again"


def examine_queue(client: Client, site: Site, fleet: Fleet, demands: list[Demand]) -> Iterator[Line]:
    namespaces = list(dict.fromkeys([site.namespace, *site.notebooks.namespaces]))
    if not site.queue:
        yield from _without_a_queue(client, namespaces)
        return
    if ignored := [namespace for namespace in namespaces if ignores_pods(client, site, namespace)]:
        reason = kueue.not_applied(site, some(ignored, 3))
        yield Line("ok", reason) if site.limits.allow_unqueued else Line("missing", f"{reason}; {kueue.HOW_TO_APPLY}")
    elif queues := kueue.readable_queues(client):
        lines = list(_closed(client, site, queues, namespaces))
        lines += (line for demand in demands for line in _too_small(site.queue, queues, fleet, demand))
        yield from dict.fromkeys(lines) or [Line("ok", f"the queue {site.queue} would admit the class")]
    else:
        yield Line("ok", f"Kueue manages our pods, but the queue {site.queue} was not looked at: {NO_PERMISSION}")


def draft_queue(client: Client, site: Site, settings: Object) -> list[str]:
    """For `init`: name the queue of a namespace that is labelled for Kueue, and return any warnings."""
    if not _is_labelled(client, site.namespace):
        return []
    queues = kueue.readable_queues(client)
    names = queues.names_in(site.namespace) if queues else []
    if len(names) != 1 and "default" not in names:
        choice = some(names) or "none was found"
        return [f"{site.namespace} is labelled for Kueue; set queue to one of its LocalQueues ({choice})"]
    settings["queue"] = "default" if "default" in names else names[0]
    if not ignores_pods(client, queued := site.model_copy(update={"queue": settings["queue"]}), site.namespace):
        return []
    # OpenShift AI 2.x can demand the label of a Notebook, and still not queue it.
    settings.setdefault("limits", {})["allow_unqueued"] = True
    return [f"{kueue.not_applied(queued, site.namespace)}; limits.allow_unqueued accepts that"]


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
        if reason := queues.why_unusable(namespace, site):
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


def _too_small(name: str, queues: kueue.Queues, fleet: Fleet, demand: Demand) -> Iterator[Line]:
    nodes = [fleet.nodes[node] for node in fleet.nodes_for(demand.placement)]
    behind = {place: queues.behind(place, name) for place in demand.counts}
    for queue in {queue.name: queue for queue in behind.values() if queue}.values():
        count = sum(demand.counts[place] for place in behind if behind[place] is queue)
        for resource, each in demand.requests.items():
            most, reserved, asked = queue.most(resource, nodes), queue.reserved(resource, nodes), count * each
            if resource != "pods" and not queue.flavors_for(resource):
                yield Line(
                    "missing",
                    f"the ClusterQueue {queue.name} has no quota for {resource}; add it to coveredResources, "
                    "unless Kueue's configuration excludes it",
                )
            elif most is not None and asked + reserved > most:
                yield Line(
                    "would fail" if asked > most and demand.is_class else "missing",
                    f"the ClusterQueue {queue.name} allows {show_amount(most)} {resource} "
                    f"({show_amount(reserved)} in use): room for {max(int((most - reserved) // each), 0)} of {count} "
                    f"{demand.noun}; raise its nominalQuota to {show_amount(asked + reserved)}",
                )
