"""Site keys for what is launched, and at what scale."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from gpuproof.site.values import (
    AnyCase,
    Count,
    Duration,
    ExistingFile,
    FilePath,
    InAShell,
    LabelValue,
    Name,
    Namespace,
    Quantity,
    ResourceName,
    Section,
    Timeout,
    Url,
)

Phase = Literal[
    "submission",
    "unlock",
    "pod_creation",
    "volume",
    "scheduling",
    "scale_up",
    "cold_pull",
    "cached_pull",
    "start",
    "probe",
    "ready",
    "first_result",
]
EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute", "Exists", "Equal")}
KubernetesCase = BeforeValidator(lambda value: EFFECTS.get(str(value).lower(), value))


class Claim(Section):
    """Which devices a pod asks for."""

    resource: ResourceName | None = None
    """An extended resource (`nvidia.com/gpu`) or a DRA device class (`mig.nvidia.com`). Unset: the most plentiful."""
    product: LabelValue | None = None
    """The GPU model, or the node's whole product label."""
    profile: Annotated[LabelValue, AnyCase] | None = None
    """A MIG profile such as `1g.5gb`, or `whole`."""
    sharing: Annotated[Literal["none", "time-slicing", "mps"], AnyCase] | None = None
    """Only devices that are shared in this way."""
    count: Annotated[int, Field(ge=1, le=64)] = 1
    """Devices for each pod."""

    @model_validator(mode="before")
    @classmethod
    def _bare_resource(cls, data: Any) -> Any:
        return {"resource": data} if isinstance(data, str) else data

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.product, self.profile, self.sharing]))
        return (self.resource or "GPU") + (f" ({details})" if details else "")


class Toleration(Section):
    """A taint that our pods tolerate."""

    key: str
    """The taint's key."""
    operator: Annotated[Literal["Equal", "Exists"], KubernetesCase] = "Equal"
    """As in a pod."""
    value: str | None = None
    """As in a pod."""
    effect: Annotated[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], KubernetesCase] | None = None
    """As in a pod."""


class Volume(Section):
    """An existing PersistentVolumeClaim, and where to mount it."""

    claim: Name
    path: Annotated[str, Field(pattern="^/")]
    read_only: bool = True


class PodRequest(Section):
    """How many pods a check launches, with which devices, and where."""

    count: Count = 1
    claim: Claim | None = None
    node: Name | None = None


class PodContents(Section):
    """What a check puts into the pods that it launches."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    image: Annotated[str, Field(min_length=1)] | None = None
    command: Annotated[list[str], Field(min_length=1), InAShell] | None = None
    env: dict[str, str] = Field(default_factory=dict)
    volumes: list[Volume] = Field(default_factory=list)


class Pods(Section):
    """The image and size of plain pods."""

    image: str = "docker.io/pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime"
    """Needs Python 3.9 and torch 1.13, or later, and `sleep`."""
    cpu: Quantity = "1"
    """Request and limit."""
    memory: Quantity = "4Gi"
    """Request and limit."""


class Hub(Section):
    """A JupyterHub with KubeSpawner."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    url: Url | None = None
    """Where students open it, with any base URL but without `/hub`. Notebooks cannot be tested until it is set."""
    token_file: FilePath
    """A service's token with the scopes `admin:users`, `servers` and `access:servers`."""
    namespace: Namespace
    """Where the hub makes its users' pods."""
    profile: Annotated[str, Field(min_length=1)] | None = None
    """The slug of an entry in `singleuser.profileList`. Unset: the hub's default."""
    options: dict[str, str] = Field(default_factory=dict)
    """Choices among that profile's `profile_options`."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """That profile's node selector. State it if it is what keeps notebooks off `limits.exclude_nodes`."""
    start_timeout: Timeout = 300
    """The hub's `singleuser.startTimeout`, which its API does not tell. A spawn is cancelled at 80% of it."""
    http_timeout: Timeout = 30
    """The hub's `Spawner.http_timeout`. A spawn is cancelled when its pod has run for 80% of it without answering."""
    spawns_at_once: Annotated[int, Field(ge=1, le=256)] = 32
    """Pending spawns in the whole run. Keep it to half of `hub.concurrentSpawnLimit`, which students share."""
    always_delete_users: bool = False
    """Delete our users even if they get no claim of their own. Safe only if `pvc_name_template` names the user."""

    @field_validator("url")
    @classmethod
    def _as_copied_from_a_browser(cls, url: str | None) -> str | None:
        return url and re.sub(r"(?<!/)/hub(/(api|home|login|spawn|admin|token))?$", "", url.rstrip("/"))

    @property
    def user_options(self) -> dict[str, str]:
        return self.options | ({"profile": self.profile} if self.profile else {})


