"""What each pod asked for and used over the period, from a number of queries that does not grow with the pods."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpuproof.audit.activity import GpuActivity, PodKey
from gpuproof.monitoring.period import Period, Row, newer, span
from gpuproof.monitoring.spelling import label_value
from gpuproof.monitoring.telemetry import parts_of

RATE_SECONDS = 300
CONTAINERS = '{container!="", container!="POD"}'
GPU_RESOURCE = re.compile(r"nvidia_com_(gpu|mig_.+?)(_shared)?")
PHASE, REQUESTS, INFO = "kube_pod_status_phase", "kube_pod_container_resource_requests", "kube_pod_info"
CPU, MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
ENDINGS = ("kube_pod_container_status_terminated_reason", "kube_pod_container_status_last_terminated_reason")
DEADLINE = "kube_job_spec_active_deadline_seconds"
KeyOf = Callable[[dict[str, str]], PodKey]


@dataclass(eq=False)
class PodUse:
    """What one pod asked for and used during the period."""

    namespace: str
    name: str
    hours: float
    began: float = 0
    ended: float = 0
    node: str = ""
    owner: tuple[str, str] = ("Pod", "")
    user: str = ""
    cores: float = 0
    gibibytes: float = 0
    devices: float = 0
    profile: str = ""  # of its slices
    is_shared: bool = False
    ran_out_of_memory: bool = False
    may_read_low_by: int = 1  # a slice of g parts may read 1/g when it is always busy
    # mean_cores, peak_cores, peak_gibibytes, activity, peak_activity, peak_mebibytes
    used: dict[str, float] = field(default_factory=dict)
    coverage: dict[str, float] = field(default_factory=dict)  # cpu, memory, gpu

    @property
    def key(self) -> PodKey:
        return self.namespace, self.name

    @property
    def job(self) -> str:
        return f"{self.owner[0]} {self.namespace}/{self.owner[1]}"

    @property
    def gpus(self) -> float:
        return self.devices * share_of_a_card(self.profile)


def share_of_a_card(profile: str) -> float:
    return (parts_of(profile) or 7) / 7


def user_series(user_label: str) -> tuple[str, str]:
    """The label as kube-state-metrics spells it, and the series that have it."""
    label = "label_" + re.sub(r"\W", "_", user_label, flags=re.ASCII)
    return label, f'kube_pod_labels{{{label}!=""}}'


class Usage:
    """Reads every pod's requests and use from Prometheus."""

    def __init__(self, period: Period, gpus: GpuActivity | None) -> None:
        self._period, self._gpus, self.step = period, gpus, period.step

    def pods(self, user_label: str | None) -> list[PodUse]:
        running = f'max by (namespace, pod) ({PHASE}{{phase="Running"}}) == 1'
        pods = {
            key: PodUse(*key, steps * self.step / 3600, owner=("Pod", key[1]), user=key[0])
            for key, steps in sorted(_by_name(self._period.over_steps("count", running), "pod").items())
        }
        for edge, function in (("began", "min"), ("ended", "max")):
            for pod, _, at in _of(pods, self._period.times(function, running)):
                setattr(pod, edge, at)
        self._add_requests(pods)
        self._add_owners(pods, user_label)
        self._add_host_use(pods)
        if self._gpus:
            self._add_gpu_use(pods, self._gpus)
        return list(pods.values())

    @cached_property
    def finished_jobs(self) -> dict[PodKey, tuple[float, float]]:
        """The seconds that each took, and its deadline, for those that completed in the period."""

        def by_job(metric: str) -> dict[PodKey, float]:
            return _by_name(self._latest("max by (namespace, job_name)", metric), "job_name")

        deadlines, starts, ends = map(
            by_job, (DEADLINE, "kube_job_status_start_time", "kube_job_status_completion_time")
        )
        return {
            job: (end - starts[job], deadlines[job]) for job, end in ends.items() if job in deadlines and job in starts
        }

    def _add_requests(self, pods: dict[PodKey, PodUse]) -> None:
        def requested(window: str) -> str:
            each = f"max by (namespace, pod, container, resource) (max_over_time({REQUESTS}[{window}]))"
            return f"sum by (namespace, pod, resource) ({each})"

        for pod, labels, amount in _of(pods, self._period.read(requested)):
            resource = labels.get("resource", "")
            if resource == "cpu":
                pod.cores = amount
            elif resource == "memory":
                pod.gibibytes = amount / 2**30
            elif amount and (gpu := GPU_RESOURCE.fullmatch(resource)):
                pod.devices, pod.is_shared = amount, bool(gpu[2])
                pod.profile = gpu[1].removeprefix("mig_").replace("_", ".") if gpu[1] != "gpu" else ""

    def _add_owners(self, pods: dict[PodKey, PodUse], user_label: str | None) -> None:
        parents = {}
        for kind, metric, label in (
            ("ReplicaSet", "kube_replicaset_owner", "replicaset"),
            ("Job", "kube_job_owner", "job_name"),
        ):
            owned = f'{metric}{{owner_kind!~"|<none>|CronJob"}}'
            for found, _ in self._latest(f"group by (namespace, {label}, owner_kind, owner_name)", owned):
                parents[found.get("namespace"), kind, found.get(label)] = (
                    found["owner_kind"],
                    found.get("owner_name", ""),
                )
        placed = self._latest("group by (namespace, pod, node, created_by_kind, created_by_name)", INFO + '{node!=""}')
        for pod, labels, _ in _of(pods, placed):
            pod.node, kind, name = (
                labels["node"],
                labels.get("created_by_kind", "<none>"),
                labels.get("created_by_name", ""),
            )
            pod.owner = pod.owner if kind == "<none>" else parents.get((pod.namespace, kind, name), (kind, name))
        if user_label:
            label, selector = user_series(user_label)
            for pod, labels, _ in _of(pods, self._latest(f"group by (namespace, pod, {label})", selector)):
                pod.user = label_value(labels, label)

    def _add_host_use(self, pods: dict[PodKey, PodUse]) -> None:
        rates = f"rate({CPU}{CONTAINERS}[{span(max(self.step, RATE_SECONDS))}])"
        cores = f"sum by (namespace, pod) (max by (namespace, pod, container) ({rates}))"
        for pod, steps, mean, peak in self._statistics(pods, cores, _pod_key):
            pod.coverage["cpu"], pod.used["mean_cores"], pod.used["peak_cores"] = self._covered(pod, steps), mean, peak

        def peak_gibibytes(window: str) -> str:
            peaks = f"max by (namespace, pod, container) (max_over_time({MEMORY}{CONTAINERS}[{window}]))"
            return f"sum by (namespace, pod) ({peaks}) / {2**30}"

        for pod, _, value in _of(pods, self._period.read(peak_gibibytes)):
            pod.used["peak_gibibytes"] = value
        measured = self._period.over_steps("count", f"group by (namespace, pod) ({MEMORY}{CONTAINERS})")
        for pod, _, steps in _of(pods, measured):
            pod.coverage["memory"] = self._covered(pod, steps)

        def killed(window: str) -> str:
            endings = (f'max_over_time({metric}{{reason="OOMKilled"}}[{window}]) > 0' for metric in ENDINGS)
            return f"max by (namespace, pod) ({' or '.join(endings)})"

        for pod, _, _ in _of(pods, self._period.read(killed)):
            pod.ran_out_of_memory = True

    def _add_gpu_use(self, pods: dict[PodKey, PodUse], gpus: GpuActivity) -> None:
        for pod, steps, mean, peak in self._statistics(pods, f"avg by ({gpus.by_pod}) ({gpus.known})", gpus.key):
            pod.coverage["gpu"], pod.used["activity"], pod.used["peak_activity"] = self._covered(pod, steps), mean, peak
        for pod, _, value in _of(pods, self._period.read(gpus.peak_mebibytes), gpus.key):
            pod.used["peak_mebibytes"] = value
        for pod, labels, count in _of(pods, self._period.read(gpus.profiles), gpus.key):
            # Under the strategy `single` a slice is requested as a GPU, and a DRA claim is no request at all.
            pod.profile = label_value(labels, "GPU_I_PROFILE") or pod.profile
            pod.devices = pod.devices or count

    def _statistics(
        self, pods: dict[PodKey, PodUse], expression: str, key: KeyOf
    ) -> Iterator[tuple[PodUse, float, float, float]]:
        """For each pod, the number of steps at which the expression has a value, and their mean and their peak."""
        counts, sums, peaks = (
            {pod: value for pod, _, value in _of(pods, self._period.over_steps(function, expression), key)}
            for function in ("count", "sum", "max")
        )
        for pod in (pod for pod in counts if pod in sums and pod in peaks):
            yield pod, counts[pod], sums[pod] / counts[pod], peaks[pod]

    def _latest(self, aggregation: str, selector: str) -> list[Row]:
        return self._period.read(lambda window: f"{aggregation} (last_over_time({selector}[{window}]))", newer)

    def _covered(self, pod: PodUse, steps: float) -> float:
        return min(steps * self.step / 3600 / pod.hours, 1)


def _pod_key(labels: dict[str, str]) -> PodKey:
    return labels.get("namespace", ""), labels.get("pod", "")


def _by_name(rows: Iterable[Row], label: str) -> dict[PodKey, float]:
    return {(labels.get("namespace", ""), labels.get(label, "")): value for labels, value in rows}


def _of(
    pods: dict[PodKey, PodUse], rows: Iterable[Row], key: KeyOf = _pod_key
) -> Iterator[tuple[PodUse, dict[str, str], float]]:
    return ((pods[key(labels)], labels, value) for labels, value in rows if key(labels) in pods and value >= 0)
