"""OpenShift AI's accelerator and hardware profiles: what a student who picks one is given."""

from dataclasses import dataclass, field, replace

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import Kind, Object, annotations_of
from gpuproof.site import Site
from gpuproof.site.values import Section, parse_quantity


@dataclass(frozen=True)
class Profile:
    """The empty profile changes nothing."""

    annotations: dict[str, str] = field(default_factory=dict)  # by which a Notebook names it
    tolerations: list[Object] = field(default_factory=list)
    node_selector: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, str] = field(default_factory=dict)  # keys of `notebooks`
    claim: Object = field(default_factory=dict)  # keys of `scale.claim`

    def fill_in(self, site: Site) -> Site:
        """What the site file says comes first."""
        scale = site.scale.model_copy(update={"claim": _with_defaults(site.scale.claim, self.claim)})
        return site.model_copy(update={"notebooks": _with_defaults(site.notebooks, self.sizes), "scale": scale})

    def placement_missing_from(self, pod_spec: Object) -> list[str]:
        present = [_essence(each) for each in pod_spec.get("tolerations") or []]
        selector = pod_spec.get("nodeSelector") or {}
        return [
            *(f"the toleration of {each.get('key')}" for each in self.tolerations if _essence(each) not in present),
            *(f"the node selector {key}" for key, value in self.node_selector.items() if selector.get(key) != value),
        ]


def accelerator_profile(client: Client, site: Site, name: str) -> Profile:
    """No webhook reads one: the dashboard copies it into each Notebook."""
    spec = _enabled_spec(client, kinds.ACCELERATOR_PROFILE, site, name)
    claim = {"resource": spec["identifier"]} if spec.get("identifier") else {}
    return Profile({"opendatahub.io/accelerator-name": name}, spec.get("tolerations") or [], claim=claim)


def hardware_profile(client: Client, site: Site, name: str) -> Profile:
    """A webhook adds its devices, its placement or its queue to each Notebook, so the site file must agree with it."""
    kind = kinds.HARDWARE_PROFILE
    if not client.serves(kind):
        kind = replace(kind, api_version=f"{kind.group}/v1alpha1")
    spec = _enabled_spec(client, kind, site, name)
    scheduling, identifiers = spec.get("scheduling") or {}, spec.get("identifiers") or []
    queue = (scheduling.get("kueue") or {}).get("localQueueName")
    if queue and queue != site.queue:
        raise NotVerified(f"the hardware profile {name} puts notebooks into the LocalQueue {queue}; set queue: {queue}")
    node = {} if queue else scheduling.get("node") or {}
    devices = next((each for each in identifiers if "/" in each["identifier"]), None)
    return Profile(
        {
            "opendatahub.io/hardware-profile-name": name,
            "opendatahub.io/hardware-profile-namespace": site.notebooks.applications_namespace,
        },
        node.get("tolerations") or [],
        node.get("nodeSelector") or {},
        {
            each["identifier"]: str(each["defaultCount"])
            for each in identifiers
            if each["identifier"] in ("cpu", "memory")
        },
        _claim(devices, site, name) if devices else {},
    )


def _claim(devices: Object, site: Site, name: str) -> Object:
    resource, wanted = devices["identifier"], site.scale.claim
    default, most = (int(parse_quantity(devices.get(key) or "0")) for key in ("defaultCount", "maxCount"))
    if wanted.resource not in (None, resource) or 0 < most < wanted.count:
        raise NotVerified(
            f"the hardware profile {name} gives {f'up to {most} ' * bool(most)}{resource}, and scale.claim asks for "
            f"{wanted.count} {wanted.resource or resource}; change scale.claim or notebooks.profile"
        )
    return {"resource": resource, "count": max(default, 1)}


def _enabled_spec(client: Client, kind: Kind, site: Site, name: str) -> Object:
    namespace = site.notebooks.applications_namespace
    profile = client.get(kind, namespace, name)
    if (
        profile is None
        or profile["spec"].get("enabled") is False
        or annotations_of(profile).get("opendatahub.io/disabled") == "true"
    ):
        raise CheckFailed(Problem("unknown-profile", f"{namespace} has no enabled {kind.name} {name}"))
    return dict(profile["spec"])


def _with_defaults(section: Section, defaults: Object) -> Section:
    return section.model_copy(update={key: defaults[key] for key in defaults.keys() - section.model_fields_set})


def _essence(toleration: Object) -> tuple[object, ...]:
    return toleration.get("operator") or "Equal", *(toleration.get(key) or "" for key in ("key", "value", "effect"))
