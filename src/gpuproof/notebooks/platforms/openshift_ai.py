"""Red Hat OpenShift AI 2.x and 3.x, which put a login proxy into each notebook's pod and publish it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Self

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import GATEWAY, HTTP_ROUTE, IMAGE_STREAM, Kind, Object, labels_of, name_of
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.resources import DASHBOARD_LABEL, NotebookResources, has_open_data_hub, probe, require_notebooks
from gpuproof.pods.members import Member
from gpuproof.site import Site

PYTORCH_STREAMS = ("pytorch", "jupyter-pytorch-notebook")


class OpenShiftAi(NotebookResources):
    """What the two major releases share."""

    name: ClassVar[str]
    proxy: ClassVar[str]  # the sidecar's name
    proxy_annotation: ClassVar[str]  # which asks for it
    home = "/opt/app-root/src"
    sidecars: ClassVar[Sequence[dict[str, str]]] = ({"cpu": "100m", "memory": "64Mi"},)
    volume_labels = DASHBOARD_LABEL

    def __init__(self, client: Client, site: Site, images: dict[str, str | None]) -> None:
        """`images` gives each reference its ImageStream tag, if it has one."""
        super().__init__(client, site, list(images))
        self._stream_tags = images
        self._annotations = {"opendatahub.io/workbench-image-namespace": site.notebooks.applications_namespace}

    @classmethod
    def open(cls, client: Client, site: Site) -> Self:
        require_notebooks(client)
        settings, images = site.notebooks, dict[str, str | None]()
        for image in settings.images or [""]:
            images |= {image: None} if "/" in image else _from_stream(client, settings.applications_namespace, image)
        platform = cls(client, site, images)
        if settings.profile:
            scheduling = platform._use_profile(settings.profile)
            platform.scheduling["tolerations"] += scheduling.get("tolerations", [])
            platform.scheduling["nodeSelector"] = scheduling.get("nodeSelector", {})
        return platform

    def pod_spec(self, member: Member, launch: str) -> Object:
        spec, base = super().pod_spec(member, launch), self.base_path(member)
        flags = {"port": 8888, "token": "''", "password": "''", "base_url": base, "quit_button": False}
        container = spec["containers"][0]
        container["env"] += [
            {"name": "NOTEBOOK_ARGS", "value": " ".join(f"--ServerApp.{key}={value}" for key, value in flags.items())},
            {"name": "JUPYTER_IMAGE", "value": member.image},
        ]
        container["imagePullPolicy"] = "Always"
        container["livenessProbe"] = probe(base, max(self.site.notebooks.probe_delay, 10))
        return spec

    def notebook(self, member: Member, launch: str, metadata: Object) -> Object:
        notebook = super().notebook(member, launch, metadata)
        notebook["metadata"]["labels"] |= DASHBOARD_LABEL | {"opendatahub.io/odh-managed": "true"}
        notebook["metadata"]["annotations"] |= self._annotations | {self.proxy_annotation: "true"}
        if tag := self._stream_tags[member.image]:
            notebook["metadata"]["annotations"]["notebooks.opendatahub.io/last-image-selection"] = tag
        return notebook

    def _admitted_spec(self, client: Client, notebook: Object) -> Object:
        """Without its proxy, the notebook would be published as an open shell."""
        spec = super()._admitted_spec(client, notebook)
        if self.proxy not in (container["name"] for container in spec["containers"]):
            summary = f"no notebook was created: the cluster would not add {self.proxy} to it, as {self.name} does"
            raise CheckFailed(Problem("auth-missing", summary))
        return spec

    def _use_profile(self, name: str) -> Object:
        """Name it in each Notebook, and return its tolerations and node selector."""
        raise NotImplementedError

    def _profile_spec(self, kind: Kind, name: str) -> Object:
        namespace = self.site.notebooks.applications_namespace
        profile = self.client.get(kind, namespace, name)
        if profile is None or profile["spec"].get("enabled") is False:
            raise CheckFailed(Problem("unknown-profile", f"{namespace} has no enabled {kind.name} {name}"))
        return dict(profile["spec"])


class OpenShiftAi2(OpenShiftAi):
    """It has accelerator profiles, and a Route for each notebook."""

    name = "openshift-ai-2"
    proxy, proxy_annotation = "oauth-proxy", "notebooks.opendatahub.io/inject-oauth"
    refuses_in_the_pod = True

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        return client.serves(kinds.NOTEBOOK) and has_open_data_hub(client) and not OpenShiftAi3.is_installed(client)

    def _use_profile(self, name: str) -> Object:
        self._annotations["opendatahub.io/accelerator-name"] = name
        return self._profile_spec(kinds.ACCELERATOR_PROFILE, name)

    def _published_hosts(self, members: list[Member]) -> dict[str, str]:
        return {
            labels_of(route)["notebook-name"]: f"https://{route['spec']['host']}"
            for namespace in {member.namespace for member in members}
            for route in self.client.items(kinds.ROUTE, namespace, labels="notebook-name")
            if route["spec"].get("host")
        }


class OpenShiftAi3(OpenShiftAi):
    """It has hardware profiles, and an HTTPRoute for each notebook behind one Gateway."""

    name = "openshift-ai-3"
    proxy, proxy_annotation = "kube-rbac-proxy", "notebooks.opendatahub.io/inject-auth"

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        return client.serves(kinds.NOTEBOOK) and client.serves(kinds.DATA_SCIENCE_CLUSTERS[0])

    def _use_profile(self, name: str) -> Object:
        kind = kinds.HARDWARE_PROFILE
        if not self.client.serves(kind):
            kind = replace(kind, api_version=f"{kind.group}/v1alpha1")
        self._annotations["opendatahub.io/hardware-profile-name"] = name
        self._annotations["opendatahub.io/hardware-profile-namespace"] = self.site.notebooks.applications_namespace
        return dict(self._profile_spec(kind, name).get("scheduling", {}).get("node", {}))

    def _published_hosts(self, members: list[Member]) -> dict[str, str]:
        return dict(_behind_gateways(self.client, self.site.notebooks.applications_namespace))


PLATFORMS: list[type[NotebookPlatform]] = [OpenShiftAi2, OpenShiftAi3]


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
                words=known,
            )
        )
    repository = streams[name].get("dockerImageRepository")
    return {f"{repository}:{tag}" if repository else tags[tag]["dockerImageReference"]: f"{name}:{tag}"}


def _release_order(tag: str) -> tuple[int, list[int]]:
    """The schemes in turn: 1.2, then 2023.1 to 2025.2, then 3.4 and on."""
    numbers = [int(number) for number in re.findall(r"\d+", tag)] or [0]
    return (1 if numbers[0] > 2000 else 2 if numbers[0] >= 3 else 0), numbers


def _behind_gateways(client: Client, namespace: str) -> Iterator[tuple[str, str]]:
    addresses: dict[tuple[str, str], str] = {}
    for route in client.items(HTTP_ROUTE, namespace, labels="notebook-name"):
        parent = route["spec"]["parentRefs"][0]
        gateway = (parent.get("namespace", namespace), parent["name"])
        if gateway not in addresses:
            addresses[gateway] = _address(client.get(GATEWAY, *gateway) or {})
        yield labels_of(route)["notebook-name"], addresses[gateway]


def _address(gateway: Object) -> str:
    for listener in gateway.get("spec", {}).get("listeners", []):
        if listener["protocol"] == "HTTPS" and not listener.get("hostname", "*").startswith("*"):
            return f"https://{listener['hostname']}:{listener['port']}".removesuffix(":443")
    raise NotVerified("the notebooks' Gateway names no host; set notebooks.url")
