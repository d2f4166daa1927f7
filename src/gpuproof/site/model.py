"""The site file: everything that gpuproof is told about a cluster."""

from collections import Counter
from itertools import permutations
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from gpuproof.site.audit import Audit
from gpuproof.site.confinement import Confinable
from gpuproof.site.courses import Courses
from gpuproof.site.launching import Notebooks, Pods, Scale, Toleration
from gpuproof.site.monitoring import Monitoring
from gpuproof.site.packing import Packing
from gpuproof.site.perf import Gpus, Perf
from gpuproof.site.values import (
    AnyCase,
    Count,
    ExistingFile,
    FilePath,
    LabelValue,
    Name,
    Namespace,
    ResourceName,
    Section,
    Timeout,
)
from gpuproof.site.waivers import Waivers

SITE_VERSION = 1
Allowance = Annotated[int, Field(ge=0)]


class NodeGroup(Section):
    """Nodes that should exist, and the GPUs that each should offer."""

    product: LabelValue
    """The nodes' `nvidia.com/gpu.product` label, or the model on DRA nodes."""
    nodes: Annotated[list[Name], Field(min_length=1)]
    """Node names."""
    resources: Annotated[dict[ResourceName, Count], Field(min_length=1)]
    """What each node offers, by resource or device class."""


class AutoscaledPool(Section):
    """A pool of GPU nodes that an autoscaler grows and shrinks."""

    selector: Annotated[dict[str, str], Field(min_length=1)]
    """Labels that every node of the pool has, and that the autoscaler knows before the node exists."""
    resources: Annotated[dict[ResourceName, Count], Field(min_length=1)]
    """What each node offers, by resource or device class."""
    max_nodes: Count
    """gpuproof launches nothing that would take the pool past this size."""

    def __str__(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.selector.items())


class Timeouts(Section):
    """How long gpuproof waits for each thing."""

    ready: Timeout = 900
    """From the last create request until all are ready."""
    settle: Timeout = 120
    """How long a state that cannot heal must last before a launch gives up early."""
    workload: Timeout = 600
    """For one command in a pod."""
    telemetry: Timeout = 180
    """For what a pod does to show in Prometheus. Keep it above twice the exporter's interval and the scrape's."""
    delivery: Timeout = 420
    """For a notification to reach `monitoring.delivery_log`. Keep it above Alertmanager's group interval."""
    alert_margin: Timeout = 300
    """Added to the time that the alert rule itself needs."""
    cleanup: Timeout = 600
    """For deleted objects to go."""
    request: Timeout = 40
    """For one request to the API server. Keep it above the 30s that a webhook may take."""
    api_outage: Timeout = 120
    """How long a failing request is retried."""
    lease: Timeout = 300
    """For another fleet-wide run to finish."""
    expiry: Annotated[Timeout, Field(ge=4, le=86400)] = 900
    """After a run dies, until the cluster removes its objects."""
    keep: Annotated[Timeout, Field(le=86400)] = 14400
    """How long `--keep` keeps objects; a day at most."""
    pod_lifetime: Timeout = 21600
    """Each plain pod's deadline."""