class Notebooks(Section):
    """The notebook platform, and what each notebook is like."""

    platform: Annotated[
        Literal["auto", "openshift-ai-2", "openshift-ai-3", "kubeflow", "jupyterhub", "none"], AnyCase
    ] = "auto"
    """`none` says that the cluster is not meant to have notebooks."""
    hub: Hub | None = None
    """For `jupyterhub`, which `auto` then stands for."""
    images: list[str] = Field(default_factory=list)
    """Used in turn. On OpenShift AI a name without a slash is an ImageStream, `NAME[:TAG]`. Unset: PyTorch."""
    applications_namespace: Namespace = "redhat-ods-applications"
    """Where OpenShift AI keeps its ImageStreams, profiles and routes. Unset: its operator is asked first."""
    profile: Name | None = None
    """An accelerator profile (2.x) or hardware profile (3.x). It adds its placement, and any unset size or claim."""
    cpu: Quantity = "1"
    """Request and limit."""
    memory: Quantity = "4Gi"
    """Request and limit."""
    storage: Quantity = "1Gi"
    """The size of each volume."""
    storage_class: Name | None = None
    """Unset: the cluster's default."""
    probe_delay: Duration = 10
    """Before the first readiness probe, as the dashboard sets it."""
    namespaces: list[Namespace] = Field(default_factory=list)
    """Existing namespaces to spread the class over. Unset: `namespace`."""
    namespace_per_student: bool = False
    """Create and remove a namespace for each notebook."""
    create_as: str | None = None
    """A user to impersonate when creating notebooks; `{n}` is the student's number."""
    url: Url | None = None
    """The address before `/notebook/NAMESPACE/NAME`. Unset: from the Route or Gateway."""
    ca_file: ExistingFile | None = None
    """An authority to trust for that address, beside the system's."""
    trust_network_policy: bool = False
    """On Kubeflow without `url`: accept images whose Jupyter ignores our token, since a NetworkPolicy closes them."""
    student_token_file: ExistingFile | None = None
    """A bearer token that every notebook must admit."""
    cluster_token: bool = False
    """Without `student_token_file`, try the URLs with the token that gpuproof itself logs in with."""

    @property
    def used_hub(self) -> Hub | None:
        return None if self.platform == "none" else self.hub

    @model_validator(mode="after")
    def _hub_goes_with_its_platform(self) -> Self:
        if self.platform == "jupyterhub" and not self.hub:
            raise ValueError("the platform jupyterhub needs hub, with its url, token_file and namespace")
        if self.hub and self.platform not in ("auto", "jupyterhub", "none"):
            raise ValueError(f"hub cannot go with the platform {self.platform}")
        return self

    @model_validator(mode="after")
    def _one_way_to_spread(self) -> Self:
        if self.namespaces and self.namespace_per_student:
            raise ValueError("give either namespaces or namespace_per_student")
        if self.cluster_token and self.url and not self.url.startswith("https://"):
            raise ValueError("the cluster's token is sent only to an https:// address")
        return self


class Bounds(Section):
    """Limits on the percentiles of a time."""

    p50: Timeout | None = None
    """Limit on the median."""
    p90: Timeout | None = None
    """Limit on the 90th percentile."""
    p99: Timeout | None = None
    """Limit on the 99th percentile."""
    max: Timeout | None = None
    """Limit on the slowest."""


class Hold(Section):
    """How the whole class works at once."""

    duration: Timeout = 120
    """How long the whole class computes and saves together."""
    least_speed: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of a lone notebook's speed that each must keep."""
    slowest_save: Timeout = 30
    """Limit on writing and syncing one file."""
    matrix_size: Annotated[int, Field(ge=16, le=16384)] = 2048
    """Of the fp32 product."""
    save_size: Quantity = "4Mi"
    """Written by each notebook every two seconds."""


class Scale(Section):
    """The size of the launches, and their time limits."""

    notebooks: Count = 200
    """The class size."""
    pods: Count = 200
    """Plain pods to start at once."""
    claim: Claim = Claim()
    """What each student claims. A bare name is the resource."""
    course_namespaces: list[Namespace] = Field(default_factory=list)
    """Where real classes will run. `doctor` checks that the quota of each holds a whole class."""
    arrivals_per_second: Annotated[float, Field(ge=0.001)] | None = None
    """Unset: all at once."""
    steps: list[Count] = Field(default_factory=list)
    """Class sizes to try in rising order, to find the largest that works."""
    ready_p90: Timeout = 600
    """Limit on the 90th percentile from create request to ready."""
    phase_limits: dict[Phase, Bounds] = Field(default_factory=dict)
    """Limits for each phase."""
    node_limits: Bounds = Bounds()
    """Limits on the time to ready, for each node by itself."""
    hold: Hold = Hold()
    """The class at work."""
