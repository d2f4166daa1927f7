"""The least access that a run needs. `doctor` asks for each entry, and examples/rbac.yaml grants exactly these."""

from typing import NamedTuple

from gpuproof.kube import kinds
from gpuproof.kube.kinds import Kind


class Need(NamedTuple):
    """The verbs that a run must be allowed on one resource."""

    kind: Kind
    verbs: tuple[str, ...]
    subresource: str = ""

    @property
    def resource(self) -> str:
        return "/".join(filter(None, [self.kind.plural, self.subresource]))


MANAGE = ("create", "get", "list", "delete")
IN_NAMESPACE = (
    Need(kinds.POD, (*MANAGE, "watch")),
    Need(kinds.POD, ("get",), "log"),
    Need(kinds.POD, ("get", "create"), "exec"),
    Need(kinds.NOTEBOOK, (*MANAGE, "watch", "patch")),
    Need(kinds.VOLUME_CLAIM, (*MANAGE, "watch")),
    Need(kinds.JOB, (*MANAGE, "patch")),
    *(Need(kind, MANAGE) for kind in (kinds.CONFIG_MAP, kinds.LEASE, kinds.CLAIM_TEMPLATE, kinds.NETWORK_POLICY)),
    Need(kinds.EVENT, ("list", "watch")),
    *(Need(kind, ("list",)) for kind in (kinds.STATEFUL_SET, kinds.SERVICE, kinds.SERVICE_ACCOUNT, kinds.ROUTE)),
    Need(kinds.PROMETHEUS_RULE, ("list",)),
)
FOR_A_QUICK_ALERT = (Need(kinds.PROMETHEUS_RULE, MANAGE), Need(kinds.JOB, (*MANAGE, "patch")))
# On OpenShift a namespace is requested and then labelled, and elsewhere it is created.
FOR_A_NAMESPACE_EACH = (Need(kinds.NAMESPACE, ("create", "patch", "delete")), Need(kinds.PROJECT_REQUEST, ("create",)))
# Without these, a run and `doctor` go on, and say what they could not read.
FOR_QUEUES_AND_QUOTAS = tuple(
    Need(kind, ("list",))
    for kind in (
        *(kinds.LOCAL_QUEUE, kinds.CLUSTER_QUEUE, kinds.RESOURCE_FLAVOR, kinds.WORKLOAD),
        kinds.APPLIED_CLUSTER_QUOTA,
    )
)
FOR_THE_LIMITS_OF_NEW_NAMESPACES = (
    *(Need(kind, ("list",)) for kind in (kinds.LIMIT_RANGE, kinds.CLUSTER_QUOTA)),
    *(Need(kind, ("get",)) for kind in (kinds.PROJECT_CONFIG, kinds.TEMPLATE)),
)
# `doctor` does not ask for these: without them a report only lacks two versions.
FOR_RELEASES = tuple(Need(kind, ("list",)) for kind in (kinds.CLUSTER_VERSION, *kinds.DATA_SCIENCE_CLUSTERS))
# Nor for these, which show where the platform is. The Routes and the ConfigMap are granted by name.
FOR_ADDRESSES = (
    *(Need(kind, ("list",)) for kind in kinds.DSC_INITIALIZATIONS),
    *(Need(kind, ("get",)) for kind in (kinds.ROUTE, kinds.CONFIG_MAP)),
)
# Nor for these, in the namespace. Only Kubeflow needs them, and OpenShift AI often has Istio's kinds too.
FOR_ISTIO = tuple(Need(kind, ("list",)) for kind in (kinds.VIRTUAL_SERVICE, kinds.AUTHORIZATION_POLICY))
CLUSTER_WIDE = (
    *(Need(kind, ("list", "watch")) for kind in (kinds.NODE, kinds.POD)),
    Need(kinds.NAMESPACE, ("get", "list")),
    *(Need(kind, ("get",)) for kind in (kinds.GATEWAY, kinds.ACCELERATOR_PROFILE, kinds.HARDWARE_PROFILE)),
    *(
        Need(kind, ("list",))
        for kind in (
            *(kinds.RESOURCE_SLICE, kinds.RESOURCE_CLAIM, kinds.IMAGE_STREAM, kinds.QUOTA, kinds.STORAGE_CLASS),
            *(kinds.CSI_NODE, kinds.PRIORITY_CLASS, kinds.DAEMON_SET, kinds.CLUSTER_POLICY, kinds.GPU_CLUSTER),
            *(kinds.PROMETHEUS, kinds.PROMETHEUS_RULE, kinds.JOB, kinds.LEASE),
            *(kinds.VOLUME, kinds.HTTP_ROUTE, kinds.OAUTH_CLIENT, kinds.ROLE_BINDING_CLUSTER),
        )
    ),
)
