"""Site keys for the GPUs and the workloads that measure them."""

import re
from collections import Counter
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from gpuproof.site.fabric import Network, Storage
from gpuproof.site.values import AnyCase, Count, FilePath, InAShell, LabelValue, Name, Quantity, Section, Timeout

Share = Annotated[float, Field(gt=0, lt=1)]
MatrixSize = Annotated[int, Field(ge=16, le=16384)]
Mebibytes = Annotated[int, Field(ge=1, le=1 << 20)]
Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Arguments = Annotated[list[str], InAShell]
Floor = Literal["matmul", "burn", "memory-bandwidth", "host-bandwidth"]
UpstreamName = Literal["npb-is", "npb-ep", "pytorch-wide-deep"]
NO_WORKLOADS = {"network", "storage"}  # sections of `perf` whose names a site's own workloads may have


class Gpus(Section):
    """What the GPU nodes' set-up must provide."""

    operator: bool = False
    """`true` says that the GPU Operator must be installed. Where it is, it is checked anyway."""
    drivers: list[Annotated[str, Field(pattern=r"^\d+(\.\d+){0,2}$")]] = Field(default_factory=list)
    """The versions allowed, such as `580.126.20`, or `580` for a branch. Unset: all nodes must agree."""
    claimless_access: bool = False
    """`true` accepts that a pod without a claim can see GPUs."""
    unlabelled_are_exclusive: bool = False
    """`true` says that GPUs on nodes without GPU Feature Discovery's or a cloud's labels are whole and not shared."""
    least_shared_memory: Quantity = "1Gi"
    """For a notebook's `/dev/shm`."""


class Sampled(Section):
    """A workload that may run on a sample of the devices."""

    sample: Count | None = None
    """Devices of each kind to measure. Unset: all."""


class Timed(Sampled):
    """A workload whose speed is judged."""

    tolerance: Share = 0.1
    """How much slower than its siblings a device may be. A new baseline takes it too."""


class Multiplying(Section):
    """A workload that multiplies matrices."""

    size: MatrixSize | None = None
    """Rows and columns. Unset: fitted to the device."""
    products: Count | None = None
    """Products in one timing. Unset: about a quarter of a second's worth."""


class Matmul(Multiplying, Timed):
    """The check of matrix multiplication speed."""

    repeats: Count = 5
    """Timings, of which the median counts."""


class WideDeep(Timed):
    """The check that trains a Wide & Deep model."""

    tolerance: Share = 0.25
    """Wider than matmul's, since training also waits for the host's CPU."""
    rows: Annotated[int, Field(ge=1024, le=10_000_000)] = 262144
    """Training rows."""
    batch: Annotated[int, Field(ge=16)] = 16384
    """Rows in one step."""
    epochs: Count = 20
    """Timed passes over the rows."""
    width: Annotated[int, Field(ge=8, le=16384)] = 1024
    """Of the first hidden layer."""
    adult_folder: str | None = None
    """A folder in the image with UCI's `adult.data` and `adult.test`. Unset: seeded rows."""


class MemoryBandwidth(Timed):
    """The check of copies within a GPU's memory."""

    mebibytes: Mebibytes = 1024
    """In one copy; at most an eighth of the device."""


class HostBandwidth(Timed):
    """The check of copies between the host and a GPU."""

    tolerance: Share = 0.3
    """Wider than matmul's, since the pod may run on the far CPU socket."""
    mebibytes: Mebibytes = 128
    """In one copy."""


class AllReduce(Timed):
    """The check of all-reduce between the GPUs of a node."""

    tolerance: Share = 0.2
    """Wider than matmul's, since the path between GPUs varies."""
    mebibytes: Mebibytes = 256
    """On each GPU."""


class MemoryFill(Sampled):
    """The check that fills a GPU's memory and reads it back."""

    mebibytes: Mebibytes | None = None
    """Unset: 90% of what is free."""


