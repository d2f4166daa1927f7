"""OpenShift AI: Kubeflow's controller, with a webhook and a second controller that publishes and unlocks."""

import asyncio
import time
from abc import abstractmethod

from gpuproof.sandbox.api import Object, collection, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Denied, Webhook
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms.kubeflow import STOPPED, Kubeflow, owned
from gpuproof.sandbox.world.images import STREAM_REPOSITORY, STREAM_TAGS, STREAMS, SYSTEM_IMAGE
from gpuproof.sandbox.world.node import GPU, PRODUCT

LOCK = "odh-notebook-controller-lock"
GATEWAY = {"name": "data-science-gateway", "namespace": "openshift-ingress"}
PROFILE = "nvidia-a100-gpu"


class OpenShiftAI(Kubeflow):
    """What the releases of OpenShift AI have in common."""

    name = ""
    namespace = "redhat-ods-applications"
    kinds: tuple[str, ...] = (
        *Kubeflow.kinds,
        "route.openshift.io/v1 Route",
        "image.openshift.io/v1 ImageStream",
        "oauth.openshift.io/v1 OAuthClient",
        "config.openshift.io/v1 ClusterVersion",
        "security.openshift.io/v1 RangeAllocation",
    )
    adds_fs_group = False
    version: str
    operator_api: str
    auth_annotation: str
    sidecar: str
    finalizer: str

    _last_unlock = 0.0
    _held_finalizer: str | None = None

    def objects(self) -> list[Object]:
        history = [{"state": "Completed", "version": each} for each in ("4.21.3", "4.20.14")]
        release = {"name": "OpenShift AI Self-Managed", "version": self.version}
        return [
            manifest("v1", "Namespace", GATEWAY["namespace"]),
            manifest("config.openshift.io/v1", "ClusterVersion", "version", status={"history": history}),
            manifest(self.operator_api, "DataScienceCluster", "default-dsc", status={"release": release}),
            *(self._image_stream(name) for name in STREAMS),
        ]

    def webhooks(self) -> list[Webhook]:
        return [Webhook("notebooks.opendatahub.io", "kubeflow.org", "notebooks", self._admit)]

    def site_keys(self) -> Object:
        return {}

    @abstractmethod
    def _outside_the_namespace(self, name: str, namespace: str) -> Object:
        """What no owner reference can reach, so that a finalizer has to remove it."""

    async def _publish(self, notebook: Object) -> None:
        metadata = notebook["metadata"]
        await self._api.create(self._outside_the_namespace(metadata["name"], metadata["namespace"]))

    async def _create(self, notebook: Object, replicas: int) -> None:
        # The delay includes the controller's own work, and the next notebook's begins where it ends.
        unlock_at = self._last_unlock = max(time.monotonic(), self._last_unlock) + self._world.delays.unlock
        await super()._create(notebook, replicas)
        annotations = notebook["metadata"]["annotations"]
        if annotations.get(self.auth_annotation) == "true":
            await self._api.create(owned(notebook, "v1", "ServiceAccount"))
        if not await self._api.patch(path_of(notebook), {"metadata": {"finalizers": [self.finalizer]}}):
            return
        await self._publish(notebook)
        if annotations.get(STOPPED) == LOCK:
            await asyncio.sleep(unlock_at - time.monotonic())
            await self._api.patch(path_of(notebook), {"metadata": {"annotations": {STOPPED: None}}})

    async def _finalize(self, notebook: Object) -> None:
        metadata = notebook["metadata"]
        if self._world.holds_one_finalizer:
            self._held_finalizer = self._held_finalizer or metadata["uid"]
        if self.finalizer in metadata.get("finalizers", []) and metadata["uid"] != self._held_finalizer:
            await self._api.delete(path_of(self._outside_the_namespace(metadata["name"], metadata["namespace"])))
            remaining = [name for name in metadata["finalizers"] if name != self.finalizer]
            await self._api.patch(path_of(notebook), {"metadata": {"finalizers": remaining}})

    def _asks_for_login(self, pod: Pod) -> bool:
        return self.sidecar in pod.containers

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
            if stream in STREAMS and tag in STREAM_TAGS:
                container["image"] = f"{STREAM_REPOSITORY}/{selection}"
        if profile := annotations.get("opendatahub.io/hardware-profile-name"):
            namespace = annotations.get("opendatahub.io/hardware-profile-namespace", notebook["metadata"]["namespace"])
            profiles = collection("infrastructure.opendatahub.io/v1", "HardwareProfile", namespace)
            if not await self._api.get(f"{profiles}/{profile}"):
                raise Denied(f"hardware profile '{profile}' not found in namespace '{namespace}'")
        if annotations.get(self.auth_annotation) == "true":
            pod["serviceAccountName"] = name
            pod["containers"].append(_sidecar(self.sidecar))

    def _image_stream(self, name: str) -> Object:
        repository = f"{STREAM_REPOSITORY}/{name}"
        tags = [{"tag": tag, "items": [{"dockerImageReference": f"{repository}:{tag}"}]} for tag in STREAM_TAGS]
        return manifest(
            "image.openshift.io/v1",
            "ImageStream",
            name,
            self.namespace,
            metadata={"labels": {"opendatahub.io/notebook-image": "true"}},
            status={"dockerImageRepository": repository, "tags": tags},
        )

    def _tolerations(self) -> list[Object]:
        if self._world.is_copy:
            return list(self._world.site["tolerations"])
        return [{"key": PRODUCT, "value": self._world.class_nodes[0].devices[0].model.product, "effect": "NoSchedule"}]


