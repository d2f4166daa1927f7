"""Site keys for the network between nodes, and for storage."""

import re
from typing import Annotated, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from gpuproof.site.values import Count, Name, Quantity, ResourceName, Section, Timeout, parse_quantity

Speed = Annotated[float, Field(gt=0)]
VARIABLE = r"[A-Za-z_]\w*"
SET_BY_US = ("NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE")
LEAST_BYTES = 64 << 10


class Network(Section):
    """All-reduce across nodes."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    expected: bool | None = None
    """Whether jobs are meant to span nodes. Unset: `true` if `nodes`, `transport` or `at_least` is set."""
    nodes: list[Name] = Field(default_factory=list)
    """The nodes that train together. Unset: all with whole GPUs, each compared only with nodes of its own kind."""
    transport: Annotated[str, Field(pattern=r"^\w[- .\w]{0,62}$")] | None = None
    """What NCCL must use: `rdma`, `infiniband`, `roce`, `tcp`, or the name of a vendor's plugin. Unset: any."""
    at_least: Speed | None = None
    """Bus bandwidth in GB/s. A link of 100 Gbit/s carries 12.5."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """How much slower than the fast pairs a pair may be. A new baseline takes it too."""
    mebibytes: Annotated[int, Field(ge=1, le=4096)] = 256
    """In one all-reduce."""
    timeout: Annotated[Timeout, Field(le=3600)] = 60
    """For the pods to connect, and for each all-reduce."""
    resources: dict[ResourceName, Quantity] = Field(default_factory=dict)
    """What each pod needs beside its GPU, such as `{rdma/rdma_shared_device_a: 1}`."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """For each pod, such as `k8s.v1.cni.cncf.io/networks`."""
    env: dict[str, str] = Field(default_factory=dict)
    """For each pod, such as `NCCL_SOCKET_IFNAME` or `NCCL_IB_HCA`."""
    ipc_lock: bool = False
    """Add the capability `IPC_LOCK`. The `restricted` and `baseline` levels refuse such a pod."""
    image: str | None = None
    """One with torch and the RDMA libraries. Unset: `pods.image`."""

    @property
    def is_expected(self) -> bool:
        return bool(self.nodes or self.transport or self.at_least) if self.expected is None else self.expected

    @field_validator("nodes")
    @classmethod
    def _can_be_paired(cls, nodes: list[str]) -> list[str]:
        if len(set(nodes)) == 1:
            raise ValueError("name at least two nodes")
        return sorted(set(nodes))

    @field_validator("transport")
    @classmethod
    def _takes_nccls_names(cls, name: str | None) -> str | None:
        """NCCL says IB for RoCE too."""
        return name and {"ib": "rdma", "socket": "tcp"}.get(name.lower(), name)

    @field_validator("resources")
    @classmethod
    def _are_no_gpus(cls, resources: dict[str, str]) -> dict[str, str]:
        for name in resources:
            if re.match(r"nvidia\.com/(gpu|mig-)", name):
                raise ValueError(f"remove {name}, since gpuproof claims each pod's GPU itself")
        return resources

    @field_validator("env")
    @classmethod
    def _are_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name in variables:
            if not re.fullmatch(VARIABLE, name, re.ASCII):
                raise ValueError(f"{name!r} is not the name of a variable")
            if name in SET_BY_US:
                raise ValueError(f"gpuproof sets {name} itself, to learn the transport")
        return variables


class DataSet(Section):
    """A shared data set that the whole class reads."""

    path: Annotated[str, Field(pattern="^/[^/]")]
    """Where a notebook finds it."""
    claim: Name | None = None
    """A PersistentVolumeClaim to mount there. Unset: the platform mounts it in every notebook."""
    read_only: bool = True
    """`false` accepts that students can write to it. gpuproof never does."""
    read_at_least: Speed | None = None
    """MB/s for each student, from large files. Unset: as for `perf.storage.write_at_least`."""
    files_at_least: Speed | None = None
    """Small files that each student reads in a second. Unset: only reported."""


class Storage(Section):
    """Volumes under the whole class."""

    expected: bool = True
    """`false` leaves the home volumes untested."""
    most_bytes: Quantity = "10Gi"
    """For the whole class: the most that is written to the homes, and the most that is read from the data set."""
    file_size: Quantity = "256Mi"
    """The large file of each student, as far as `most_bytes` and the free space allow."""
    saves: Count = 50
    """How often each student saves a file of 100 KiB."""
    small_files: Count = 1000
    """Files of 4 KiB that each student creates and deletes, and the most that each reads from the data set."""
    duration: Timeout = 30
    """After this long, a measurement ends with what it has done."""
    write_at_least: Speed | None = None
    """MB/s for each student, while all write. Unset: 4 MiB within `scale.hold.slowest_save`."""
    read_at_least: Speed | None = None
    """MB/s for each student, while all read. Unset: the same."""
    slowest_save: Timeout | None = None
    """Limit on the 95th percentile of each student's saves. Unset: `scale.hold.slowest_save`."""
    files_at_least: Speed | None = None
    """Small files that each student creates and deletes in a second. Unset: only reported."""
    data_set: DataSet | None = None
    """Unset: there is none."""

    @model_validator(mode="after")
    def _moves_something(self) -> Self:
        for key in ("most_bytes", "file_size"):
            if parse_quantity(getattr(self, key)) < LEAST_BYTES:
                raise ValueError(f"{key} must be at least 64Ki")
        return self
