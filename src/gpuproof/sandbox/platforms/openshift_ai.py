"""OpenShift AI: Kubeflow's controller, with a webhook and a second controller that publishes and unlocks."""

import asyncio
import time
from abc import abstractmethod
from functools import cached_property

from gpuproof.sandbox.api import Object, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Denied, Webhook
from gpuproof.sandbox.platforms.base import sidecar
from gpuproof.sandbox.platforms.kubeflow import NOTEBOOK_KIND, STOPPED, NotebookController, owned, service
from gpuproof.sandbox.world.images import OPEN_DATA_HUB_STREAMS, STREAM_REPOSITORY, STREAMS
from gpuproof.sandbox.world.node import PRODUCT

LOCK = "odh-notebook-controller-lock"
PROFILE = "nvidia-a100-gpu"
SECONDS_WITHOUT_A_PULL_SECRET = 1 + 5  # the pauses between the controller's three looks for one
RETRY_SECONDS = 1


class OpenShiftAI(NotebookController):
    """What the releases of OpenShift AI, and Open Data Hub, have in common."""

    version: str
    operator_version: str  # of the operator's own API
    stream_tags: tuple[str, ...]
    own_kinds: tuple[str, ...]
    auth_annotation: str
    sidecar: str
    # What follows the notebook's name in the names of the proxy's objects.
    proxy_service: str
    proxy_policy: str
    proxy_secrets: tuple[str, ...]
    finalizers: tuple[str, ...]
    shared_config_maps: tuple[str, ...] = ("workbench-trusted-ca-bundle",)

    _last_unlock = 0.0
    _held_finalizer: str | None = None

    @cached_property
    def namespace(self) -> str:
        return "opendatahub" if self._world.is_open_data_hub else "redhat-ods-applications"

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        return (
            NOTEBOOK_KIND,
            "route.openshift.io/v1 Route",
            "image.openshift.io/v1 ImageStream",
            "oauth.openshift.io/v1 OAuthClient",
            "config.openshift.io/v1 ClusterVersion",
            "security.openshift.io/v1 RangeAllocation",
            *(f"{self._operator_api(kind)} {kind}" for kind in ("DataScienceCluster", "DSCInitialization")),
            *self.own_kinds,
        )

    def objects(self) -> list[Object]:
        history = [{"state": "Completed", "version": each} for each in ("4.21.3", "4.20.14")]
        product = "Open Data Hub" if self._world.is_open_data_hub else "OpenShift AI Self-Managed"
        status, spec = (
            {"release": {"name": product, "version": self.version}},
            {"applicationsNamespace": self.namespace},
        )
        return [
            manifest("config.openshift.io/v1", "ClusterVersion", "version", status={"history": history}),
            manifest(self._operator_api("DataScienceCluster"), "DataScienceCluster", "default-dsc", status=status),
            manifest(self._operator_api("DSCInitialization"), "DSCInitialization", "default-dsci", spec=spec),
            *(self._image_stream(name) for name in self._streams),
        ]

    def webhooks(self) -> list[Webhook]:
        return [Webhook("notebooks.opendatahub.io", "kubeflow.org", "notebooks", self._admit)]

    def _in_the_namespace(self, notebook: Object) -> list[Object]:
        """What a notebook owns, beside its StatefulSet and Service."""
        name = notebook["metadata"]["name"]
        if notebook["metadata"]["annotations"].get(self.auth_annotation) != "true":
            return []
        pull_secrets = ["-dockercfg-x7k2p"] * self._world.has_internal_registry
        selector = {"podSelector": {"matchLabels": {"notebook-name": name}}, "policyTypes": ["Ingress"]}
        return [
            *(owned(notebook, "v1", "Secret", suffix=suffix) for suffix in (*self.proxy_secrets, *pull_secrets)),
            owned(notebook, "v1", "ServiceAccount", imagePullSecrets=[{"name": name + each} for each in pull_secrets]),
            service(notebook, self.proxy_service, {"name": self.sidecar, "port": 443, "targetPort": 8443}),
            *(
                owned(notebook, "networking.k8s.io/v1", "NetworkPolicy", suffix=suffix, spec=selector | rules)
                for suffix, rules in (
                    ("-ctrl-np", self._ingress(8888, self.namespace)),
                    (self.proxy_policy, self._ingress(8443)),
                )
            ),
        ]

    @staticmethod
    def _ingress(port: int, namespace: str | None = None) -> Object:
        source = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
        return {"ingress": [{"ports": [{"port": port}], "from": [source] if namespace else []}]}

    @abstractmethod
    def _outside_the_namespace(self, name: str, namespace: str) -> list[Object]:
        """What no owner reference can reach, so that only a finalizer removes it."""

    async def _create(self, notebook: Object, replicas: int) -> None:
        annotations = notebook["metadata"]["annotations"]
        gets_pull_secret = self._world.has_internal_registry and annotations.get(self.auth_annotation) == "true"
        delay = self._world.delays.unlock + (0 if gets_pull_secret else SECONDS_WITHOUT_A_PULL_SECRET)
        # The delay includes the controller's own work, and the next notebook's begins where it ends.
        unlock_at = self._last_unlock = max(time.monotonic(), self._last_unlock) + delay
        await super()._create(notebook, replicas)
        if self.finalizers and not await self._api.patch(
            path_of(notebook), {"metadata": {"finalizers": self.finalizers}}
        ):
            return
        if await self._publish(notebook) and annotations.get(STOPPED) == LOCK:
            await asyncio.sleep(unlock_at - time.monotonic())
            await self._api.patch(path_of(notebook), {"metadata": {"annotations": {STOPPED: None}}})

    async def _publish(self, notebook: Object) -> bool:
        """The lock stays for as long as an object is refused, as by a quota. False if the notebook went meanwhile."""
        metadata, inside = notebook["metadata"], self._in_the_namespace(notebook)
        for item in inside + self._outside_the_namespace(metadata["name"], metadata["namespace"]):
            while not (await self._api.create(item) or await self._api.get(path_of(item))):
                await asyncio.sleep(RETRY_SECONDS)
                current = await self._api.get(path_of(notebook))
                if not current or "deletionTimestamp" in current["metadata"]:
                    return False
        return True

    async def _withdraw(self, name: str, namespace: str) -> None:
        for item in self._outside_the_namespace(name, namespace):
            await self._api.delete(path_of(item))

    async def _finalize(self, notebook: Object) -> None:
        metadata = notebook["metadata"]
        if self._world.holds_one_finalizer:
            self._held_finalizer = self._held_finalizer or metadata["uid"]
        if set(self.finalizers) & set(metadata.get("finalizers", [])) and metadata["uid"] != self._held_finalizer:
            await self._withdraw(metadata["name"], metadata["namespace"])
            remaining = [name for name in metadata["finalizers"] if name not in self.finalizers]
            await self._api.patch(path_of(notebook), {"metadata": {"finalizers": remaining}})

    async def _admit(self, notebook: Object) -> None:
        name, pod = notebook["metadata"]["name"], notebook["spec"]["template"]["spec"]
        annotations = notebook["metadata"].setdefault("annotations", {})
        annotations.setdefault(STOPPED, LOCK)
        if selection := annotations.get("notebooks.opendatahub.io/last-image-selection"):
            container = next((each for each in pod["containers"] if each["name"] == name), None)
            if container is None:
                raise Denied(f"no container found matching the notebook name {name}")
            if selection.count(":") != 1:
                raise Denied("invalid image selection format")
            stream, tag = selection.split(":")
            if stream in self._streams and tag in self.stream_tags:
                container["image"] = f"{STREAM_REPOSITORY}/{selection}"
        if annotations.get(self.auth_annotation) == "true":
            pod["serviceAccountName"] = name
            pod["containers"].append(sidecar(self.sidecar))
        await self._share_config_maps(notebook["metadata"]["namespace"])

    @cached_property
    def _has_config_maps(self) -> set[str]:
        return set()

    async def _share_config_maps(self, namespace: str) -> None:
        """The real webhook makes these even for a dry run."""
        if namespace not in self._has_config_maps:
            self._has_config_maps.add(namespace)
            metadata = {"labels": {"opendatahub.io/managed-by": "workbenches"}}
            for name in self.shared_config_maps:
                await self._api.create(manifest("v1", "ConfigMap", name, namespace, metadata=metadata))

    @property
    def _streams(self) -> tuple[str, ...]:
        return OPEN_DATA_HUB_STREAMS if self._world.is_open_data_hub else STREAMS

    def _image_stream(self, name: str) -> Object:
        repository = f"{STREAM_REPOSITORY}/{name}"
        tags = [{"tag": tag, "items": [{"dockerImageReference": f"{repository}:{tag}"}]} for tag in self.stream_tags]
        return manifest(
            "image.openshift.io/v1",
            "ImageStream",
            name,
            self.namespace,
            metadata={"labels": {"opendatahub.io/notebook-image": "true"}},
            status={"dockerImageRepository": repository if self._world.has_internal_registry else "", "tags": tags},
        )

    def _operator_api(self, kind: str) -> str:
        return f"{kind.lower()}.opendatahub.io/{self.operator_version}"

    def _tolerations(self) -> list[Object]:
        if self._world.is_copy:
            return list(self._world.site["tolerations"])
        return [{"key": PRODUCT, "value": self._world.class_nodes[0].devices[0].model.product, "effect": "NoSchedule"}]
