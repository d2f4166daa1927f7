"""The objects that a campus cluster already has when the suite arrives."""

from gpuproof.sandbox.api import Object, collection, manifest
from gpuproof.sandbox.nodes import gpu_operator
from gpuproof.sandbox.nodes.volumes import COURSES, STORAGE_CLASS
from gpuproof.sandbox.platforms.base import Platform
from gpuproof.sandbox.world.images import SYSTEM_IMAGE
from gpuproof.sandbox.world.node import CSI_DRIVER, DRA_DRIVER, GPU, PRODUCT
from gpuproof.sandbox.world.settings import NAMESPACE, World

CONTROLLER_POD = "notebook-controller-deployment-7d9c5b6f4-x2k8p"
KINDS = (
    "nvidia.com/v1 ClusterPolicy",
    "monitoring.coreos.com/v1 Prometheus",
    "monitoring.coreos.com/v1 PrometheusRule",
)
CLUSTER_SCOPED = (
    "OAuthClient",
    "RangeAllocation",
    "ClusterVersion",
    "DataScienceCluster",
    "DSCInitialization",
    "ClusterPolicy",
    *("ClusterQueue", "ResourceFlavor", "Project", "ProjectRequest", "ClusterResourceQuota"),
)
ANY_FIELD: Object = {"x-kubernetes-preserve-unknown-fields": True}
POD_FIELDS_BEFORE_DRA = (
    "activeDeadlineSeconds affinity automountServiceAccountToken enableServiceLinks imagePullSecrets initContainers "
    "nodeName nodeSelector priorityClassName restartPolicy runtimeClassName schedulerName securityContext "
    "serviceAccountName terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes"
)


def definitions(platform: Platform, others: tuple[str, ...]) -> list[Object]:
    """Short CRDs that keep any field, unless the platform's Notebook CRD is older than DRA."""
    schemas = {} if platform.carries_dra_claims else {"Notebook": _notebook_before_dra()}
    entries = (entry.split() for entry in (*KINDS, *platform.kinds, *others))
    return [_definition(api_version, kind, schemas.get(kind, _open())) for api_version, kind in entries]


def namespaces(platform: Platform) -> list[Object]:
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    others = (platform.namespace, "monitoring", "research", gpu_operator.NAMESPACE)
    return [
        *(manifest("v1", "Namespace", name, metadata=restricted) for name in (NAMESPACE, COURSES)),
        *(manifest("v1", "Namespace", name) for name in others),
        *(manifest("v1", "ServiceAccount", "default", name) for name in (NAMESPACE, COURSES, *others)),
    ]


def objects(world: World, platform: Platform) -> list[Object]:
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    return [
        manifest("storage.k8s.io/v1", "StorageClass", STORAGE_CLASS, metadata=default, provisioner=CSI_DRIVER),
        *(_device_class(kind) for kind in ("gpu", "mig")),
        *gpu_operator.objects(world),
        _controller(world, platform),
        *platform.objects(),
    ]


def waiting_pod(name: str, namespace: str, gpus: int = 0, **spec: object) -> Object:
    container = {"name": "main", "image": SYSTEM_IMAGE, "resources": {"limits": {GPU: str(gpus)} if gpus else {}}}
    tolerations = [{"key": PRODUCT, "operator": "Exists"}]
    return manifest("v1", "Pod", name, namespace, spec={"containers": [container], "tolerations": tolerations, **spec})


def _controller(world: World, platform: Platform) -> Object:
    pod = waiting_pod(platform.controller or CONTROLLER_POD, platform.namespace, **world.system_placement)
    pod["metadata"]["labels"] = dict(platform.controller_labels)
    return pod


def _open(**properties: Object) -> Object:
    return {"type": "object", **ANY_FIELD, **({"properties": properties} if properties else {})}


def _notebook_before_dra() -> Object:
    """The API server prunes what a closed object does not list."""
    resources = {"type": "object", "properties": dict.fromkeys(("limits", "requests"), ANY_FIELD)}
    containers = {"type": "array", "items": _open(resources=resources)}
    fields = dict.fromkeys(POD_FIELDS_BEFORE_DRA.split(), ANY_FIELD) | {"containers": containers}
    return _open(spec=_open(template=_open(spec={"type": "object", "properties": fields})))


def _definition(api_version: str, kind: str, schema: Object) -> Object:
    group, version = api_version.split("/")
    plural = collection(api_version, kind).rpartition("/")[2]
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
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
