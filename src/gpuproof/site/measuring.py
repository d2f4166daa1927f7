"""Site keys for workloads and monitoring."""

from typing import Annotated

from pydantic import Field

from gpuproof.site.values import Count, ExistingFile, FilePath, Section, Url


class Sampled(Section):
    sample: Count | None = None
    """Devices of each kind to measure. Unset: all."""


class Matmul(Sampled):
    size: Annotated[int, Field(ge=16, le=16384)] = 4096
    """Rows and columns."""
    products: Count = 10
    """Products in one timing."""
    repeats: Count = 5
    """Timings, of which the median counts."""


class WideDeep(Sampled):
    rows: Annotated[int, Field(ge=1024, le=10_000_000)] = 262144
    """Training rows."""
    batch: Annotated[int, Field(ge=16)] = 16384
    """Rows in one step."""
    epochs: Count = 20
    """Timed passes over the rows."""
    width: Annotated[int, Field(ge=8, le=16384)] = 1024
    """Of the first hidden layer."""


class Perf(Section):
    baselines: FilePath | None = None
    """Written by `gpuproof baseline record`. Without it, speed is not verified."""
    matmul: Matmul = Matmul()
    """Dense matrix products."""
    wide_deep: WideDeep = WideDeep()
    """Training a wide-and-deep model."""


class Endpoint(Section):
    url: Url
    """The address before `/api/v1`."""
    token_file: ExistingFile | None = None
    """A bearer token, read anew for each request."""
    ca_file: ExistingFile | None = None
    """An authority to trust, beside the system's."""


class Monitoring(Section):
    expected: bool = True
    """`false` says that the cluster is not meant to have an idle alert."""
    prometheus: Endpoint | None = None
    """Prometheus, or a Thanos querier."""
    idle_alert: str | None = None
    """The name of your idle-GPU alert. The check makes it fire, so its receivers are notified."""
