"""How a sandbox's JupyterHub differs from the Helm chart's defaults."""

from dataclasses import dataclass, field

from gpuproof.sandbox.api import Object

HUB_NAMESPACE = "jhub"


@dataclass
class HubSetup:
    """What a site would put into the chart's values."""

    config: dict[str, Object] = field(default_factory=dict)  # as in hub.config: by class, then by setting
    profiles: dict[str, Object] = field(default_factory=dict)  # further ones: each slug's kubespawner_override
    address: str = "127.0.0.1"  # at which pods reach the hub's API; with another, they are real and have their own
    cannot_reach: tuple[str, ...] = ()  # nodes whose pods the hub gets no answer from
    scopes: tuple[str, ...] = ("admin:users", "servers", "access:servers")
