"""Whether the quotas of a run's namespaces, and of the courses', hold what would be launched there."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpuproof.core.outcome import some
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NAMESPACE, QUOTA
from gpuproof.kube.quotas import Quota, read_quotas, show_amount
from gpuproof.preflight.demands import Demand
from gpuproof.preflight.lines import Line


def examine_courses(client: Client, namespaces: list[str], demand: Demand) -> Iterator[Line]:
    """Each must hold a whole class, but nothing of a run's own."""
    for namespace in namespaces:
        counts = Counter({namespace: demand.counts.total()})
        yield from examine_quotas(client, replace(demand, counts=counts, in_each_namespace={}))


def examine_quotas(client: Client, demand: Demand) -> Iterator[Line]:
    counts = demand.counts
    if absent := [namespace for namespace in counts if client.get(NAMESPACE, None, namespace) is None]:
        yield from (Line("missing", f"the namespace {namespace} does not exist") for namespace in absent)
        return
    quotas, is_short = read_quotas(client, counts), False
    for quota, count in quotas.loads(counts).items():
        places = [namespace for namespace, applied in quotas.by_namespace.items() if quota in applied]
        for line in shortfalls(quota, demand, count, len(places)):
            is_short = True
            yield Line(line.state, f"in {some(places, 3)}, {line.text}")
    if QUOTA.plural in quotas.unreadable:
        yield Line("missing", quotas.caveat)
    elif demand.is_class and not is_short:
        unread = f", by ResourceQuotas alone: {quotas.caveat}" if quotas.caveat else ""
        verb = "allows" if len(counts) == 1 else "allow"
        yield Line("ok", f"{some(counts, 3)} {verb} {counts.total()} {demand.noun}{unread}")


def shortfalls(quota: Quota, demand: Demand, count: int, namespaces: int = 1) -> Iterator[Line]:
    """For `count` members, in so many namespaces that share the quota."""
    if not quota.counts(has_deadline=demand.has_deadline, priority_class=demand.priority_class):
        return
    for resource, hard in quota.hard.items():
        each, ours = demand.each.get(resource, 0), demand.in_each_namespace.get(resource, 0) * namespaces
        if not (asked := each * count + ours) or asked <= quota.room(resource):
            continue
        allows = f"{quota} allows {hard} {resource} ({quota.used.get(resource, 0)} in use)"
        advice = f"raise it to {show_amount(asked + quota.limit(resource) - quota.room(resource))}"
        if not each:
            yield Line("missing", f"{allows}, and the run needs {ours} for itself; {advice}")
        else:
            fit = max(int((quota.room(resource) - ours) // each), 0)
            text = f"{allows}: room for {fit} of {count} {demand.noun}; {advice}"
            yield Line("would fail" if each * count > quota.limit(resource) else "missing", text)
