"""Whether the quotas of a run's namespaces, and of the courses', hold what would be launched there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from gpuproof.core.outcome import some
from gpuproof.fleet.devices import Placement
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import NAMESPACE
from gpuproof.kube.quotas import Amounts, Quota, object_counts, read_quotas
from gpuproof.notebooks.footprint import POLICIES, made_for_each_notebook
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.preflight.lines import Line
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

JOB, LEASE = "jobs.batch", "leases.coordination.k8s.io"


@dataclass(frozen=True)
class Demand:
    """What a launch asks of quotas."""

    noun: str
    each: Amounts
    has_deadline: bool
    priority_class: str | None
    in_each_namespace: Amounts = field(default_factory=dict)  # the run's own objects


def demand_of_pods(site: Site, placement: Placement) -> Demand:
    """Any check may take the Lease, and a payload comes in a ConfigMap."""
    each = _of_one_pod(placement, [{"cpu": site.pods.cpu, "memory": site.pods.memory}])
    ours = object_counts({JOB: 1, LEASE: 1, "configmaps": 1, **_claim_templates(placement)})
    return Demand("pods", each, True, site.priority_class, ours)


def demand_of_notebooks(
    client: Client, site: Site, platform: NotebookPlatform, placement: Placement, storage_class: str
) -> Demand:
    settings = site.notebooks
    each = _of_one_pod(placement, [{"cpu": settings.cpu, "memory": settings.memory}, *platform.sidecars])
    each |= object_counts({"notebooks.kubeflow.org": 1, "persistentvolumeclaims": 1})
    each |= made_for_each_notebook(client, site, platform.name)
    for prefix in ("", f"{storage_class}.storageclass.storage.k8s.io/"):
        each[f"{prefix}requests.storage"] = parse_quantity(settings.storage)
        each[f"{prefix}persistentvolumeclaims"] = Decimal(1)
    closed_by_us = int(platform.name == "kubeflow" and not settings.url)
    ours = object_counts({JOB: 1, "configmaps": closed_by_us, POLICIES: closed_by_us, **_claim_templates(placement)})
    return Demand("notebooks", each, False, site.priority_class, ours)


def spread(count: int, namespaces: Sequence[str]) -> Counter[str]:
    return Counter(namespaces[number % len(namespaces)] for number in range(count))


def examine_quotas(client: Client, demand: Demand, counts: Counter[str]) -> Iterator[Line]:
    """For one launch, with so many members in each namespace."""
    if absent := [namespace for namespace in counts if client.get(NAMESPACE, None, namespace) is None]:
        yield from (Line("missing", f"the namespace {namespace} does not exist") for namespace in absent)
        return
    quotas, is_short = read_quotas(client, counts), False
    for quota, count in quotas.loads(counts).items():
        places = [namespace for namespace, applied in quotas.by_namespace.items() if quota in applied]
        for line in shortfalls(quota, demand, count, len(places)):
            is_short = True
            yield Line(line.state, f"in {some(places, 3)}, {line.text}")
    if "resourcequotas" in quotas.unreadable:
        yield Line("missing", quotas.caveat)
    elif not is_short:
        unread = f", by ResourceQuotas alone: {quotas.caveat}" if quotas.caveat else ""
        verb = "allows" if len(counts) == 1 else "allow"
        yield Line("ok", f"{some(counts, 3)} {verb} {counts.total()} {demand.noun}{unread}")


def shortfalls(quota: Quota, demand: Demand, count: int, namespaces: int = 1) -> Iterator[Line]:
    if not quota.counts(has_deadline=demand.has_deadline, priority_class=demand.priority_class):
        return
    for resource, hard in quota.hard.items():
        each, ours = demand.each.get(resource, 0), demand.in_each_namespace.get(resource, 0) * namespaces
        if not (asked := each * count + ours) or asked <= quota.room(resource):
            continue
        allows = f"{quota} allows {hard} {resource} ({quota.used.get(resource, 0)} in use)"
        least = asked + quota.limit(resource) - quota.room(resource)
        advice = f"raise it to {_quantity(least)}"
        if not each:
            yield Line("missing", f"{allows}, and the run needs {ours} for itself; {advice}")
        else:
            fit = max(int((quota.room(resource) - ours) // each), 0)
            text = f"{allows}: room for {fit} of {count} {demand.noun}; {advice}"
            yield Line("would fail" if each * count > quota.limit(resource) else "missing", text)


def _of_one_pod(placement: Placement, containers: list[dict[str, str]]) -> Amounts:
    needs = object_counts({"pods": 1, "resourceclaims.resource.k8s.io": placement.is_dra})
    for resource in ("cpu", "memory"):
        total = sum((parse_quantity(container[resource]) for container in containers), Decimal())
        needs |= {prefix + resource: total for prefix in ("", "requests.", "limits.")}
    devices = (
        f"{placement.resource}.deviceclass.resource.k8s.io/devices"
        if placement.is_dra
        else f"requests.{placement.resource}"
    )
    return needs | {devices: Decimal(placement.count)}


def _claim_templates(placement: Placement) -> dict[str, int]:
    return {"resourceclaimtemplates.resource.k8s.io": placement.is_dra}


def _quantity(amount: Decimal) -> str:
    for suffix, size in (("Gi", 1 << 30), ("Mi", 1 << 20)):
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return f"{amount.normalize():f}"
