"""A hub alone decides what its pods are like. The first one shows that, and the rest start only if it is as planned."""

from collections.abc import Iterator
from decimal import Decimal

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, some
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import gpus_requested
from gpuproof.kube.kinds import Object, labels_of
from gpuproof.kube.kueue import queue_labels
from gpuproof.kube.quotas import Amounts, Quota, object_counts, read_quotas, show_amount
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.submit import QUOTA_LAG_SECONDS
from gpuproof.safety import node_rules
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

CLOSED_TO_ALL = ("node-lost", "node-cordoned")
CHOOSE = "choose another notebooks.hub.profile, or correct the site file"


def require_as_planned(cohort: Cohort, canary: Member) -> None:
    """The gate passed a spec that was only our guess, so its rules are applied again to the real one."""
    assert canary.pod is not None
    site, spec, placement, fleet = cohort.site, canary.pod["spec"], canary.placement, cohort.fleet
    planned = {placement.resource: placement.count} if placement.count else {}
    if spec.get("resourceClaims") or gpus_requested(spec) != planned:
        given = "a DRA claim" if spec.get("resourceClaims") else _described(gpus_requested(spec))
        raise NotVerified(f"the hub gives a notebook {given}, and the site file claims {_described(planned)}; {CHOOSE}")
    if differences := list(_differences(site, canary.pod)):
        raise NotVerified(f"the hub gives a notebook {'; and '.join(differences)}; {CHOOSE}")
    if not fleet.nodes:
        return
    nodes = node_rules.possible_nodes(fleet, site, placement, {k: v for k, v in spec.items() if k != "nodeName"})
    node_rules.refuse_to_preempt(cohort.client, spec.get("priorityClassName"), fleet, nodes)
    open_pools = (pool for pool in fleet.pools if not (pool.obstacle and pool.obstacle.cause in CLOSED_TO_ALL))
    reachable = {pool.kind for pool in open_pools if pool.node in nodes and pool.kind.resource == placement.resource}
    if others := sorted(reachable - set(placement.kinds)):
        raise NotVerified(
            f"the hub's notebooks can also get {some(kind.hardware for kind in others)}, which the site file does not "
            "claim; give the profile a node selector, or leave product and profile out of the claim"
        )


def require_its_storage(site: Site, canary: Member) -> None:
    settings, spec = site.notebooks, (canary.volume or {}).get("spec", {})
    size, storage_class = spec.get("resources", {}).get("requests", {}).get("storage"), spec.get("storageClassName")
    if "storage" in settings.model_fields_set and parse_quantity(size or "0") != parse_quantity(settings.storage):
        raise NotVerified(f"the hub gives a notebook {size or 'no'} storage, not {settings.storage}; {CHOOSE}")
    if settings.storage_class not in (None, storage_class):
        given = f"the storage class {storage_class}" if storage_class else "no claim of its own"
        raise NotVerified(f"the hub gives a notebook {given}, not {settings.storage_class}; {CHOOSE}")


def require_quota(cohort: Cohort, canary: Member) -> None:
    """A class that fills the quota would make students' spawns fail as well as its own, so it is not begun."""
    size, spec = len(cohort), (canary.pod or {}).get("spec", {})
    needs, to_come = _needs(canary), size - bool(canary.pod)
    short: list[tuple[Quota, str]] = []

    def has_room() -> bool:
        quotas = read_quotas(cohort.client, [canary.namespace])
        if quotas.caveat:
            cohort.journal.note(f"The quotas of {canary.namespace} were not checked beforehand: {quotas.caveat}.")
        limited = [
            (quota, resource)
            for quota in quotas.by_namespace[canary.namespace]
            if not quota.is_scoped
            or (spec and quota.counts(has_deadline=False, priority_class=spec.get("priorityClassName")))
            for resource in sorted(quota.hard.keys() & needs.keys())
        ]
        for quota, resource in limited:
            if (asked := needs[resource] * size) > quota.limit(resource):
                summary = (
                    f"{size} notebooks are over {quota} in {canary.namespace}: "
                    f"it allows {quota.hard[resource]} {resource}, but the launch needs {show_amount(asked)}"
                )
                raise CheckFailed(Problem("gpu-quota" if "nvidia.com" in resource else "quota", summary))
        short[:] = [
            (quota, resource) for quota, resource in limited if needs[resource] * to_come > quota.room(resource)
        ]
        return not short

    patience = min(cohort.site.timeouts.settle, QUOTA_LAG_SECONDS)
    if not wait_for("the quota", has_room, patience, cohort.journal, every=1):
        quota, resource = short[0]
        raise NotVerified(
            f"{quota} in {canary.namespace} has no room for {size} notebooks now: "
            f"{quota.usage([resource])} are in use [quota-in-use]"
        )


def _needs(member: Member) -> Amounts:
    """By the names that a quota uses. Before there is a pod, only its devices are known."""
    needs, placement = object_counts({"pods": 1}), member.placement
    if not member.pod:
        return needs | {f"requests.{placement.resource}": Decimal(placement.count)}
    for container in member.pod["spec"]["containers"]:
        for side in ("requests", "limits"):
            for resource, amount in container.get("resources", {}).get(side, {}).items():
                for name in (f"{side}.{resource}", *[resource] * (side == "requests")):
                    needs[name] = needs.get(name, Decimal()) + parse_quantity(amount)
    if spec := (member.volume or {}).get("spec"):
        needs |= object_counts({"persistentvolumeclaims": 1})
        for prefix in ("", f"{spec.get('storageClassName')}.storageclass.storage.k8s.io/"):
            needs[f"{prefix}requests.storage"] = parse_quantity(spec["resources"]["requests"]["storage"])
            needs[f"{prefix}persistentvolumeclaims"] = Decimal(1)
    return needs


def _differences(site: Site, pod: Object) -> Iterator[str]:
    """From what the site file states. A size may be the guarantee or the limit, which on a hub often differ."""
    settings, main = site.notebooks, pod["spec"]["containers"][0]
    if settings.images and _plain(main["image"]) not in map(_plain, settings.images):
        yield f"the image {main['image']}, not {settings.images[0]}"
    for resource in sorted({"cpu", "memory"} & settings.model_fields_set):
        sides = (main.get("resources", {}).get(side, {}) for side in ("requests", "limits"))
        given, stated = [each[resource] for each in sides if resource in each], getattr(settings, resource)
        if parse_quantity(stated) not in map(parse_quantity, given):
            shown = " to ".join(dict.fromkeys(show_amount(parse_quantity(each)) for each in given))
            yield f"{shown or 'no request of'} {resource}, not {stated}"
    if not queue_labels(site).items() <= labels_of(pod).items():
        yield f"no label for the queue {site.queue}"


def _plain(image: str) -> str:
    return image.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")


def _described(devices: dict[str, int]) -> str:
    return " and ".join(f"{count} {resource}" for resource, count in sorted(devices.items())) or "no GPU"
