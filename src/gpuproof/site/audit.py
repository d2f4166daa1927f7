"""Site keys for the audit."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpuproof.site.values import AnyCase, Count, Duration, ExistingFile, FilePath, Name, Quantity, Section, Timeout

ADDRESS = r"^[-+.\w]+@[-.A-Za-z0-9]+$"
Address = Annotated[str, Field(pattern=ADDRESS)]
Share = Annotated[float, Field(gt=0, le=1)]
Hours = Annotated[float, Field(ge=0)]
SYSTEM = ["kube-*", "openshift", "openshift-*", "redhat-ods-*", "kubeflow", "monitoring", "*gpu-operator"]


class Scope(Section):
    """The namespaces, nodes and users that a part of the audit looks at."""

    namespaces: list[str] = Field(default_factory=list)
    """Only these; `*` is a wildcard. Unset: all."""
    nodes: list[str] = Field(default_factory=list)
    """Only work on these; `*` is a wildcard. Unset: all."""
    excluded_users: list[str] = Field(default_factory=list)
    """Never these; `*` is a wildcard."""


class Detection(Scope):
    """The keys that every detection has."""

    enabled: bool = True
    """`false` leaves it out, unless `--only` names it."""
    top: Count = 10
    """Findings to keep, the most wasteful first."""
    least_hours: Hours = 24
    """Of waste, in the detection's own unit."""


class IdleGpu(Detection):
    """When a running pod's GPU counts as idle."""

    least_hours: Hours = 0
    """Of waste."""
    window: Timeout = 3600
    """How long a GPU must have been idle."""


class LowEfficiency(Detection):
    """When a user's GPU or CPU use counts as low."""

    gpu: Share = 0.25
    """A user's GPU activity at or below this is low."""
    cpu: Share = 0.25
    """And so for the share of requested CPU time, in pods without a GPU."""
    least_cpu_hours: Hours = 500
    """Of waste; `least_hours` is for GPUs."""


class UnusedMemory(Detection):
    """When requested memory counts as unused."""

    least_hours: Hours = 2000
    """GiB-hours of waste."""
    most_used: Share = 0.35
    """Peak use as a share of the request."""


class SerialJobs(Detection):
    """When a job with many cores counts as using only one."""

    least_hours: Hours = 100
    """Core-hours of waste."""
    least_cores: Annotated[float, Field(ge=2)] = 4
    """That the pod asked for."""


class UnusedNode(Detection):
    """When a node of a multi-node job counts as unused."""

    least_hours: Hours = 4
    """Node-hours of waste."""
    most_cores: Annotated[float, Field(gt=0)] = 0.05
    """Mean use by a worker that counts as none."""


class Fragmentation(Detection):
    """When a job counts as spread over too many nodes."""

    least_hours: Hours = 4
    """Node-hours beyond what the job needed."""


class TimeLimits(Detection):
    """When a Job's deadline counts as too long."""

    least_hours: Hours = 1000
    """Core-hours reserved and not used."""
    most_used: Share = 0.2
    """Run time as a share of the deadline."""


class Listing(Detection):
    """A ranking of jobs, which blames nobody."""

    least_hours: Hours = 1
    """Of use, or of waiting."""


class SpecialNodes(Detection):
    """Which nodes are kept for work that needs GPUs or much memory."""

    big_memory_nodes: list[Name] = Field(default_factory=list)
    """Special beside the GPU nodes."""
    big_memory: Quantity = "256Gi"
    """The least request that needs one of those."""


class FitsMig(Detection):
    """When work on a whole GPU would fit a MIG slice."""

    most_activity: Share = 0.15
    """The GPU's mean activity."""
    headroom: Annotated[float, Field(ge=0)] = 0.2
    """Added to its peak memory."""


class Ladder(Scope):
    """When the owner of idle GPUs is warned, and when the work is stopped."""

    enabled: bool = False
    """Warn the owners of idle GPUs, with `--email`."""
    stop: bool = False
    """Let `--enforce` stop their work."""
    first_warning: Timeout = 3600
    """Of idleness."""
    second_warning: Timeout = 6300
    """Of idleness."""
    stop_after: Timeout = 7200
    """Of idleness."""
    notebook_allowance: Duration = 7200
    """Added to all three for a Notebook."""

    @model_validator(mode="after")
    def _steps_are_in_order(self) -> Self:
        if not self.first_warning < self.second_warning < self.stop_after:
            raise ValueError("first_warning, second_warning and stop_after must each be later than the last")
        return self


class Mail(Section):
    """How the audit sends mail, and to whom."""

    host: str
    """The SMTP server."""
    port: Annotated[int, Field(ge=1, le=65535)] = 587
    """Usually 465 with `security: tls`."""
    security: Annotated[Literal["starttls", "tls"], AnyCase] = "starttls"
    """Mail is never sent in the clear."""
    ca_file: ExistingFile | None = None
    """An authority to trust, beside the system's."""
    username: str | None = None
    """For logging in."""
    password_file: ExistingFile | None = None
    """For logging in."""
    sender: Address
    """The From address."""
    administrators: list[Address] = Field(default_factory=list)
    """They get the whole report, and a copy of each notice of a stop."""
    addresses: dict[str, Address] = Field(default_factory=dict)
    """By user."""
    domain: Name | None = None
    """Any other user is USER@DOMAIN."""
    templates: FilePath | None = None
    """A folder with your own `user.txt`, `administrators.txt` or `ladder.txt`."""
    repeat_after: Timeout = 604800
    """Until a user hears of the same detection again."""

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if bool(self.username) != bool(self.password_file):
            raise ValueError("give both 'username' and 'password_file', or neither")
        return self


class Audit(Section):
    """The settings of `gpuproof audit`."""

    user_label: str | None = None
    """The pod label that names a user. Unset, or on a pod without it: the namespace."""
    excluded_namespaces: list[str] = Field(default_factory=lambda: list(SYSTEM))
    """`*` is a wildcard."""
    least_coverage: Share = 0.8
    """The share of a pod's run that a metric must cover. With less, the audit cannot tell."""
    least_run_time: Duration = 3600
    """Shorter pods are left out."""
    log: FilePath = Field(default=Path("warnings.jsonl"), validate_default=True)
    """Who was warned, and when."""
    rehearsal: Timeout | None = None
    """Turns on a check that plants wasteful pods for this long, such as `15m`, and audits them."""
    mail: Mail | None = None
    """For `--email`."""
    ladder: Ladder = Ladder()
    """Warnings, then a stop, for idle GPUs."""
    idle_gpu: IdleGpu = IdleGpu()
    """Running work with an idle GPU. Every detection has these first six keys."""
    low_efficiency: LowEfficiency = LowEfficiency()
    """Users who use little of what they hold."""
    unused_memory: UnusedMemory = UnusedMemory()
    """Memory requested and not used."""
    serial_jobs: SerialJobs = SerialJobs()
    """One core used of many."""
    unused_node: UnusedNode = UnusedNode()
    """A job with a node that does nothing."""
    fragmentation: Fragmentation = Fragmentation()
    """A job on more nodes than it needs."""
    time_limits: TimeLimits = TimeLimits()
    """Deadlines far above the run time."""
    largest_jobs: Listing = Listing()
    """By cores and by GPUs."""
    longest_queued: Listing = Listing()
    """Work that still waits."""
    special_nodes: SpecialNodes = SpecialNodes()
    """GPU or big-memory nodes used without need."""
    fits_mig: FitsMig = FitsMig()
    """A whole GPU where a slice would do."""
