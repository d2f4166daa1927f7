"""Red Hat OpenShift AI 2.x and 3.x, which put a login proxy into each notebook's pod and publish it."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, Self

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden, KubeError
from gpuproof.kube.kinds import GATEWAY, HTTP_ROUTE, IMAGE_STREAM, ROUTE, Object, labels_of, name_of
from gpuproof.kube.openshift_ai import find_applications_namespace, may_leak_oauth_clients, openshift_ai_release
from gpuproof.kube.quotas import Footprint
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.profiles import Profile, accelerator_profile, hardware_profile
from gpuproof.notebooks.resources import (
    DASHBOARD_LABEL,
    MADE_FOR_EACH,
    POLICIES,
    NotebookResources,
    has_open_data_hub,
    probe,
    require_notebooks,
)
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.site.values import show_duration

PYTORCH_STREAMS = ("pytorch", "jupyter-pytorch-notebook")
DEFAULT_GATEWAY = ("openshift-ingress", "data-science-gateway")
LOCK_SECONDS = 6  # for which the controller's only worker waits for a pull secret, before it unlocks a notebook
NO_REGISTRY = f"without the internal image registry, notebooks are unlocked one every {LOCK_SECONDS}s"
TURN_THE_REGISTRY_ON = (
    "set managementState: Managed in configs.imageregistry.operator.openshift.io/cluster, "
    "or start classes early and raise scale.ready_p90 and timeouts.ready"
)


class OpenShiftAi(NotebookResources):
    """What the two major releases share. Open Data Hub is the same, in another namespace."""

    name: ClassVar[str]
    proxy: ClassVar[str]  # the sidecar's name
    proxy_annotation: ClassVar[str]  # which asks for it
    home = "/opt/app-root/src"
    sidecars: ClassVar[Sequence[dict[str, str]]] = ({"cpu": "100m", "memory": "64Mi"},)
    volume_labels = DASHBOARD_LABEL

    def __init__(self, client: Client, site: Site, images: dict[str, str | None], profile: Profile) -> None:
        """`images` gives each reference its ImageStream tag, if it has one."""
        super().__init__(client, site, list(images))
        self._stream_tags, self._profile = images, profile
        self._home_namespace = site.notebooks.applications_namespace
        self.scheduling["tolerations"] += profile.tolerations
        self.scheduling["nodeSelector"] = profile.node_selector

    @classmethod
    def open(cls, client: Client, site: Site) -> Self:
        require_notebooks(client)
        settings, images = site.notebooks, dict[str, str | None]()
        if "applications_namespace" not in settings.model_fields_set:
            found = find_applications_namespace(client, settings.applications_namespace)
            settings = settings.model_copy(update={"applications_namespace": found})
            site = site.model_copy(update={"notebooks": settings})
        for image in settings.images or [""]:
            images |= {image: None} if "/" in image else _from_stream(client, settings.applications_namespace, image)
        profile = cls._read_profile(client, site, settings.profile) if settings.profile else Profile()
        return cls(client, profile.fill_in(site), images, profile)

    def foresee(self) -> Iterator[str]:
        yield (
            "even for a dry run, the platform may add its shared ConfigMaps workbench-trusted-ca-bundle and "
            "pipeline-runtime-images to the namespace; they are left there"
        )
        if may_leak_oauth_clients(self.client):
            removal = (
                "delete them" if self.client.may("delete", kinds.OAUTH_CLIENT) else "print a command to delete them"
            )
            yield f"OpenShift AI 2.20 to 2.24 leave an OAuthClient behind for each notebook; a run would {removal}"
        if self._lacks_registry():
            yield _foresee_locks(self.site)

    def footprint(self) -> Footprint:
        counts = MADE_FOR_EACH | {"services": 2, "serviceaccounts": 1, POLICIES: 2} | self._made_for_the_proxy()
        counts["secrets"] += not self._lacks_registry()  # the ServiceAccount's pull secret
        return Footprint(counts)

    def explain(self, problem: Problem, members: list[Member]) -> Problem:
        if problem.cause != "slow-controller":
            return problem
        namespace, names, accounts = members[0].namespace, {member.name for member in members}, list[Object]()
        with suppress(KubeError):
            accounts = [each for each in self.client.items(kinds.SERVICE_ACCOUNT, namespace) if name_of(each) in names]
        is_moving = any("unlocked" in member.marks for member in members)  # or it stalled for another reason
        if not (is_moving and accounts) or any(each.get("imagePullSecrets") for each in accounts):
            return problem
        words = "the notebooks' ServiceAccounts have no imagePullSecrets"
        return replace(problem, summary=f"{problem.summary}; {NO_REGISTRY}", advice=TURN_THE_REGISTRY_ON, words=words)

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
        notebook["metadata"]["annotations"] |= self._profile.annotations | {
            "opendatahub.io/workbench-image-namespace": self._home_namespace,
            self.proxy_annotation: "true",
        }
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

    @staticmethod
    def _read_profile(client: Client, site: Site, name: str) -> Profile:
        raise NotImplementedError

    def _made_for_the_proxy(self) -> dict[str, int]:
        raise NotImplementedError

    def _lacks_registry(self) -> bool:
        with suppress(Forbidden):
            streams = [each.get("status", {}) for each in self.client.items(IMAGE_STREAM, self._home_namespace)]
            return bool(streams) and not any(status.get("dockerImageRepository") for status in streams)
        return False


class OpenShiftAi2(OpenShiftAi):
    """It has accelerator profiles, and a Route for each notebook."""

    name = "openshift-ai-2"
    proxy, proxy_annotation = "oauth-proxy", "notebooks.opendatahub.io/inject-oauth"
    refuses_in_the_pod = True
    _read_profile = staticmethod(accelerator_profile)

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        return client.serves(kinds.NOTEBOOK) and has_open_data_hub(client) and not OpenShiftAi3.is_installed(client)

    def _made_for_the_proxy(self) -> dict[str, int]:
        """The OAuthClient's Secret came with 2.20."""
        release = openshift_ai_release(self.client)
        return {"secrets": 2 if release and release < (2, 20) else 3, "routes.route.openshift.io": 1}

    def _published_hosts(self, members: list[Member]) -> dict[str, str]:
        return {
            labels_of(route)["notebook-name"]: f"https://{route['spec']['host']}"
            for namespace in {member.namespace for member in members}
            for route in self.client.items(ROUTE, namespace, labels="notebook-name")
            if route["spec"].get("host")
        }


