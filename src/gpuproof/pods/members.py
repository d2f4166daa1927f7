"""One pod or notebook of a launch, and everything seen of it."""

from dataclasses import dataclass, field

from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object, condition_of, is_deleting, name_of


@dataclass(frozen=True)
class Finding:
    """Why one member is not well."""

    cause: str
    summary: str
    words: str = ""
    outlook: str = "stuck"  # "final": no waiting helps; "stuck": unlikely to heal; "moving": may yet get there


@dataclass(eq=False)
class Member:
    name: str
    namespace: str
    container: str
    image: str
    placement: Placement
    number: int
    is_notebook: bool = False

    marks: dict[str, float] = field(default_factory=dict)  # on our own monotonic clock
    pod: Object | None = None
    notebook: Object | None = None
    volume: Object | None = None
    warnings: dict[str, str] = field(default_factory=dict)  # the latest message for each kind and reason
    pull_failures: dict[str, str] = field(default_factory=dict)  # the registry's words, by image
    refusal: str | None = None  # why the API server refused to create it
    failure: Finding | None = None  # what happened to it that no later state undoes
    pull_was_cached: bool = False
    stopped_by_us: bool = False
    our_stop: str | None = None  # the value that we stopped it with, which a late watch may still deliver
    devices: list[Object] | None = None
    computed: bool = False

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
    def is_ready(self) -> bool:
        pod = self.pod
        return (
            not self.failure
            and pod is not None
            and not is_deleting(pod)
            and condition_of(pod, "Ready").get("status") == "True"
        )
