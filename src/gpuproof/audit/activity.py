"""PromQL for what pods' GPUs did. Every query is aggregated to pods or devices inside Prometheus."""

from typing import NamedTuple

from gpuproof.monitoring.prometheus import Json, Prometheus
from gpuproof.monitoring.suggested_rules import ENGINE, IDLE_BELOW, UTILIZATION, PodLabel, allocated
from gpuproof.monitoring.telemetry import HEADROOM

PodKey = tuple[str, str]
SAMPLES = 60  # in a window, to tell how much of it has data
LARGEST_REAL_MEBIBYTES = 10**7  # above this, a reading is one of DCGM's sentinels


class Idleness(NamedTuple):
    """How many of a pod's devices are idle, and the share of the window that has data."""

    idle: int
    devices: int
    coverage: float


def span(seconds: float) -> str:
    return f"{max(round(seconds), 1)}s"


class GpuActivity:
    """Builds and runs the queries about pods' GPU use."""

    def __init__(self, prometheus: Prometheus, label: PodLabel) -> None:
        self._prometheus, self._held = prometheus, allocated(label)
        self._names = label.replace("pod", "namespace"), label
        self.by_pod = ", ".join(self._names)
        self._by_device = f"{self.by_pod}, UUID, GPU_I_ID"

    def key(self, series: Json) -> PodKey:
        return series["metric"].get(self._names[0], ""), series["metric"].get(self._names[1], "")

    def by_key(self, expression: str, at: float | None = None) -> dict[PodKey, float]:
        return {self.key(each): float(each["value"][1]) for each in self._prometheus.query(expression, at)}

    @property
    def known(self) -> str:
        """Each device's activity from 0 to 1, where it is known: the larger of the two metrics."""
        return f"max by ({self._by_device}) ({self._both('{}')} <= {HEADROOM})"

    def peak(self, seconds: float) -> str:
        """A sentinel reads as busy here, and NaN as nothing."""
        return f"max by ({self._by_device}) {self._both(f'max_over_time({{}}[{span(seconds)}])')}"

    def peak_mebibytes(self, window: str) -> str:
        used = f"max_over_time(DCGM_FI_DEV_FB_USED{self._held}[{window}])"
        return f"max by ({self.by_pod}) ({used} < {LARGEST_REAL_MEBIBYTES})"

    def profiles(self, window: str) -> str:
        seen = f"last_over_time(DCGM_FI_DEV_GPU_TEMP{self._held}[{window}])"
        return f"count by ({self.by_pod}, GPU_I_PROFILE) (group by ({self._by_device}, GPU_I_PROFILE) ({seen}))"

    def idleness(self, seconds: float, at: float | None = None) -> dict[PodKey, Idleness]:
        """For each pod with a device that reads idle now and for the whole window, as far as there are readings."""
        step = max(round(seconds / SAMPLES), 1)
        idle = f"({self.peak(seconds)} < {IDLE_BELOW}) and {self.known} and {self._known_at(seconds)}"
        samples = f"count_over_time(({self.known})[{span(seconds)}:{step}s])"
        counts = self.by_key(f"count by ({self.by_pod}) ({idle})", at)
        fewest = self.by_key(f"min by ({self.by_pod}) ({samples} and ({idle}))", at)
        everything = f"group by ({self._by_device}) (DCGM_FI_DEV_GPU_TEMP{self._held} or {self._both('{}')})"
        devices = self.by_key(f"count by ({self.by_pod}) ({everything})", at)
        return {
            pod: Idleness(int(count), int(devices.get(pod, count)), min(fewest.get(pod, 0) * step / seconds, 1))
            for pod, count in counts.items()
        }

    def idle_since(self, seconds: float, step: float, at: float | None = None) -> dict[PodKey, float]:
        """For each pod, when the last of its now idle devices stopped working, or was first seen. Late by a step."""
        steps = f"[{span(seconds)}:{span(step)}]"
        worked = f"max_over_time(timestamp({self.peak(step)} >= {IDLE_BELOW}){steps})"
        appeared = f"min_over_time(timestamp({self.known}){steps})"
        return self.by_key(f"max by ({self.by_pod}) (({worked} or {appeared}) and {self.known} < {IDLE_BELOW})", at)

    def _known_at(self, seconds_ago: float) -> str:
        return f"max by ({self._by_device}) {self._both(f'{{}} offset {span(seconds_ago)}')}"

    def _both(self, form: str) -> str:
        utilization, engine = (form.replace("{}", metric + self._held) for metric in (UTILIZATION, ENGINE))
        return f'(label_replace(({utilization}) / 100, "source", "utilization", "", "") or {engine})'