class OpenShiftAi3(OpenShiftAi):
    """It has hardware profiles, and an HTTPRoute for each notebook behind one Gateway."""

    name = "openshift-ai-3"
    proxy, proxy_annotation = "kube-rbac-proxy", "notebooks.opendatahub.io/inject-auth"
    _read_profile = staticmethod(hardware_profile)

    @classmethod
    def is_installed(cls, client: Client) -> bool:
        return client.serves(kinds.NOTEBOOK) and client.serves(kinds.DATA_SCIENCE_CLUSTERS[0])

    def notebook(self, member: Member, launch: str, metadata: Object) -> Object:
        """The profile's placement is left to the webhook, as it is for a student."""
        notebook = super().notebook(member, launch, metadata)
        spec = notebook["spec"]["template"]["spec"]
        for key in ("tolerations", "nodeSelector"):
            spec.pop(key, None)
        spec |= site_scheduling(self.site) if self.site.tolerations else {}
        return notebook

    def shared_address(self) -> str | None:
        return super().shared_address() or _address(self.client, *DEFAULT_GATEWAY)

    def _admitted_spec(self, client: Client, notebook: Object) -> Object:
        spec = super()._admitted_spec(client, notebook)
        if missing := self._profile.placement_missing_from(spec):
            summary = f"no notebook was created: the hardware profile {self.site.notebooks.profile} is not applied"
            raise CheckFailed(Problem("profile-not-applied", summary, words=f"a dry run lacks {', '.join(missing)}"))
        return spec

    def _made_for_the_proxy(self) -> dict[str, int]:
        return {"secrets": 1, "configmaps": 1}

    def _published_hosts(self, members: list[Member]) -> dict[str, str]:
        ours, gateways = {member.name for member in members}, {}
        for route in self.client.items(HTTP_ROUTE, self._home_namespace, labels="notebook-name"):
            if (name := labels_of(route)["notebook-name"]) in ours:
                parent = route["spec"]["parentRefs"][0]
                gateways[name] = parent.get("namespace", self._home_namespace), parent["name"]
        addresses = {gateway: _address(self.client, *gateway) for gateway in set(gateways.values())}
        return {name: addresses[gateway] for name, gateway in gateways.items()}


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


def _foresee_locks(site: Site) -> str:
    scale = site.scale
    between_arrivals = 1 / scale.arrivals_per_second if scale.arrivals_per_second else 0

    def locked_for(number: int) -> float:
        return LOCK_SECONDS + (number - 1) * max(LOCK_SECONDS - between_arrivals, 0)

    last, p90 = locked_for(scale.notebooks), locked_for(math.ceil(0.9 * scale.notebooks))
    summary = f"{NO_REGISTRY}, so the last of {scale.notebooks} would wait {show_duration(last)}"
    if last > site.timeouts.ready or p90 > scale.ready_p90:
        raise CheckFailed(Problem("slow-controller", summary, TURN_THE_REGISTRY_ON))
    return summary


def _address(client: Client, namespace: str, name: str) -> str:
    """From 3.2 the Gateway names no host by default, and a Route of the same name leads to it."""
    for listener in (client.get(GATEWAY, namespace, name) or {}).get("spec", {}).get("listeners", []):
        if listener["protocol"] == "HTTPS" and not listener.get("hostname", "*").startswith("*"):
            return f"https://{listener['hostname']}:{listener['port']}".removesuffix(":443")
    if host := (client.get(ROUTE, namespace, name) or {}).get("spec", {}).get("host"):
        return f"https://{host}"
    raise NotVerified(f"neither the Gateway nor the Route {namespace}/{name} names a host; set notebooks.url")
