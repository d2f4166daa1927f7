"""What each pod asked for and used over the period, from a fixed number of queries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpuproof.audit.activity import GpuActivity, PodKey, span
from gpuproof.monitoring.prometheus import Prometheus

STEPS = 1008  # ten minutes each, for a week
RATE_SECONDS = 300
CONTAINERS = '{container!="", container!="POD"}'
GPU_RESOURCE = re.compile(r"nvidia_com_(gpu|mig_.+?)(_shared)?")
PHASE, REQUESTS, INFO = "kube_pod_status_phase", "kube_pod_container_resource_requests", "kube_pod_info"
CPU, MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
ENDINGS = "kube_pod_container_status_(last_)?terminated_reason"
DEADLINE = "kube_job_spec_active_deadline_seconds"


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
    used: dict[str, float] = field(
        default_factory=dict
    )  # mean_cores, peak_cores, peak_gibibytes, activity, peak_mebibytes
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
    sevenths = re.search(r"(\d)g", profile)
    return int(sevenths[1]) / 7 if sevenths else 1


def user_series(user_label: str) -> tuple[str, str]:
    """The label as kube-state-metrics spells it, and the series that have it."""
    label = "label_" + re.sub(r"\W", "_", user_label, flags=re.ASCII)
    return label, f'kube_pod_labels{{{label}!=""}}'


class Usage:
    """Reads every pod's requests and use from Prometheus."""

    def __init__(self, prometheus: Prometheus, gpus: GpuActivity | None, seconds: float, at: float) -> None:
        self._prometheus, self._gpus, self._at = prometheus, gpus, at
        self.step = max(round(seconds / STEPS), 1)
        self._window, self._steps = span(seconds), f"[{span(seconds)}:{self.step}s]"

    def has(self, metric: str) -> bool:
        return bool(self._prometheus.query(f"count(last_over_time({metric}[{self._window}]))", self._at))

    def pods(self, user_label: str | None) -> list[PodUse]:
        running = f'(max by (namespace, pod) ({PHASE}{{phase="Running"}}) == 1)'
        pods = {
            key: PodUse(*key, steps * self.step / 3600, owner=("Pod", key[1]), user=key[0])
            for key, steps in self._by_pod(f"count_over_time({running}{self._steps})").items()
        }
        for edge, function in (("began", "min_over_time"), ("ended", "max_over_time")):
            for pod, _, at in self._rows(pods, f"{function}(timestamp({running}){self._steps})"):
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
            latest = f"max by (namespace, job_name) (last_over_time({metric}[{self._window}]))"
            return self._by_pod(latest, "job_name")

        deadlines, starts, ends = map(
            by_job, (DEADLINE, "kube_job_status_start_time", "kube_job_status_completion_time")
        )
        return {
            job: (end - starts[job], deadlines[job]) for job, end in ends.items() if job in deadlines and job in starts
        }

    def _add_requests(self, pods: dict[PodKey, PodUse]) -> None:
        each = f"max by (namespace, pod, container, resource) (max_over_time({REQUESTS}[{self._window}]))"
        for pod, labels, amount in self._rows(pods, f"sum by (namespace, pod, resource) ({each})"):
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
            owned = f'last_over_time({metric}{{owner_kind!~"|<none>|CronJob"}}[{self._window}])'
            for series in self._prometheus.query(
                f"group by (namespace, {label}, owner_kind, owner_name) ({owned})", self._at
            ):
                found = series["metric"]
                parents[found.get("namespace"), kind, found.get(label)] = (
                    found["owner_kind"],
                    found.get("owner_name", ""),
                )
        placed = f'last_over_time({INFO}{{node!=""}}[{self._window}])'
        for pod, labels, _ in self._rows(
            pods, f"group by (namespace, pod, node, created_by_kind, created_by_name) ({placed})"
        ):
            pod.node, kind, name = (
                labels["node"],
                labels.get("created_by_kind", "<none>"),
                labels.get("created_by_name", ""),
            )
            pod.owner = pod.owner if kind == "<none>" else parents.get((pod.namespace, kind, name), (kind, name))
        if user_label:
            label, selector = user_series(user_label)
            labelled = f"last_over_time({selector}[{self._window}])"
            for pod, labels, _ in self._rows(pods, f"group by (namespace, pod, {label}) ({labelled})"):
                pod.user = labels[label]

    def _add_host_use(self, pods: dict[PodKey, PodUse]) -> None:
        rates = f"rate({CPU}{CONTAINERS}[{span(max(self.step, RATE_SECONDS))}])"
        cores = f"(sum by (namespace, pod) (max by (namespace, pod, container) ({rates}))){self._steps}"
        peaks = f"max by (namespace, pod, container) (max_over_time({MEMORY}{CONTAINERS}[{self._window}]))"
        for name, expression in {
            "mean_cores": f"avg_over_time({cores})",
            "peak_cores": f"max_over_time({cores})",
            "peak_gibibytes": f"sum by (namespace, pod) ({peaks}) / {2**30}",
        }.items():
            for pod, _, value in self._rows(pods, expression):
                pod.used[name] = value
        for name, steps in {
            "cpu": cores,
            "memory": f"(group by (namespace, pod) ({MEMORY}{CONTAINERS})){self._steps}",
        }.items():
            for pod, _, count in self._rows(pods, f"count_over_time({steps})"):
                pod.coverage[name] = self._covered(pod, count)
        killed = f'last_over_time({{__name__=~"{ENDINGS}", reason="OOMKilled"}}[{self._window}])'
        for pod, _, _ in self._rows(pods, f"max by (namespace, pod) ({killed}) > 0"):
            pod.ran_out_of_memory = True

    def _add_gpu_use(self, pods: dict[PodKey, PodUse], gpus: GpuActivity) -> None:
        activity = f"(avg by ({gpus.by_pod}) ({gpus.known})){self._steps}"
        for name, expression in {
            "activity": f"avg_over_time({activity})",
            "peak_mebibytes": gpus.peak_mebibytes(self._window),
        }.items():
            for key, value in gpus.by_key(expression, self._at).items():
                if key in pods:
                    pods[key].used[name] = value
        for key, count in gpus.by_key(f"count_over_time({activity})", self._at).items():
            if key in pods:
                pods[key].coverage["gpu"] = self._covered(pods[key], count)
        for series in self._prometheus.query(gpus.profiles(self._window), self._at):
            if pod := pods.get(gpus.key(series)):
                # Under the strategy `single` a slice is requested as a GPU, and a DRA claim is no request at all.
                pod.profile = series["metric"].get("GPU_I_PROFILE", pod.profile)
                pod.devices = pod.devices or float(series["value"][1])

    def _covered(self, pod: PodUse, steps: float) -> float:
        return min(steps * self.step / 3600 / pod.hours, 1)

    def _by_pod(self, expression: str, label: str = "pod") -> dict[PodKey, float]:
        series = self._prometheus.query(expression, self._at)
        return {
            (each["metric"].get("namespace", ""), each["metric"].get(label, "")): float(each["value"][1])
            for each in series
        }

    def _rows(self, pods: dict[PodKey, PodUse], expression: str) -> Iterator[tuple[PodUse, dict[str, str], float]]:
        for series in self._prometheus.query(expression, self._at):
            labels, value = series["metric"], float(series["value"][1])
            if (pod := pods.get((labels.get("namespace"), labels.get("pod")))) and value >= 0:  # which NaN is not
                yield pod, labels, value
