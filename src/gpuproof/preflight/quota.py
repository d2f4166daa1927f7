"""Whether a namespace's quotas hold a class."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object, name_of
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity


class Shortfall(NamedTuple):
    """A quota that does not hold the class."""

    text: str
    only_in_use: bool


def needs_of_one_notebook(
    site: Site, platform: NotebookPlatform, placement: Placement, storage_class: str
) -> dict[str, Decimal]:
    """By every name that a quota can use. OpenShift AI's proxy and its Service count too."""
    settings, proxies = site.notebooks, len(platform.sidecars)
    counted = (
        "pods",
        "count/pods",
        "count/notebooks.kubeflow.org",
        "count/statefulsets.apps",
        "count/persistentvolumeclaims",
    )
    needs = dict.fromkeys(counted, Decimal(1)) | dict.fromkeys(("services", "count/services"), Decimal(1 + proxies))
    for resource, amount in (("cpu", settings.cpu), ("memory", settings.memory)):
        total = parse_quantity(amount) + sum(parse_quantity(sidecar[resource]) for sidecar in platform.sidecars)
        needs |= {prefix + resource: total for prefix in ("", "requests.", "limits.")}
    for prefix in ("", f"{storage_class}.storageclass.storage.k8s.io/"):
        needs |= {
            f"{prefix}requests.storage": parse_quantity(settings.storage),
            f"{prefix}persistentvolumeclaims": Decimal(1),
        }
    devices = (
        f"{placement.resource}.deviceclass.resource.k8s.io/devices"
        if placement.is_dra
        else f"requests.{placement.resource}"
    )
    return needs | {devices: Decimal(placement.count)}


def shortfalls(quotas: list[Object], each: dict[str, Decimal], count: int) -> Iterator[Shortfall]:
    for quota in quotas:
        # A Notebook's pod has requests, no deadline and no priority class.
        if quota["spec"].get("scopeSelector") or set(quota["spec"].get("scopes", [])) - {
            "NotTerminating",
            "NotBestEffort",
        }:
            continue
        for resource, hard in quota["spec"].get("hard", {}).items():
            if not each.get(resource):
                continue
            used = quota.get("status", {}).get("used", {}).get(resource, "0")
            fit = max(int((parse_quantity(hard) - parse_quantity(used)) // each[resource]), 0)
            if fit < count:
                text = (
                    f"the quota {name_of(quota)} allows {hard} {resource} ({used} in use): "
                    f"room for {fit} of {count} notebooks"
                )
                yield Shortfall(text, only_in_use=parse_quantity(hard) >= each[resource] * count)