class Burn(Multiplying, Timed):
    """The check that keeps a GPU under full load."""

    duration: Timeout = 15
    """Poor cooling takes minutes to show, so lengthen this before a semester."""
    long_duration: Timeout = 900
    """The duration under `--preset node`."""
    most_decay: Share = 0.1
    """How much slower the last third may be than the first."""


class Health(Multiplying, Sampled):
    """The check that reads a GPU's health from NVML under load."""

    size: MatrixSize = 4096
    """Rows and columns."""
    duration: Timeout = 2
    """Of the load under which NVML is read."""
    least_pcie_width: Annotated[int, Field(ge=1, le=32)] | None = None
    """For every card of the site; `perf.known_limits` can name some. Unset: all that the slot reports."""


class Isolation(Multiplying):
    """The check that MIG slices do not slow each other down."""

    size: MatrixSize = 4096
    """Rows and columns."""
    sample: Count | None = None
    """Nodes of each layout to try. Unset: all."""
    most_slowdown: Share = 0.15
    """Beside busy neighbours."""
    tolerance: Share = 0.25
    """Between slice sizes, in speed per multiprocessor."""


class KnownLimit(Section):
    """GPUs that are slower than their model on purpose, as in a narrow slot or under a power cap."""

    model: LabelValue | None = None
    """As in the report, such as `NVIDIA-L4`. With `nodes` too, both must match."""
    nodes: list[Name] = Field(default_factory=list)
    """In the workloads concerned, these are compared only with each other and have baselines of their own."""
    no_floor: list[Annotated[Floor, AnyCase]] = Field(default_factory=list)
    """Workloads whose published floor does not apply: `matmul`, `burn`, `memory-bandwidth`, `host-bandwidth`."""
    pcie_width: Annotated[int, Field(ge=1, le=32)] | None = None
    """The lanes to expect. The floor of `host-bandwidth` follows."""
    pcie_generation: Annotated[int, Field(ge=1, le=7)] | None = None
    """The generation to expect. The floor of `host-bandwidth` follows."""
    reason: Annotated[str, Field(min_length=1)]
    """For the report."""

    @model_validator(mode="after")
    def _is_narrow(self) -> Self:
        if not (self.model or self.nodes):
            raise ValueError("say which GPUs it is for, with 'model' or 'nodes'")
        if not (self.no_floor or self.pcie_width or self.pcie_generation):
            raise ValueError("say how they are limited, with 'no_floor', 'pcie_width' or 'pcie_generation'")
        return self

    def covers(self, node: str, *models: str) -> bool:
        is_model = not self.model or _bare(self.model) in map(_bare, models)
        return is_model and (not self.nodes or node in self.nodes)

    def __str__(self) -> str:
        limits = [f"PCIe x{self.pcie_width}"] * bool(self.pcie_width)
        limits += [f"PCIe Gen{self.pcie_generation}"] * bool(self.pcie_generation)
        limits += [f"no floor for {name}" for name in self.no_floor]
        where = " on ".join(filter(None, [self.model, ", ".join(self.nodes)]))
        return f"{where}: {', '.join(limits)} ({self.reason})"


def _bare(model: str) -> str:
    """Old drivers leave the maker out of the name."""
    return model.lower().removeprefix("nvidia-")


