"""PromQL for what pods' GPUs did. Every query is aggregated to pods or devices inside Prometheus."""

from typing import NamedTuple

from gpuproof.monitoring.period import Period, Row, span
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.spelling import DEVICE, ENGINE, MEMORY_USED, TEMPERATURE, UTILIZATION, Spelling, label_value
from gpuproof.monitoring.suggested_rules import IDLE_BELOW
from gpuproof.monitoring.telemetry import HEADROOM

PodKey = tuple[str, str]
SAMPLES = 60  # in a window, to tell how much of it has data
LARGEST_REAL_MEBIBYTES = 10**7  # above this, a reading is one of DCGM's sentinels


class Idleness(NamedTuple):
    """How many of a pod's devices are idle, and the share of the window that has data."""

    idle: int
    devices: int
    coverage: float


class GpuActivity:
    """Builds and runs the queries about pods' GPU use."""

    def __init__(self, prometheus: Prometheus, spelling: Spelling) -> None:
        self._prometheus, self.spelling = prometheus, spelling
        self.by_pod = f"{spelling.namespace}, {spelling.pod}"
        self._by_device = f"{self.by_pod}, {DEVICE}"

    def key(self, labels: dict[str, str]) -> PodKey:
        return label_value(labels, self.spelling.namespace), label_value(labels, self.spelling.pod)

    def by_key(self, expression: str, at: float | None = None) -> dict[PodKey, float]:
        return {self.key(each["metric"]): float(each["value"][1]) for each in self._prometheus.query(expression, at)}

    @property
    def known(self) -> str:
        """Each device's activity from 0 to 1, where it is known: the larger of the two metrics."""
        return f"max by ({self._by_device}) ({self._both('{}')} <= {HEADROOM})"

    def peak(self, seconds: float) -> str:
        """A sentinel reads as busy here, and NaN as nothing."""
        return f"max by ({self._by_device}) {self._both(f'max_over_time({{}}[{span(seconds)}])')}"

    def peak_mebibytes(self, window: str) -> str:
        used = f"max_over_time({self.spelling.held(MEMORY_USED)}[{window}])"
        return f"max by ({self.by_pod}) ({used} < {LARGEST_REAL_MEBIBYTES})"

    def profiles(self, window: str) -> str:
        metrics = (self.spelling.held(metric) for metric in (TEMPERATURE, ENGINE, UTILIZATION))
        seen, profile = (
            " or ".join(f"last_over_time({each}[{window}])" for each in metrics),
            "GPU_I_PROFILE, gpu_i_profile",
        )
        return f"count by ({self.by_pod}, {profile}) (group by ({self._by_device}, {profile}) ({seen}))"

    def idleness(self, seconds: float, at: float | None = None) -> dict[PodKey, Idleness]:
        """For each pod with a device that reads idle now and for the whole window, as far as there are readings."""
        step = max(round(seconds / SAMPLES), 1)
        idle = f"({self.peak(seconds)} < {IDLE_BELOW}) and {self.known} and {self._known_at(seconds)}"
        samples = f"count_over_time(({self.known})[{span(seconds)}:{step}s])"
        counts = self.by_key(f"count by ({self.by_pod}) ({idle})", at)
        fewest = self.by_key(f"min by ({self.by_pod}) ({samples} and ({idle}))", at)
        everything = f"group by ({self._by_device}) ({self.spelling.held(TEMPERATURE)} or {self._both('{}')})"
        devices = self.by_key(f"count by ({self.by_pod}) ({everything})", at)
        return {
            pod: Idleness(int(count), int(devices.get(pod, count)), min(fewest.get(pod, 0) * step / seconds, 1))
            for pod, count in counts.items()
        }

    def idle_since(self, seconds: float, step: float, at: float) -> dict[PodKey, float]:
        """For each pod, when the last of its now idle devices stopped working, or was first seen. Late by a step."""
        period = Period(self._prometheus, seconds, at, step)

        def by_device(rows: list[Row]) -> dict[frozenset[tuple[str, str]], float]:
            return {frozenset(labels.items()): value for labels, value in rows}

        began = by_device(period.times("min", self.known))
        began |= by_device(period.times("max", f"{self.peak(step)} >= {IDLE_BELOW}"))
        since: dict[PodKey, float] = {}
        for labels in (each["metric"] for each in self._prometheus.query(f"{self.known} < {IDLE_BELOW}", at)):
            if moment := began.get(frozenset(labels.items())):
                since[self.key(labels)] = max(moment, since.get(self.key(labels), 0))
        return since

    def _known_at(self, seconds_ago: float) -> str:
        return f"max by ({self._by_device}) {self._both(f'{{}} offset {span(seconds_ago)}')}"

    def _both(self, form: str) -> str:
        utilization, engine = (form.replace("{}", self.spelling.held(metric)) for metric in (UTILIZATION, ENGINE))
        return f'(label_replace(({utilization}) / 100, "source", "utilization", "", "") or {engine})'
