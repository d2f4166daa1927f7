"""Notebooks as each platform's dashboard submits them: OpenShift AI 2.x and 3.x, and upstream Kubeflow."""

import math
import re
from dataclasses import dataclass, field, replace

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import (
    ACCELERATOR_PROFILE,
    DATA_SCIENCE_CLUSTERS,
    HARDWARE_PROFILE,
    IMAGE_STREAM,
    NOTEBOOK,
    Object,
    name_of,
)
from gpuproof.pods.manifests import mount
from gpuproof.pods.members import Member
from gpuproof.site import Site

STOPPED = "kubeflow-resource-stopped"
LOCK = "odh-notebook-controller-lock"
KUBEFLOW_IMAGE = "docker.io/kubeflownotebookswg/jupyter-pytorch-cuda:v1.9.2"
PYTORCH_STREAMS = ("pytorch", "jupyter-pytorch-notebook")
AUTH = {  # the annotation, and the sidecar that it must bring
    "openshift-ai-2": ("notebooks.opendatahub.io/inject-oauth", "oauth-proxy"),
    "openshift-ai-3": ("notebooks.opendatahub.io/inject-auth", "kube-rbac-proxy"),
}
SIDECAR_AMOUNTS = {"cpu": "100m", "memory": "64Mi"}


@dataclass
class Platform:
    name: str
    scheduling: Object
    images: dict[str, str | None] = field(default_factory=dict)  # each reference, with its ImageStream tag
    annotations: dict[str, str] = field(default_factory=dict)

    @property
    def is_openshift_ai(self) -> bool:
        return self.name in AUTH

    def dress(self, member: Member, metadata: Object, spec: Object, site: Site) -> Object:
        """Make a Notebook of a pod spec."""
        base, container = base_url(member), spec["containers"][0]
        home = "/opt/app-root/src" if self.is_openshift_ai else "/home/jovyan"
        mount(spec, home, {"name": "home", "persistentVolumeClaim": {"claimName": member.name}})
        container |= {
            "workingDir": home,
            "ports": [{"name": "notebook-port", "containerPort": 8888, "protocol": "TCP"}],
            "readinessProbe": _probe(base, site.notebooks.probe_delay),
        }
        annotations, labels = dict(self.annotations), {"app": member.name}
        if self.is_openshift_ai:
            flags = {"port": 8888, "token": "''", "password": "''", "base_url": base, "quit_button": False}
            arguments = " ".join(f"--ServerApp.{name}={value}" for name, value in flags.items())
            container["env"] += [
                {"name": "NOTEBOOK_ARGS", "value": arguments},
                {"name": "JUPYTER_IMAGE", "value": member.image},
            ]
            container |= {
                "imagePullPolicy": "Always",
                "livenessProbe": _probe(base, max(site.notebooks.probe_delay, 10)),
            }
            labels |= {"opendatahub.io/dashboard": "true", "opendatahub.io/odh-managed": "true"}
            annotations[AUTH[self.name][0]] = "true"
            if selection := self.images[member.image]:
                annotations["notebooks.opendatahub.io/last-image-selection"] = selection
        metadata = metadata | {"labels": metadata["labels"] | labels, "annotations": annotations}
        return NOTEBOOK.new(metadata, spec={"template": {"spec": spec}})

    def require_authentication(self, admitted: Object) -> None:
        """Given a dry run's answer. Without its proxy, OpenShift AI would publish an open shell."""
        containers = [each["name"] for each in admitted["spec"]["template"]["spec"]["containers"]]
        if self.is_openshift_ai and AUTH[self.name][1] not in containers:
            summary = (
                f"no notebook was created: the cluster would not add {AUTH[self.name][1]} to it, as {self.name} does"
            )
            raise CheckFailed(Problem("auth-missing", summary, "check the notebook webhook, or set notebooks.platform"))


def base_url(member: Member) -> str:
    return f"/notebook/{member.namespace}/{member.name}"


def detect_platform(client: Client) -> str:
    """From API discovery, which needs no permission."""
    if not client.serves(NOTEBOOK):
        return "none"
    if client.serves(DATA_SCIENCE_CLUSTERS[0]):
        return "openshift-ai-3"
    return "openshift-ai-2" if any(".opendatahub.io/" in version for version in client.api_versions) else "kubeflow"


