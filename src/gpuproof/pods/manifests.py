"""Pod specs: ordinary, unprivileged, and fit for the `restricted` Pod Security level."""

import hashlib
import json
import math
import posixpath

from gpuproof.core.outcome import InputError
from gpuproof.fleet.devices import DRA_DRIVER, PRODUCT_LABEL, WHOLE, Placement
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import Object
from gpuproof.kube.run import CONTAINER_SECURITY
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.site.launching import PodContents
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.interface import limit_threads

DEFAULT_USER = 1000
PAYLOAD_FILE = "bundle"
INTERNAL_REGISTRY = "image-registry.openshift-image-registry.svc"
SHARED_MEMORY = "/dev/shm"


def is_openshift(client: Client) -> bool:
    """There, the security context constraints choose each pod's user."""
    return any(version.startswith("security.openshift.io/") for version in client.api_versions)


def pod_spec(site: Site, member: Member, launch: str, scheduling: Object, *, is_openshift: bool) -> Object:
    """What pods and notebooks share. The caller adds the command, the working folder and its volume."""
    placement, size = member.placement, site.notebooks if member.is_notebook else site.pods
    amounts = {"cpu": size.cpu, "memory": size.memory}
    if placement.count and not placement.is_dra:
        amounts[placement.resource] = str(placement.count)
    container: Object = {
        "name": member.container,
        "image": member.image,
        # torch looks up the user's name, which an arbitrary UID lacks.
        "env": [{"name": "USER", "value": "gpuproof"}],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": CONTAINER_SECURITY,
        "volumeMounts": [],
    }
    limit_threads(container)
    security: Object = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if user := site.run_as_user or (None if is_openshift else DEFAULT_USER):
        security |= {"runAsUser": user} | ({} if is_openshift else {"fsGroup": 100})
    spec: Object = {
        "containers": [container],
        "securityContext": security,
        "enableServiceLinks": False,
        "volumes": [],
        **{key: value for key, value in scheduling.items() if value},
        **_affinity(site, placement, member.node_affinity),
    }
    # A pod that names pull secrets does not get its service account's, which OpenShift's own registry demands.
    if site.pull_secrets and not member.image.startswith(INTERNAL_REGISTRY):
        spec["imagePullSecrets"] = [{"name": name} for name in site.pull_secrets]
    # Under MPS the device plugin mounts the daemon's own there, and a pod's volume would hide it.
    if not any(kind.sharing == "mps" for kind in placement.kinds):
        mount(spec, SHARED_MEMORY, {"name": "shm", "emptyDir": {"medium": "Memory"}})
    if site.runtime_class:
        spec["runtimeClassName"] = site.runtime_class
    if site.priority_class:
        spec["priorityClassName"] = site.priority_class
    if placement.is_dra:
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": template_name(launch, placement)}]
        container["resources"]["claims"] = [{"name": "gpu"}]
    return spec


def as_plain_pod(spec: Object, site: Site, launch: str, payload: Payload | None) -> Object:
    """Without a payload the pod only holds its device, for commands to be run in it."""
    lifetime = math.ceil(site.timeouts.pod_lifetime)
    container = spec["containers"][0]
    container |= {"workingDir": "/work", "command": ["sleep", str(lifetime)]}
    for name in ("work", "tmp"):
        mount(spec, f"/{name}", {"name": name, "emptyDir": {}})
    if payload:
        container["command"] = payload.from_file(site.python, f"payload/{PAYLOAD_FILE}")
        mount(spec, "/work/payload", {"name": "payload", "configMap": {"name": launch}})
    return spec | {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": lifetime,
        "terminationGracePeriodSeconds": 1,  # as a container's first process, sleep ignores SIGTERM
        "automountServiceAccountToken": False,
    }


def with_contents(spec: Object, contents: PodContents) -> Object:
    """A check's own command, variables and volumes."""
    container = spec["containers"][0]
    container["command"] = contents.command or container["command"]
    with_variables_and_volumes(spec, contents)
    # With an fsGroup the kubelet would change the group of every file on the volume. OpenShift adds one itself.
    if contents.volumes and (group := spec["securityContext"].pop("fsGroup", None)):
        spec["securityContext"]["supplementalGroups"] = [group]
    return spec