class Limits(Section):
    """How much a run may take from the cluster, and when it must stop."""

    max_gpus: Count | None = None
    """Devices that a run may hold at once."""
    exclude_nodes: list[Name] = Field(default_factory=list)
    """Nodes that get no pod of ours. Each must exist, or be in `inventory`."""
    allow_preemption: bool = False
    """Launch even if Kueue could evict others for our pods, or if we lack the ClusterRole and our pod could preempt."""
    allow_no_expiry: bool = False
    """Launch even if Kueue keeps the run's Job suspended, so that a killed run's pods would stay."""
    allow_unqueued: bool = False
    """Launch even if Kueue ignores our pods, so that `queue` is only a label and its quota does not apply."""
    requests_per_second: Annotated[float, Field(ge=0)] = 50
    """To the API server, from each process; 0 lifts the cap."""
    api_latency: Timeout = 10
    """A launch stops when the median of five small reads takes longer."""
    api_error_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A launch stops when more than this share of 100 requests in a row are refused."""
    controller_restarts: Allowance = 0
    """Restarts allowed in `controller_namespaces` during a launch."""
    controller_namespaces: list[Namespace] = ["opendatahub", "kubeflow", "gpu-operator", "nvidia-gpu-operator"]  # noqa: RUF012
    """Watched along with `notebooks.applications_namespace`."""
    pressured_nodes: Allowance = 0
    """Nodes allowed to come under memory, disk or PID pressure."""
    critical_alerts: Allowance = 0
    """Critical alerts allowed to begin firing."""

    @field_validator("requests_per_second")
    @classmethod
    def _can_be_waited_for(cls, rate: float) -> float:
        if 0 < rate < 0.001:
            raise ValueError("expected 0, or at least 0.001")
        return rate


class Site(Confinable):
    """The site file: which cluster to test, and what to expect of it."""

    version: int = SITE_VERSION
    """The format of this file."""
    name: str | None = None
    """For reports. Unset: the context."""
    simulated: bool = False
    """Marks reports and baselines as coming from a simulated cluster."""
    kubeconfig: ExistingFile | None = None
    """Unset: `$KUBECONFIG` or `~/.kube/config`."""
    context: str | None = None
    """Required, unless `kubeconfig` names a file with only one, or `in_cluster` is set."""
    in_cluster: bool = False
    """Use the service account of the pod that gpuproof runs in."""
    impersonate: str | None = None
    """A user to act as in every request."""
    namespace: Namespace = "gpuproof"
    """Must exist."""
    device: Annotated[Literal["cuda", "cpu"], AnyCase] = "cuda"
    """Where workloads compute. Nothing else allows the CPU."""
    python: str = "python3"
    """The interpreter in the images."""
    tolerations: list[Toleration] = Field(default_factory=list)
    """For the GPU nodes' taints."""
    pull_secrets: list[Name] = Field(default_factory=list)
    """Secrets with registry logins, in each namespace that is used. They replace the service account's."""
    runtime_class: Name | None = None
    """Such as `nvidia`, where that runtime is not the default."""
    priority_class: Name | None = None
    """One with `preemptionPolicy: Never`. Needed without the ClusterRole, or beside pods of low priority."""
    run_as_user: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """Unset: OpenShift chooses; elsewhere 1000."""
    queue: LabelValue | None = None
    """A Kueue LocalQueue for every pod and notebook."""
    inventory: list[NodeGroup] = Field(default_factory=list)
    """The GPU nodes that should exist."""
    autoscaled: list[AutoscaledPool] = Field(default_factory=list, max_length=100)
    """Node pools that grow on demand. Naming one here is your consent to grow it, which costs money."""
    gpus: Gpus = Gpus()
    """What the GPU nodes should be like."""
    pods: Pods = Pods()
    """Plain pods."""
    notebooks: Notebooks = Notebooks()
    """Notebooks."""
    scale: Scale = Scale()
    """The launch checks."""
    courses: Courses = Field(default_factory=list)
    """The courses that will be taught. Each is a check."""
    perf: Perf = Perf()
    """The timed workloads."""
    monitoring: Monitoring = Monitoring()
    """GPU metrics and the idle alert."""
    packing: Packing = Packing()
    """Profiling workloads, and proving a plan."""
    audit: Audit = Field(default_factory=dict, validate_default=True)
    """Waste in users' workloads."""
    history: FilePath | None = None
    """A folder of earlier runs. New runs are written there too."""
    waivers: Waivers = Field(default_factory=list)
    """Known faults that do not fail a run, each until a last day."""
    timeouts: Timeouts = Timeouts()
    """Every wait."""
    limits: Limits = Limits()
    """What a run may do to the cluster."""

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != SITE_VERSION:
            raise ValueError(f"this gpuproof reads site files of version {SITE_VERSION}")
        return version

    @field_validator("inventory")
    @classmethod
    def _each_node_once(cls, groups: list[NodeGroup]) -> list[NodeGroup]:
        counts = Counter(name for group in groups for name in group.nodes)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"the node {twice[0]} is listed twice")
        return groups

    @field_validator("autoscaled")
    @classmethod
    def _each_pool_once(cls, pools: list[AutoscaledPool]) -> list[AutoscaledPool]:
        for one, other in permutations(pools, 2):
            if one.selector.items() <= other.selector.items():
                raise ValueError(f"the selector {one} also selects the nodes of {other}")
        return pools

    @model_validator(mode="after")
    def _names_its_cluster(self) -> Self:
        if self.in_cluster == bool(self.context or self.kubeconfig):
            raise ValueError(
                "name the cluster with either 'context' or 'in_cluster'; the current context is never assumed"
            )
        return self
