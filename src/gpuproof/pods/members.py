"""One pod or notebook of a launch, and everything seen of it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object, condition_of, is_deleting, name_of
from gpuproof.site.launching import PodContents


class Outlook(Enum):
    """Whether waiting can help a member."""

    STARTING = auto()  # it may yet get there
    STUCK = auto()  # it is unlikely to
    FINAL = auto()


@dataclass(frozen=True)
class Finding:
    """Why one member is not well."""

    cause: str
    summary: str
    words: str = ""
    outlook: Outlook = Outlook.STUCK
    advice: str | None = None  # unset: the cause's own
    container: str = ""  # the one at fault, whose log may say more
    nodes: tuple[str, ...] = ()  # at fault, though the member is on none of them


@dataclass(eq=False)
class Member:
    """What was asked for one pod or notebook, and what the watches have seen of it."""

    name: str
    namespace: str
    container: str
    image: str
    placement: Placement
    number: int
    is_notebook: bool = False
    node_affinity: list[Object] = field(default_factory=list)  # further matchExpressions
    contents: PodContents | None = None  # a notebook's further variables and volumes

    marks: dict[str, float] = field(default_factory=dict)  # on our own monotonic clock
    pod: Object | None = None
    notebook: Object | None = None
    volume: Object | None = None
    warnings: dict[str, str] = field(default_factory=dict)  # the latest message for each kind and reason
    pull_failures: dict[str, str] = field(default_factory=dict)  # the registry's words, by image
    probe_failures: dict[str, str] = field(default_factory=dict)  # the kubelet's words, by container
    is_set_up: bool = False  # its volumes and network are, so earlier warnings about them no longer hold
    refusal: str | None = None  # why the API server refused to create it
    failure: Finding | None = None  # what happened to it that no later state undoes
    pod_was_deleted: bool = False  # by someone else; set only if that is its failure
    pull_was_cached: bool = False
    autoscaler_event: tuple[str, str] | None = None  # the newest one's reason and message
    node_is_new: bool = False
    awaits_hub: bool = False  # its pod has no probe, so only JupyterHub can say that it is ready
    stopped_by_us: bool = False
    our_stop: str | None = None  # the value that we stopped it with, which a late watch may still deliver
    devices: list[Object] | None = None
    computed_with: dict[str, str] = field(default_factory=dict)  # the version of each framework

    @property
    def computed(self) -> bool:
        return bool(self.computed_with)

    @property
    def node(self) -> str | None:
        return self.pod["spec"].get("nodeName") if self.pod else None

    @property
    def pod_name(self) -> str:
        return name_of(self.pod) if self.pod else self.name

    @property
    def container_statuses(self) -> list[Object]:
        status = (self.pod or {}).get("status", {})
        return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]

    @property
    def main_state(self) -> Object:
        """Of the container that we asked for."""
        return next((each.get("state", {}) for each in self.container_statuses if each["name"] == self.container), {})

    @property
    def has_succeeded(self) -> bool:
        exited = self.main_state.get("terminated", {}).get("exitCode") == 0
        return exited and self.failure is not None and self.failure.cause == "exited"

    @property
    def is_ready(self) -> bool:
        pod = self.pod
        return (
            not self.failure
            and not self.awaits_hub
            and pod is not None
            and not is_deleting(pod)
            and condition_of(pod, "Ready").get("status") == "True"
        )
