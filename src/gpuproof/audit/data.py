"""What a detection looks at, and what it gives back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpuproof.audit.activity import GpuActivity
from gpuproof.audit.live import Live
from gpuproof.audit.usage import PodUse, Usage
from gpuproof.fleet.devices import Fleet

Group = TypeVar("Group")


@dataclass
class Finding:
    """One case of waste: whose it is, the evidence, and how many hours it cost."""

    user: str
    subject: str
    evidence: str
    hours: float
    unit: str
    coverage: float = 1.0
    advice: str = ""  # unset: the detection's own


@dataclass
class AuditData:
    """One detection's view: only the pods in its scope."""

    pods: list[PodUse]
    fleet: Fleet
    live: Live
    usage: Usage
    gpus: GpuActivity | None
    now: float
    seconds: float
    least_coverage: float
    cannot_tell: dict[str, str] = field(default_factory=dict)

    def measured(self, source: str, pods: Iterable[PodUse]) -> list[PodUse]:
        """Those with enough data from that source. Of the rest, the audit cannot tell."""
        enough = []
        for pod in pods:
            if source == "gpu" and pod.is_shared:
                self.cannot_tell[pod.job] = "a shared GPU's load cannot be attributed to one pod"
            elif self.is_covered(pod, source, pod.coverage.get(source, 0)):
                enough.append(pod)
        return enough

    def is_covered(self, pod: PodUse, source: str, coverage: float) -> bool:
        if coverage < self.least_coverage:
            self.cannot_tell[pod.job] = f"{source} data covers {coverage:.0%} of the time"
        return coverage >= self.least_coverage


@dataclass(frozen=True)
class Detection:
    """One kind of waste, the metrics that it needs, and the function that finds it."""

    name: str
    title: str
    advice: str
    needs: tuple[str, ...]
    find: Callable[[AuditData, Any], Iterator[Finding]]
    is_listing: bool  # it ranks, and blames nobody


DETECTIONS: dict[str, Detection] = {}
Find = TypeVar("Find", bound=Callable[[AuditData, Any], Iterator[Finding]])


def detection(advice: str, *needs: str, is_listing: bool = False) -> Callable[[Find], Find]:
    """The function's name is its key under `audit` in the site file, and its docstring is its title."""

    def register(find: Find) -> Find:
        name = find.__name__.replace("_", "-")
        DETECTIONS[name] = Detection(name, str(find.__doc__).rstrip("."), advice, needs, find, is_listing)
        return find

    return register


def by(sort: Callable[[PodUse], Group], pods: Iterable[PodUse]) -> dict[Group, list[PodUse]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[sort(pod)].append(pod)
    return groups


def by_job(pods: Iterable[PodUse]) -> dict[str, list[PodUse]]:
    return by(lambda pod: pod.job, pods)


def side_by_side(pods: list[PodUse]) -> list[PodUse]:
    """Those that ran in the middle of the longest one's run, since retries are no part of a job's size."""
    longest = max(pods, key=lambda pod: pod.hours)
    return [pod for pod in pods if pod.began <= (longest.began + longest.ended) / 2 <= pod.ended]


def coverage_of(pods: list[PodUse], source: str) -> float:
    return sum(pod.coverage[source] * pod.hours for pod in pods) / sum(pod.hours for pod in pods)
