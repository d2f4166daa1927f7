"""The quotas that apply in a namespace: its ResourceQuotas, and OpenShift's ClusterResourceQuotas."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from gpuproof.core.waiting import in_parallel
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import APPLIED_CLUSTER_QUOTA, QUOTA, Object, name_of
from gpuproof.kube.selectors import selects
from gpuproof.site.values import parse_quantity

READS_AT_ONCE = 8
Amounts = dict[str, Decimal]  # by the names that a quota can use


@dataclass(frozen=True)
class Footprint:
    """Counts of objects, by resource and group, such as `jobs.batch`."""

    for_each: dict[str, int] = field(default_factory=dict)  # made by controllers, for each notebook
    in_each_namespace: dict[str, int] = field(default_factory=dict)  # made by us


@dataclass(frozen=True)
class Quota:
    """Two are equal if they are the same object in the cluster."""

    name: str
    namespace: str | None  # None: a ClusterResourceQuota, which limits the sum over the namespaces that it selects
    spec: Object = field(compare=False)
    used: dict[str, str] = field(compare=False)

    @classmethod
    def of_namespace(cls, item: Object, namespace: str) -> "Quota":
        return cls(name_of(item), namespace, item.get("spec") or {}, item.get("status", {}).get("used") or {})

    @classmethod
    def of_cluster(cls, item: Object) -> "Quota":
        used = item.get("status", {}).get("total", {}).get("used") or {}
        return cls(name_of(item), None, item["spec"].get("quota") or {}, used)

    def __str__(self) -> str:
        return f"the {'quota' if self.namespace else 'ClusterResourceQuota'} {self.name}"

    @property
    def hard(self) -> dict[str, str]:
        return self.spec.get("hard") or {}

    @property
    def is_scoped(self) -> bool:
        return bool(self.spec.get("scopes") or self.spec.get("scopeSelector"))

    def limit(self, resource: str) -> Decimal:
        return parse_quantity(self.hard[resource])

    def room(self, resource: str) -> Decimal:
        return self.limit(resource) - parse_quantity(self.used.get(resource, "0"))

    def exhausted(self) -> list[str]:
        return [resource for resource in self.hard if self.room(resource) <= 0]

    def usage(self, resources: Iterable[str]) -> str:
        return ", ".join(f"{self.used.get(each, 0)} of {self.hard[each]} {each}" for each in resources)

    def counts(self, *, has_deadline: bool, priority_class: str | None) -> bool:
        """Whether its scopes take in one of our pods, which all have requests."""
        scopes = {"Terminating" if has_deadline else "NotTerminating": "", "NotBestEffort": ""}
        scopes |= {"PriorityClass": priority_class} if priority_class else {}
        wanted = [{"key": scope, "operator": "Exists"} for scope in self.spec.get("scopes") or []]
        selected = (self.spec.get("scopeSelector") or {}).get("matchExpressions") or []
        return selects({"matchExpressions": wanted + [each | {"key": each["scopeName"]} for each in selected]}, scopes)


@dataclass
class Quotas:
    """What applied in some namespaces at one moment."""

    by_namespace: dict[str, list[Quota]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)  # resources that we may not list

    def loads(self, counts: Mapping[str, int]) -> dict[Quota, int]:
        """Of so many pods in each namespace, how many each quota has to hold."""
        loads: dict[Quota, int] = {}
        for namespace, count in counts.items():
            for quota in self.by_namespace.get(namespace, []):
                loads[quota] = loads.get(quota, 0) + count
        return loads

    @property
    def caveat(self) -> str:
        return f"no permission to list {' or '.join(sorted(self.unreadable))}" if self.unreadable else ""


def read_quotas(client: Client, namespaces: Iterable[str]) -> Quotas:
    """OpenShift lists the ClusterResourceQuotas that apply only for one namespace at a time."""
    quotas = Quotas({namespace: [] for namespace in sorted(namespaces)})

    def read(namespace: str) -> None:
        for kind in (QUOTA, APPLIED_CLUSTER_QUOTA):
            try:
                items = client.items(kind, namespace)
            except Forbidden:
                quotas.unreadable.add(kind.plural)
            else:
                quotas.by_namespace[namespace] += [
                    Quota.of_namespace(item, namespace) if kind is QUOTA else Quota.of_cluster(item) for item in items
                ]

    in_parallel(read, quotas.by_namespace, READS_AT_ONCE)
    return quotas


def object_counts(counts: Mapping[str, int]) -> Amounts:
    """Some core kinds have a second, older name in a quota."""
    older = {"pods", "secrets", "configmaps", "services", "persistentvolumeclaims"}
    return {
        prefix + resource: Decimal(count)
        for resource, count in counts.items()
        for prefix in ("count/", *[""] * (resource in older))
        if count
    }


def show_amount(amount: Decimal) -> str:
    """As a quantity that a quota accepts."""
    for suffix, size in (("Gi", 1 << 30), ("Mi", 1 << 20)):
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return f"{amount.normalize():f}"
