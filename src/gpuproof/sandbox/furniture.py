"""The objects that a campus cluster already has when the suite arrives."""

from gpuproof.sandbox import gpu_operator
from gpuproof.sandbox.api import Object, collection, manifest
from gpuproof.sandbox.nodes import CSI_DRIVER, DRA_DRIVER, GPU, PRODUCT
from gpuproof.sandbox.notebooks import GATEWAY
from gpuproof.sandbox.registry import STREAM_REPOSITORY, STREAM_TAGS, STREAMS, SYSTEM_IMAGE
from gpuproof.sandbox.volumes import STORAGE_CLASS
from gpuproof.sandbox.world import NAMESPACE, World

CONTROLLER_POD = "notebook-controller-deployment-7d9c5b6f4-x2k8p"
PROFILE = "nvidia-a100-gpu"

EVERYWHERE = (
    "kubeflow.org/v1 Notebook",
    "nvidia.com/v1 ClusterPolicy",
    "monitoring.coreos.com/v1 Prometheus",
    "monitoring.coreos.com/v1 PrometheusRule",
)
OPENSHIFT = (
    "route.openshift.io/v1 Route",
    "image.openshift.io/v1 ImageStream",
    "oauth.openshift.io/v1 OAuthClient",
    "config.openshift.io/v1 ClusterVersion",
    "security.openshift.io/v1 RangeAllocation",
)
KINDS = {
    "kubeflow": EVERYWHERE,
    "openshift-ai-2": (
        *EVERYWHERE,
        *OPENSHIFT,
        "datasciencecluster.opendatahub.io/v1 DataScienceCluster",
        "dashboard.opendatahub.io/v1 AcceleratorProfile",
    ),
    "openshift-ai-3": (
        *EVERYWHERE,
        *OPENSHIFT,
        "datasciencecluster.opendatahub.io/v2 DataScienceCluster",
        "infrastructure.opendatahub.io/v1 HardwareProfile",
        "gateway.networking.k8s.io/v1 Gateway",
        "gateway.networking.k8s.io/v1 HTTPRoute",
    ),
}
CLUSTER_SCOPED = ("OAuthClient", "RangeAllocation", "ClusterVersion", "DataScienceCluster", "ClusterPolicy")


def definitions(world: World) -> list[Object]:
    """Short CRDs that keep any field."""
    return [_definition(*entry.split()) for entry in KINDS[world.platform]]


def namespaces(world: World) -> list[Object]:
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    others = (world.applications_namespace, "monitoring", "research", gpu_operator.NAMESPACE, GATEWAY["namespace"])
    return [
        manifest("v1", "Namespace", NAMESPACE, metadata=restricted),
        *(manifest("v1", "Namespace", name) for name in others),
        *(manifest("v1", "ServiceAccount", "default", name) for name in (NAMESPACE, *others)),
    ]


def objects(world: World, router_port: int) -> list[Object]:
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    return [
        manifest("storage.k8s.io/v1", "StorageClass", STORAGE_CLASS, metadata=default, provisioner=CSI_DRIVER),
        *(_device_class(kind) for kind in ("gpu", "mig")),
        *gpu_operator.objects(world),
        waiting_pod(CONTROLLER_POD, world.applications_namespace, nodeName="cpu-1"),
        *(_releases(world) + _openshift_ai(world, router_port) if world.is_openshift else []),
    ]


def waiting_pod(name: str, namespace: str, gpus: int = 0, **spec: object) -> Object:
    container = {"name": "main", "image": SYSTEM_IMAGE, "resources": {"limits": {GPU: str(gpus)} if gpus else {}}}
    tolerations = [{"key": PRODUCT, "operator": "Exists"}]
    return manifest("v1", "Pod", name, namespace, spec={"containers": [container], "tolerations": tolerations, **spec})


def _definition(api_version: str, kind: str) -> Object:
    group, version = api_version.split("/")
    plural = collection(api_version, kind).rpartition("/")[2]
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if kind == "Notebook" else {},
    }
    spec = {
        "group": group,
        "names": {"kind": kind, "plural": plural},
        "scope": "Cluster" if kind in CLUSTER_SCOPED else "Namespaced",
        "versions": [served],
    }
    metadata = {"annotations": {"api-approved.kubernetes.io": "unapproved, simulated"}}
    return manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", metadata=metadata, spec=spec
    )


def _device_class(kind: str) -> Object:
    test = f"device.driver == '{DRA_DRIVER}' && device.attributes['{DRA_DRIVER}'].type == '{kind}'"
    spec = {"selectors": [{"cel": {"expression": test}}]}
    return manifest("resource.k8s.io/v1", "DeviceClass", f"{kind}.nvidia.com", spec=spec)


def _releases(world: World) -> list[Object]:
    api, version = {"openshift-ai-2": ("v1", "2.25.0"), "openshift-ai-3": ("v2", "3.4.0")}[world.platform]
    history = [{"state": "Completed", "version": each} for each in ("4.21.3", "4.20.14")]
    release = {"name": "OpenShift AI Self-Managed", "version": version}
    return [
        manifest("config.openshift.io/v1", "ClusterVersion", "version", status={"history": history}),
        manifest(
            f"datasciencecluster.opendatahub.io/{api}", "DataScienceCluster", "default-dsc", status={"release": release}
        ),
    ]


def _openshift_ai(world: World, router_port: int) -> list[Object]:
    namespace = world.applications_namespace
    streams = [
        manifest(
            "image.openshift.io/v1",
            "ImageStream",
            name,
            namespace,
            metadata={"labels": {"opendatahub.io/notebook-image": "true"}},
            status={
                "dockerImageRepository": f"{STREAM_REPOSITORY}/{name}",
                "tags": [
                    {"tag": tag, "items": [{"dockerImageReference": f"{STREAM_REPOSITORY}/{name}:{tag}"}]}
                    for tag in STREAM_TAGS
                ],
            },
        )
        for name in STREAMS
    ]
    tolerations = [{"key": PRODUCT, "value": world.class_nodes[0].devices[0].model.product, "effect": "NoSchedule"}]
    if world.platform == "openshift-ai-2":
        spec = {"identifier": GPU, "enabled": True, "tolerations": tolerations}
        return [*streams, manifest("dashboard.opendatahub.io/v1", "AcceleratorProfile", PROFILE, namespace, spec=spec)]
    spec = {
        "identifiers": [{"identifier": GPU, "defaultCount": 1, "resourceType": "Accelerator"}],
        "scheduling": {"type": "Node", "node": {"tolerations": tolerations}},
    }
    listeners = [{"name": "https", "hostname": "127.0.0.1", "port": router_port, "protocol": "HTTPS"}]
    return [
        *streams,
        manifest("infrastructure.opendatahub.io/v1", "HardwareProfile", PROFILE, namespace, spec=spec),
        manifest("gateway.networking.k8s.io/v1", "Gateway", *GATEWAY.values(), spec={"listeners": listeners}),
    ]