def with_variables_and_volumes(spec: Object, contents: PodContents) -> Object:
    """It keeps the fsGroup, without which a notebook could not write to its new home."""
    container = spec["containers"][0]
    variables = {each["name"]: each["value"] for each in container["env"]} | contents.env
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    # One volume for each claim, since a pod that lists a claim twice never starts.
    names = {claim: f"volume-{number}" for number, claim in enumerate(dict.fromkeys(v.claim for v in contents.volumes))}
    for claim, name in names.items():
        is_read_only = all(volume.read_only for volume in contents.volumes if volume.claim == claim)
        spec["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": is_read_only}})
    for volume in contents.volumes:
        if posixpath.normpath(volume.path) in (posixpath.normpath(at["mountPath"]) for at in container["volumeMounts"]):
            raise InputError(f"{volume.claim} cannot be mounted at {volume.path}, where the pod has another volume")
        at = {"name": names[volume.claim], "mountPath": volume.path, "readOnly": volume.read_only}
        container["volumeMounts"].append(at)
    if contents.volumes:
        spec["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch"
    return spec


def volume_spec(site: Site) -> Object:
    settings = site.notebooks
    spec: Object = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": settings.storage}}}
    return spec | ({"storageClassName": settings.storage_class} if settings.storage_class else {})


def mount(spec: Object, path: str, volume: Object) -> None:
    spec["volumes"].append(volume)
    spec["containers"][0]["volumeMounts"].append({"name": volume["name"], "mountPath": path})


def mounts_shared_memory(pod: Object | None, container: str) -> bool:
    own = (each for each in (pod or {}).get("spec", {}).get("containers", []) if each["name"] == container)
    return any(at["mountPath"].rstrip("/") == SHARED_MEMORY for each in own for at in each.get("volumeMounts", []))


def template_name(launch: str, placement: Placement) -> str:
    return f"{launch}-{hashlib.sha256(repr(placement.anywhere).encode()).hexdigest()[:6]}"


def claim_template_spec(placement: Placement) -> Object:
    def has(attribute: str, value: str) -> str:
        return f"device.attributes['{DRA_DRIVER}'].{attribute} == {json.dumps(value)}"

    choices = [
        has("productName", kind.product) + ("" if kind.profile == WHOLE else f" && {has('profile', kind.profile)}")
        for kind in placement.kinds
        if kind.product
    ]
    request: Object = {"deviceClassName": placement.resource, "allocationMode": "ExactCount", "count": placement.count}
    if choices:
        request["selectors"] = [{"cel": {"expression": " || ".join(choices)}}]
    return {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}}


def _affinity(site: Site, placement: Placement, further: list[Object]) -> Object:
    """By affinity, never by nodeName, so that the scheduler and its rules stay in the path."""
    if placement.autoscaled:  # an autoscaler knows no other label of a node to come, and Karpenter takes no matchFields
        labels = [{"key": key, "operator": "In", "values": [value]} for key, value in placement.autoscaled]
        return _requiring({"matchExpressions": [*labels, *further]})
    term: Object = {}
    products = sorted({kind.product for kind in placement.kinds})
    if all(products) and not placement.is_dra and not placement.node:
        term["matchExpressions"] = [{"key": PRODUCT_LABEL, "operator": "In", "values": products}]
    if further:
        term["matchExpressions"] = [*term.get("matchExpressions", []), *further]
    if placement.node:
        return _requiring({"matchFields": [_named("In", placement.node)]} | term)
    avoided = [_named("NotIn", name) for name in (*site.limits.exclude_nodes, *placement.avoid)]
    # A field takes one name, so each node of a confined run is a term of its own.
    choices = [[_named("In", name), *avoided] for name in site.only_nodes] or [avoided]
    return _requiring(*(({"matchFields": fields} if fields else {}) | term for fields in choices))


def _named(operator: str, node: str) -> Object:
    return {"key": "metadata.name", "operator": operator, "values": [node]}


def _requiring(*terms: Object) -> Object:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}} if any(terms) else {}
