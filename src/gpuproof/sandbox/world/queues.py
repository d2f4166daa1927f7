"""How Kueue is set up, and what OpenShift gives to a new project."""

from dataclasses import dataclass, field

from gpuproof.sandbox.api import Object

LOCAL_QUEUE, CLUSTER_QUEUE = "a100-localqueue", "gpus"


@dataclass
class KueueSetup:
    """One ClusterQueue, and a LocalQueue for it in the suite's namespace."""

    manages_pods: bool | None = None  # unset: except under OpenShift AI 2.x, whose own Kueue has only Jobs
    flavors: dict[str, Object] = field(default_factory=lambda: {"default-flavor": {}})  # each ResourceFlavor's spec
    quota: int = 1000  # of each GPU resource, in each flavor
    used_by_others: int = 0
    is_stopped: bool = False
    demands_label: bool = False  # as OpenShift AI 2.23 to 3.3 do of Notebooks, in a namespace labelled for Kueue


@dataclass
class ProjectSetup:
    """The objects of the project template, and the ClusterResourceQuotas."""

    template: list[Object] = field(default_factory=list)
    cluster_quotas: list[Object] = field(default_factory=list)
