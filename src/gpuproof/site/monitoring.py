"""Site keys for monitoring."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from gpuproof.site.values import ExistingFile, Namespace, Section, Timeout, Url

SERVICE = r"^[-a-z0-9]+/(https:)?[-a-z0-9]+:[-a-z0-9]+(/[-\w]+)*$"
LABEL_NAME = r"[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"([a-z0-9]([-.a-z0-9]{{0,251}}[a-z0-9])?/)?{LABEL_NAME}"
Percent = Annotated[float, Field(ge=1, le=100)]


class Endpoint(Section):
    """The address of a monitoring server, and how to log in to it."""

    url: Url | None = None
    """The address before `/api`."""
    service: Annotated[str, Field(pattern=SERVICE)] | None = None
    """In place of `url`: `NAMESPACE/NAME:PORT`, reached through the API server. A path may follow."""
    token_file: ExistingFile | None = None
    """A bearer token, read anew for each request."""
    cluster_token: bool = False
    """Send the kubeconfig's token, as OpenShift's routes demand."""
    ca_file: ExistingFile | None = None
    """An authority to trust, beside the system's."""

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if bool(self.url) == bool(self.service):
            raise ValueError("give either 'url' or 'service'")
        if self.service and (self.token_file or self.cluster_token or self.ca_file):
            raise ValueError(
                "a 'service' is reached with the kubeconfig, so remove token_file, cluster_token and ca_file"
            )
        if self.cluster_token and self.token_file:
            raise ValueError("give either 'token_file' or 'cluster_token'")
        if self.cluster_token and not re.match("https://", self.url or ""):
            raise ValueError("the cluster's token is sent only to an https:// address")
        return self


class Quick(Section):
    """Quick mode, which tests a shortened copy of the idle alert."""

    enabled: bool = False
    """Test a shortened copy of the rule, limited to the run's pods. This proves only the pipeline."""
    window: Timeout = 180
    """How far the copy looks back. Keep it above four scrapes."""
    namespace: Namespace | None = None
    """Where Prometheus would load the copy from. Unset: `namespace`."""


class Load(Section):
    """The staged load, which compares GPU metrics with a known load."""

    percents: Annotated[tuple[Percent, ...], Field(min_length=1, max_length=50)] = (10, 30, 50, 70, 90)
    """The share of the time that each stage keeps the GPU busy."""
    stage: Annotated[Timeout, Field(ge=2)] = 60
    """Keep it at twice the exporter's interval or more. It is lengthened if Prometheus scrapes less often than that."""
    tolerance: Annotated[float, Field(gt=0, lt=100)] = 8
    """Points by which a reading may differ from its stage."""
    size: Annotated[int, Field(ge=16, le=16384)] = 2048
    """Of the matrices, here and in the idle alert's pods."""


class Xid(Section):
    """Xid errors during a run."""

    expected: bool | None = None
    """`true` says that the exporter reports them for every node, and `false` for none. Unset: read where they are."""
    collect_interval: Timeout = 30
    """How often the exporter reads the GPUs. The check waits this long after the run's last load."""


class Monitoring(Section):
    """Where the cluster's monitoring is, and which alert to test."""

    expected: bool = True
    """`false` says that the cluster is not meant to monitor its GPUs."""
    prometheus: Endpoint | None = None
    """Prometheus, or a Thanos querier."""
    rules: Endpoint | None = None
    """Where `/api/v1/rules` is, if `prometheus` does not show the rules; vmalert, for one. With the same keys."""
    alertmanager: Endpoint | None = None
    """With the same keys as `prometheus`."""
    routing_expected: bool = True
    """`false` says that the cluster is not meant to have an Alertmanager."""
    delivery_log: Endpoint | None = None
    """A page that shows the notifications which a receiver got, with the same keys again."""
    idle_alert: str | None = None
    """The name of your idle-GPU alert."""
    pod_labels: dict[str, str] = Field(default_factory=dict)
    """For the idle and busy pods, if your alert covers only pods with certain labels."""
    notify_receivers: bool = False
    """Allow idle GPU pods to fire alerts that reach someone, or whose receivers cannot be seen. `doctor` lists who."""
    quick: Quick = Quick()
    """For when an hour is too long."""
    load: Load = Load()
    """The staged load."""
    xid: Xid = Xid()
    """Xid errors."""

    @field_validator("pod_labels")
    @classmethod
    def _are_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        for key, value in labels.items():
            if not re.fullmatch(LABEL_KEY, key, re.ASCII) or not re.fullmatch(f"({LABEL_NAME})?", value, re.ASCII):
                raise ValueError(f"{key}={value} is not a Kubernetes label")
            if key.startswith("gpuproof.io/"):
                raise ValueError(f"gpuproof sets {key} itself")
            if key.startswith("kueue.x-k8s.io/"):
                raise ValueError(f"remove {key}, and name the LocalQueue in the site key queue")
        return labels
