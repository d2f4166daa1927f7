"""What each kind of launch would ask of quotas and of Kueue."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.kube.quotas import Amounts, object_counts
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.perf.coverage import cover
from gpuproof.perf.waves import in_waves
from gpuproof.pods.amounts import class_by_namespace, known_sizes, of_devices, of_one_notebook, of_one_pod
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
    each = of_one_pod(placement, [{"cpu": site.pods.cpu, "memory": site.pods.memory}])
    ours = object_counts({JOB: 1, LEASE: 1, "configmaps": 1, **_claim_templates(placement)})
    counts = Counter({site.namespace: site.scale.pods})
    return Demand("pods", counts, placement, each, site.priority_class, in_each_namespace=ours)


def demand_of_notebooks(platform: NotebookPlatform, placement: Placement, storage_class: str) -> Demand:
    site, footprint = platform.site, platform.footprint()
    each = of_one_notebook(site, placement, platform.sidecars, footprint, storage_class)
    ours = object_counts({JOB: 1, **footprint.in_each_namespace, **_claim_templates(placement)})
    counts = class_by_namespace(site)
    main = {resource: parse_quantity(amount) for resource, amount in known_sizes(site).items()}
    return Demand("notebooks", counts, placement, each, site.priority_class, False, ours, main)


def demands_of_workloads(site: Site, fleet: Fleet) -> Iterator[Demand]:
    """A workload holds its devices a wave at a time. For each resource, the wave that holds most."""
    most: Counter[str] = Counter()
    for name in (*catalog.BUILT_IN, *catalog.added_names(site)):
        with suppress(NotApplicable, NotVerified):  # the workloads' own lines say so
            placements = cover(fleet, catalog.workload(name, site), site.limits.max_gpus, Journal()).placements
            for wave in in_waves(placements, site.limits.max_gpus, site.perf.pods_per_wave):
                most |= Counter(placement.resource for placement in wave for _ in range(placement.count))
    for resource, count in most.items():
        placement = Placement(tuple(sorted({pool.kind for pool in fleet.pools if pool.kind.resource == resource})))
        noun, counts = "devices that tests/perf holds at once", Counter({site.namespace: count})
        yield Demand(noun, counts, placement, of_devices(placement), site.priority_class, is_class=False)


def _claim_templates(placement: Placement) -> dict[str, int]:
    return {"resourceclaimtemplates.resource.k8s.io": placement.is_dra}
