"""What one pod or notebook counts for, by the names that a quota can use."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from gpuproof.fleet.devices import Placement
from gpuproof.kube.quotas import Amounts, Footprint, object_counts
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity


def class_by_namespace(site: Site) -> Counter[str]:
    hub = site.notebooks.used_hub
    namespaces = [hub.namespace] if hub else site.notebooks.namespaces or [site.namespace]
    return Counter(namespaces[number % len(namespaces)] for number in range(site.scale.notebooks))


def known_sizes(site: Site, keys: Sequence[str] = ("cpu", "memory")) -> dict[str, str]:
    """A hub's profile decides them, so there we know only what the site file states."""
    settings = site.notebooks
    return {key: getattr(settings, key) for key in keys if not settings.used_hub or key in settings.model_fields_set}


def of_one_notebook(
    site: Site, placement: Placement, sidecars: Sequence[dict[str, str]], footprint: Footprint, storage_class: str
) -> Amounts:
    each = of_one_pod(placement, [known_sizes(site), *sidecars])
    counts = {"notebooks.kubeflow.org": not site.notebooks.used_hub, "persistentvolumeclaims": 1}
    each |= object_counts(counts | footprint.for_each)
    for prefix in ("", f"{storage_class}.storageclass.storage.k8s.io/"):
        each[f"{prefix}requests.storage"] = parse_quantity(known_sizes(site, ["storage"]).get("storage", "0"))
        each[f"{prefix}persistentvolumeclaims"] = Decimal(1)
    return each


def of_one_pod(placement: Placement, containers: list[dict[str, str]]) -> Amounts:
    needs = object_counts({"pods": 1, "resourceclaims.resource.k8s.io": placement.is_dra})
    for resource in ("cpu", "memory"):
        total = sum((parse_quantity(container.get(resource, "0")) for container in containers), Decimal())
        needs |= {prefix + resource: total for prefix in ("", "requests.", "limits.")}
    return needs | of_devices(placement)


def of_devices(placement: Placement) -> Amounts:
    resource = placement.resource
    name = f"{resource}.deviceclass.resource.k8s.io/devices" if placement.is_dra else f"requests.{resource}"
    return {name: Decimal(placement.count)}
