"""Site keys for monitoring."""

from gpuproof.site.values import ExistingFile, Section, Url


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
