"""The kinds of object that we read or make, and where the API serves them."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """A kind of Kubernetes object, and its path in the API."""

    name: str
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        parts += ["namespaces", namespace] if namespace else []
        return "/".join([*parts, self.plural, *([quote(name, safe=":")] if name else [])])

    def new(self, metadata: Object, **fields: Any) -> Object:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
SECRET = Kind("Secret", "v1", "secrets")
EVENT = Kind("Event", "v1", "events")
NAMESPACE = Kind("Namespace", "v1", "namespaces")
NODE = Kind("Node", "v1", "nodes")
POD = Kind("Pod", "v1", "pods")
QUOTA = Kind("ResourceQuota", "v1", "resourcequotas")
LIMIT_RANGE = Kind("LimitRange", "v1", "limitranges")
SERVICE = Kind("Service", "v1", "services")
SERVICE_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts")
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes")
VOLUME_CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets")
DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets")
JOB = Kind("Job", "batch/v1", "jobs")
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
ACCESS_REVIEW = Kind("SelfSubjectAccessReview", "authorization.k8s.io/v1", "selfsubjectaccessreviews")
SELF_REVIEW = Kind("SelfSubjectReview", "authentication.k8s.io/v1", "selfsubjectreviews")
ROLE_BINDING_CLUSTER = Kind("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings")
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io/v1", "storageclasses")
NETWORK_POLICY = Kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies")
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses")
CSI_NODE = Kind("CSINode", "storage.k8s.io/v1", "csinodes")
RESOURCE_CLAIM = Kind("ResourceClaim", "resource.k8s.io/v1", "resourceclaims")
CLAIM_TEMPLATE = Kind("ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates")
RESOURCE_SLICE = Kind("ResourceSlice", "resource.k8s.io/v1", "resourceslices")
NOTEBOOK = Kind("Notebook", "kubeflow.org/v1", "notebooks")
ROUTE = Kind("Route", "route.openshift.io/v1", "routes")
OAUTH_CLIENT = Kind("OAuthClient", "oauth.openshift.io/v1", "oauthclients")
IMAGE_STREAM = Kind("ImageStream", "image.openshift.io/v1", "imagestreams")
HTTP_ROUTE = Kind("HTTPRoute", "gateway.networking.k8s.io/v1", "httproutes")
GATEWAY = Kind("Gateway", "gateway.networking.k8s.io/v1", "gateways")
ACCELERATOR_PROFILE = Kind("AcceleratorProfile", "dashboard.opendatahub.io/v1", "acceleratorprofiles")
HARDWARE_PROFILE = Kind("HardwareProfile", "infrastructure.opendatahub.io/v1", "hardwareprofiles")
CLUSTER_VERSION = Kind("ClusterVersion", "config.openshift.io/v1", "clusterversions")
DATA_SCIENCE_CLUSTERS = tuple(
    Kind("DataScienceCluster", f"datasciencecluster.opendatahub.io/{version}", "datascienceclusters")
    for version in ("v2", "v1")
)
PROJECT_REQUEST = Kind("ProjectRequest", "project.openshift.io/v1", "projectrequests")
PROJECT_CONFIG = Kind("Project", "config.openshift.io/v1", "projects")
TEMPLATE = Kind("Template", "template.openshift.io/v1", "templates")
CLUSTER_QUOTA = Kind("ClusterResourceQuota", "quota.openshift.io/v1", "clusterresourcequotas")
APPLIED_CLUSTER_QUOTA = Kind("AppliedClusterResourceQuota", "quota.openshift.io/v1", "appliedclusterresourcequotas")
LOCAL_QUEUE = Kind("LocalQueue", "kueue.x-k8s.io/v1beta2", "localqueues")
CLUSTER_QUEUE = Kind("ClusterQueue", "kueue.x-k8s.io/v1beta2", "clusterqueues")
RESOURCE_FLAVOR = Kind("ResourceFlavor", "kueue.x-k8s.io/v1beta2", "resourceflavors")
WORKLOAD = Kind("Workload", "kueue.x-k8s.io/v1beta2", "workloads")
DSC_INITIALIZATIONS = tuple(
    Kind("DSCInitialization", f"dscinitialization.opendatahub.io/{version}", "dscinitializations")
    for version in ("v2", "v1")
)
VIRTUAL_SERVICE = Kind("VirtualService", "networking.istio.io/v1beta1", "virtualservices")
AUTHORIZATION_POLICY = Kind("AuthorizationPolicy", "security.istio.io/v1beta1", "authorizationpolicies")
KARPENTER_POOL = Kind("NodePool", "karpenter.sh/v1", "nodepools")
CLUSTER_POLICY = Kind("ClusterPolicy", "nvidia.com/v1", "clusterpolicies")
GPU_CLUSTER = Kind("GPUCluster", "nvidia.com/v1alpha1", "gpuclusters")
PROMETHEUS = Kind("Prometheus", "monitoring.coreos.com/v1", "prometheuses")
PROMETHEUS_RULE = Kind("PrometheusRule", "monitoring.coreos.com/v1", "prometheusrules")


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def uid_of(item: Object) -> str:
    return str(item["metadata"]["uid"])


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def condition_of(item: Object, kind: str) -> Object:
    return next((each for each in item.get("status", {}).get("conditions") or [] if each["type"] == kind), {})


def is_deleting(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]