def find_platform(client: Client, site: Site) -> Platform:
    settings = site.notebooks
    if settings.platform == "none":
        raise NotApplicable("the site file says that this cluster has no notebooks")
    if not client.serves(NOTEBOOK):
        advice = "install OpenShift AI or Kubeflow, or set notebooks.platform to none"
        raise CheckFailed(
            Problem("no-notebooks", f"the cluster does not serve {NOTEBOOK.api_version} Notebooks", advice)
        )
    platform = Platform(
        detect_platform(client) if settings.platform == "auto" else settings.platform, site_scheduling(site)
    )
    if not platform.is_openshift_ai:
        if detect_platform(client) in AUTH:
            raise NotVerified(
                "this is OpenShift AI, which would publish a Kubeflow notebook with no login; "
                "correct notebooks.platform"
            )
        platform.images = dict.fromkeys(settings.images or [KUBEFLOW_IMAGE])
        return platform
    for image in settings.images or [""]:
        platform.images |= (
            {image: None} if "/" in image else _from_stream(client, settings.applications_namespace, image)
        )
    platform.annotations["opendatahub.io/workbench-image-namespace"] = settings.applications_namespace
    if settings.profile:
        _apply_profile(platform, client, settings.applications_namespace, settings.profile)
    return platform


def _probe(base: str, delay: float) -> Object:
    timing = {"initialDelaySeconds": math.ceil(delay), "periodSeconds": 5, "timeoutSeconds": 1, "failureThreshold": 3}
    return {"httpGet": {"path": f"{base}/api", "port": "notebook-port", "scheme": "HTTP"}, **timing}


def _from_stream(client: Client, namespace: str, image: str) -> dict[str, str | None]:
    """The webhook only logs an unknown stream or tag, so it is looked up here."""
    name, _, tag = image.partition(":")
    streams = {name_of(stream): stream.get("status", {}) for stream in client.items(IMAGE_STREAM, namespace)}
    name = name or next((each for each in PYTORCH_STREAMS if each in streams), PYTORCH_STREAMS[0])
    tags = {each["tag"]: each["items"][0] for each in streams.get(name, {}).get("tags") or [] if each.get("items")}
    tag = tag or max(tags, key=_release_order, default="")
    if tag not in tags:
        known = f"tags: {', '.join(tags)}" if tags else f"streams: {', '.join(streams) or 'none'}"
        raise CheckFailed(
            Problem(
                "unknown-image",
                f"{namespace} has no ImageStream tag {image or name}",
                "correct notebooks.images",
                known,
            )
        )
    repository = streams[name].get("dockerImageRepository")
    return {f"{repository}:{tag}" if repository else tags[tag]["dockerImageReference"]: f"{name}:{tag}"}


def _release_order(tag: str) -> tuple[int, list[int]]:
    """The schemes in turn: 1.2, then 2023.1 to 2025.2, then 3.4 and on."""
    numbers = [int(number) for number in re.findall(r"\d+", tag)] or [0]
    return (1 if numbers[0] > 2000 else 2 if numbers[0] >= 3 else 0), numbers


def _apply_profile(platform: Platform, client: Client, namespace: str, name: str) -> None:
    kind = ACCELERATOR_PROFILE if platform.name == "openshift-ai-2" else HARDWARE_PROFILE
    if kind is HARDWARE_PROFILE and not client.serves(kind):
        kind = replace(kind, api_version=f"{kind.group}/v1alpha1")
    profile = client.get(kind, namespace, name)
    if profile is None or profile["spec"].get("enabled") is False:
        raise CheckFailed(
            Problem("unknown-profile", f"{namespace} has no enabled {kind.name} {name}", "correct notebooks.profile")
        )
    if kind is ACCELERATOR_PROFILE:
        scheduling = profile["spec"]
        platform.annotations["opendatahub.io/accelerator-name"] = name
    else:
        scheduling = profile["spec"].get("scheduling", {}).get("node", {})
        platform.annotations["opendatahub.io/hardware-profile-name"] = name
        platform.annotations["opendatahub.io/hardware-profile-namespace"] = namespace
    platform.scheduling["tolerations"] += scheduling.get("tolerations", [])
    platform.scheduling["nodeSelector"] = scheduling.get("nodeSelector", {})