class SiteWorkload(Timed):
    """A command of the site's own, and how to read a figure from its output."""

    name: Name
    """For reports and baselines."""
    image: str | None = None
    """It needs `sleep`. Unset: `pods.image`."""
    command: Annotated[Arguments, Field(min_length=1)]
    """A list of arguments, or a line for `sh`."""
    pattern: str
    """A regular expression whose one group is the figure; `^` and `$` match at each line."""
    unit: str
    """Such as `images/s`."""
    better: Annotated[Literal["higher", "lower"], AnyCase] | None = None
    """For the figure. Unset: `lower` if only `at_most` is given, else `higher`."""
    at_least: Limit | None = None
    """The figure must reach this on every device or node, in `unit`."""
    at_most: Limit | None = None
    """The figure may not exceed this."""
    proof: str | None = None
    """A regular expression that the log must match for the answer to count as right."""
    before: Arguments = Field(default_factory=list)
    """A command to run first, in the same pod."""
    after: Arguments = Field(default_factory=list)
    """A command to run last, even after a failure."""
    gpu: bool = True
    """`false` runs it once on each GPU node, without a claim."""
    cpu: Quantity | None = None
    """Unset: `pods.cpu`."""
    memory: Quantity | None = None
    """Unset: `pods.memory`."""
    timeout: Timeout | None = None
    """Unset: `timeouts.workload`."""
    static_cpu_manager: bool = False
    """It wants CPUs of its own. Whether it got them is reported."""

    @property
    def lower_is_better(self) -> bool:
        return self.better == "lower" if self.better else bool(self.at_most and not self.at_least)

    @model_validator(mode="after")
    def _limits_can_be_met(self) -> Self:
        if self.at_least and self.at_most and self.at_least > self.at_most:
            raise ValueError(f"no figure is at least {self.at_least:g} and at most {self.at_most:g}")
        return self

    @field_validator("pattern", "proof")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"this is no regular expression: {error}") from None
        return pattern

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        if re.compile(pattern).groups != 1:
            raise ValueError("the pattern needs exactly one (group), around the number to read")
        return pattern


class Upstream(Section):
    """Third-party benchmarks to run as well."""

    names: list[Annotated[UpstreamName, AnyCase]] = Field(default_factory=list)
    """Any of `npb-is`, `npb-ep` and `pytorch-wide-deep`. Each asks for up to 16 CPUs and 48Gi."""
    registry: str = "registry.k8s.io/e2e-test-images"
    """Or your mirror of it."""
    sample: Count | None = None
    """Nodes of each kind to measure. Unset: all."""


class Perf(Section):
    """The settings of the performance checks."""

    baselines: FilePath | None = None
    """Written by `gpuproof baseline record`."""
    known_limits: list[KnownLimit] = Field(default_factory=list)
    """Models or nodes that are slower on purpose. Each entry is printed beside the verdict."""
    pods_per_wave: Count = 256
    """Pods that run workloads at once, each with an exec connection. A node is never split between waves."""
    matmul: Matmul = Matmul()
    """Dense matrix products."""
    wide_deep: WideDeep = WideDeep()
    """Training a wide-and-deep model."""
    memory_bandwidth: MemoryBandwidth = MemoryBandwidth()
    """Copies within a device."""
    host_bandwidth: HostBandwidth = HostBandwidth()
    """Copies between host and card."""
    all_reduce: AllReduce = AllReduce()
    """Sums across a node's whole GPUs; the sample counts nodes."""
    memory_fill: MemoryFill = MemoryFill()
    """Filling and verifying device memory."""
    burn: Burn = Burn()
    """A sustained load."""
    health: Health = Health()
    """NVML's readings."""
    isolation: Isolation = Isolation()
    """Devices timed alone and beside their neighbours."""
    network: Network = Network()
    """All-reduce across nodes."""
    storage: Storage = Storage()
    """Home volumes and a shared data set, under the whole class."""
    upstream: Upstream = Upstream()
    """Kubernetes' CPU workloads, on the GPU nodes."""
    workloads: list[SiteWorkload] = Field(default_factory=list)
    """Your own."""

    @field_validator("workloads")
    @classmethod
    def _each_name_once(cls, workloads: list[SiteWorkload]) -> list[SiteWorkload]:
        ours = [*(name.replace("_", "-") for name in cls.model_fields.keys() - NO_WORKLOADS), *get_args(UpstreamName)]
        counts = Counter(ours + [workload.name for workload in workloads])
        if twice := [workload.name for workload in workloads if counts[workload.name] > 1]:
            raise ValueError(f"the name {twice[0]} is taken by another workload; choose another")
        return workloads
