"""Everything that a sandbox is made from. A fault edits this before the cluster starts."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.world.hub import HUB_NAMESPACE, HubSetup
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.past import PastPod
from gpuproof.sandbox.world.queues import KueueSetup, ProjectSetup

NAMESPACE = "gpuproof"

Script = Callable[[Any], Coroutine[Any, Any, None]]  # is given the running simulation


@dataclass
class Delays:
    """Seconds that the simulated steps take."""

    unlock: float = 0  # for each notebook, one at a time
    provision: float = 0
    cold_pull: float = 1  # once for each node and image
    registry: float = 0  # for every pull
    start: float = 0.1


@dataclass
class ApiTrouble:
    """Nuisances on the way to the API server. With any of them, the kubeconfig points at a proxy."""

    refuse_every: int = 0
    drop_create_reply_every: int = 0
    breaks_watches: bool = False
    checks_tokens: bool = False
    revoked_token: str | None = None


@dataclass
class MonitoringSetup:
    """How the exporters, the idle rule and Alertmanager are set up."""

    is_victoria_metrics: bool = False
    scrape_seconds: int = 1
    host_label: str = "Hostname"
    honors_labels: bool = False
    has_legacy_names: bool = False
    names_pods: bool = True
    keeps_labels: bool = False
    rule_labels: dict[str, str] = field(default_factory=lambda: {"release": "monitoring"})
    rule_metric: str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
    rule_matchers: list[str] = field(default_factory=list)
    rule_tail: str = ""  # further terms
    rule_threshold: float = 0.01
    is_forbidden: bool = False
    is_prometheus_down: bool = False
    shows_rules: bool = True
    refuses_name_patterns: bool = False
    is_silenced: bool = False
    is_muted: bool = False
    routes_alerts: bool = True
    has_second_alertmanager: bool = False
    receiver_works: bool = True


@dataclass
class World:
    """The description of one simulated cluster."""

    nodes: list[Node]
    platform: str
    class_size: int
    delays: Delays = field(default_factory=Delays)
    api_trouble: ApiTrouble = field(default_factory=ApiTrouble)
    monitoring: MonitoringSetup = field(default_factory=MonitoringSetup)
    kueue: KueueSetup = field(default_factory=KueueSetup)
    projects: ProjectSetup = field(default_factory=ProjectSetup)
    hub: HubSetup = field(default_factory=HubSetup)
    objects: list[Object] = field(default_factory=list)  # installed before the sandbox is ready
    history: list[PastPod] = field(default_factory=list)
    preparations: list[Script] = field(default_factory=list)  # run before the sandbox is ready
    scripts: list[Script] = field(default_factory=list)  # run beside the suite
    pod_webhook: Callable[[Object], Awaitable[None]] | None = None  # changes each new pod of a run
    site: Object = field(default_factory=dict)  # further site keys, written as for --set

    is_copy: bool = False  # of a real fleet
    has_gpu_operator: bool = True
    controllers_run: bool = True
    provisions_volumes: bool = True
    docker_hub_allows_anonymous: bool = True
    notebooks_crash: bool = False
    routes_answer: bool = True
    routes_check_identity: bool = True
    holds_one_finalizer: bool = False
    broken_operand: str | None = None
    operand_requests: dict[str, dict[str, str]] = field(default_factory=dict)  # of operands too large for a node
    suspends_jobs: bool = False
    jupyter_ignores_its_config: bool = False
    has_internal_registry: bool = True
    is_open_data_hub: bool = False
    has_istio: bool = False
    applies_hardware_profiles: bool = True

    @property
    def is_openshift(self) -> bool:
        return self.platform.startswith("openshift")

    @property
    def notebook_namespace(self) -> str:
        return HUB_NAMESPACE if self.platform == "jupyterhub" else NAMESPACE

    @property
    def class_nodes(self) -> list[Node]:
        return [node for node in self.nodes if (node.devices if self.is_copy else node.name.startswith("a100-"))]

    @property
    def system_placement(self) -> Object:
        """For the controllers' pods: a node without GPUs, if one is up."""
        host = min(self.nodes, key=lambda node: (node.lost, bool(node.devices)))
        return {"nodeName": host.name, "tolerations": [{"operator": "Exists"}]}

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)
