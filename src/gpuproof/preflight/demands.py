"""What each kind of launch would ask of quotas and of Kueue."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.kube.quotas import Amounts, object_counts
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.perf.coverage import cover
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity
from gpuproof.workloads import catalog

JOB, LEASE = "jobs.batch", "leases.coordination.k8s.io"


@dataclass(frozen=True)
class Demand:
    """One launch."""

    noun: str
    counts: Counter[str]  # of members, in each namespace
    placement: Placement
    each: Amounts
    priority_class: str | None
    has_deadline: bool = True
    in_each_namespace: Amounts = field(default_factory=dict)  # the run's own objects
    of_main_container: Amounts = field(default_factory=dict)
    is_class: bool = True

    @property
    def requests(self) -> Amounts:
        """Of each member, by the names that Kueue uses."""
        devices = {} if self.placement.is_dra else {self.placement.resource: Decimal(self.placement.count)}
        return {name: self.each[name] for name in ("cpu", "memory", "pods") if name in self.each} | devices


def demand_of_pods(site: Site, placement: Placement) -> Demand:
    """Any check may take the Lease, and a payload comes in a ConfigMap."""
    each = _of_one_pod(placement, [{"cpu": site.pods.cpu, "memory": site.pods.memory}])
    ours = object_counts({JOB: 1, LEASE: 1, "configmaps": 1, **_claim_templates(placement)})
    counts = Counter({site.namespace: site.scale.pods})
    return Demand("pods", counts, placement, each, site.priority_class, in_each_namespace=ours)


def demand_of_notebooks(platform: NotebookPlatform, placement: Placement, storage_class: str) -> Demand:
    site, settings, footprint = platform.site, platform.site.notebooks, platform.footprint()
    sizes = {"cpu": settings.cpu, "memory": settings.memory}
    each = _of_one_pod(placement, [sizes, *platform.sidecars])
    each |= object_counts({"notebooks.kubeflow.org": 1, "persistentvolumeclaims": 1, **footprint.for_each})
    for prefix in ("", f"{storage_class}.storageclass.storage.k8s.io/"):
        each[f"{prefix}requests.storage"] = parse_quantity(settings.storage)
        each[f"{prefix}persistentvolumeclaims"] = Decimal(1)
    ours = object_counts({JOB: 1, **footprint.in_each_namespace, **_claim_templates(placement)})
    counts = _spread(site.scale.notebooks, settings.namespaces or [site.namespace])
    main = {resource: parse_quantity(amount) for resource, amount in sizes.items()}
    return Demand("notebooks", counts, placement, each, site.priority_class, False, ours, main)


def demands_of_workloads(site: Site, fleet: Fleet) -> Iterator[Demand]:
    """A workload holds all the devices that it measures at once. For each resource, the one that holds most."""
    most: Counter[str] = Counter()
    for name in (*catalog.BUILT_IN, *catalog.added_names(site)):
        held: Counter[str] = Counter()
        with suppress(NotApplicable, NotVerified):  # the workloads' own lines say so
            for placement in cover(fleet, catalog.workload(name, site), site.limits.max_gpus, Journal()).placements:
                held[placement.resource] += placement.count
        most |= held
    for resource, count in most.items():
        placement = Placement(tuple(sorted({pool.kind for pool in fleet.pools if pool.kind.resource == resource})))
        noun, counts = "devices that tests/perf holds at once", Counter({site.namespace: count})
        yield Demand(noun, counts, placement, _devices(placement), site.priority_class, is_class=False)


def _spread(count: int, namespaces: Sequence[str]) -> Counter[str]:
    return Counter(namespaces[number % len(namespaces)] for number in range(count))


def _of_one_pod(placement: Placement, containers: list[dict[str, str]]) -> Amounts:
    needs = object_counts({"pods": 1, "resourceclaims.resource.k8s.io": placement.is_dra})
    for resource in ("cpu", "memory"):
        total = sum((parse_quantity(container[resource]) for container in containers), Decimal())
        needs |= {prefix + resource: total for prefix in ("", "requests.", "limits.")}
    return needs | _devices(placement)


def _devices(placement: Placement) -> Amounts:
    resource = placement.resource
    name = f"{resource}.deviceclass.resource.k8s.io/devices" if placement.is_dra else f"requests.{resource}"
    return {name: Decimal(placement.count)}


def _claim_templates(placement: Placement) -> dict[str, int]:
    return {"resourceclaimtemplates.resource.k8s.io": placement.is_dra}