class OpenShiftAI2(OpenShiftAI):
    """The 2.x releases: a Route and an OAuth proxy for each notebook."""

    name, version = "openshift-ai-2", "2.25.0"
    operator_api = "datasciencecluster.opendatahub.io/v1"
    kinds = (*OpenShiftAI.kinds, f"{operator_api} DataScienceCluster", "dashboard.opendatahub.io/v1 AcceleratorProfile")
    auth_annotation = "notebooks.opendatahub.io/inject-oauth"
    sidecar = "oauth-proxy"
    finalizer = "notebook-oauth-client-finalizer.opendatahub.io"

    def objects(self) -> list[Object]:
        spec = {"identifier": GPU, "enabled": True, "tolerations": self._tolerations()}
        profile = manifest("dashboard.opendatahub.io/v1", "AcceleratorProfile", PROFILE, self.namespace, spec=spec)
        return [*super().objects(), profile]

    def _outside_the_namespace(self, name: str, namespace: str) -> Object:
        return manifest("oauth.openshift.io/v1", "OAuthClient", f"{name}-{namespace}-oauth-client")

    async def _publish(self, notebook: Object) -> None:
        await super()._publish(notebook)
        spec = {"host": f"127.0.0.1:{self._router_port}", "tls": {"termination": "reencrypt"}}
        labels = {"notebook-name": notebook["metadata"]["name"]}
        await self._api.create(owned(notebook, "route.openshift.io/v1", "Route", labels, spec=spec))


class OpenShiftAI3(OpenShiftAI):
    """The 3.x releases: one Gateway, and an HTTPRoute for each notebook."""

    name, version = "openshift-ai-3", "3.4.0"
    operator_api = "datasciencecluster.opendatahub.io/v2"
    kinds = (
        *OpenShiftAI.kinds,
        f"{operator_api} DataScienceCluster",
        "infrastructure.opendatahub.io/v1 HardwareProfile",
        "gateway.networking.k8s.io/v1 Gateway",
        "gateway.networking.k8s.io/v1 HTTPRoute",
    )
    auth_annotation = "notebooks.opendatahub.io/inject-auth"
    sidecar = "kube-rbac-proxy"
    finalizer = "notebook.opendatahub.io/httproute-cleanup"
    labels_stateful_sets = True

    def objects(self) -> list[Object]:
        spec = {
            "identifiers": [{"identifier": GPU, "defaultCount": 1, "resourceType": "Accelerator"}],
            "scheduling": {"type": "Node", "node": {"tolerations": self._tolerations()}},
        }
        listeners = [{"name": "https", "hostname": "127.0.0.1", "port": self._router_port, "protocol": "HTTPS"}]
        return [
            *super().objects(),
            manifest("infrastructure.opendatahub.io/v1", "HardwareProfile", PROFILE, self.namespace, spec=spec),
            manifest("gateway.networking.k8s.io/v1", "Gateway", *GATEWAY.values(), spec={"listeners": listeners}),
        ]

    def _outside_the_namespace(self, name: str, namespace: str) -> Object:
        match = {"path": {"type": "PathPrefix", "value": f"/notebook/{namespace}/{name}"}}
        return manifest(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            f"nb-{namespace}-{name}",
            self.namespace,
            metadata={"labels": {"notebook-name": name, "notebook-namespace": namespace}},
            spec={"parentRefs": [GATEWAY], "rules": [{"matches": [match]}]},
        )


def _sidecar(name: str) -> Object:
    amounts = {"cpu": "100m", "memory": "64Mi"}
    return {
        "name": name,
        "image": SYSTEM_IMAGE,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
