"""The names of dcgm-exporter's metrics and labels, which differ with its release and with the server that stores them.

Every selector has one exact name, since Google Managed Prometheus refuses a pattern on `__name__`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from gpuproof.monitoring.period import Period

UTILIZATION, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
SM_ACTIVE, TEMPERATURE, MEMORY_USED = "DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_FB_USED"
METRICS = (TEMPERATURE, ENGINE, UTILIZATION, MEMORY_USED, SM_ACTIVE)
LEGACY = {UTILIZATION: "dcgm_gpu_utilization", TEMPERATURE: "dcgm_gpu_temp", MEMORY_USED: "dcgm_fb_used"}

PodLabel = Literal["exported_pod", "pod_name", "pod"]
POD_LABELS: tuple[PodLabel, ...] = ("exported_pod", "pod_name", "pod")  # beside the first two, `pod` is the exporter
NAMESPACE_LABELS = {"exported_pod": "exported_namespace", "pod_name": "pod_namespace", "pod": "namespace"}
HOST_LABELS = ("Hostname", "hostname", "node", "kubernetes_node")
DEVICE = "UUID, uuid, GPU_I_ID, gpu_i_id"  # grouping by a label that no series has does no harm


def names_of(*metrics: str) -> list[str]:
    """Each name that these metrics may have: the usual one, that in lower case, and the exporter's old one."""
    return [name for metric in metrics for name in (metric, metric.lower(), LEGACY.get(metric)) if name]


def usual_name(name: str) -> str | None:
    return next((metric for metric in METRICS if name.lower() in names_of(metric)), None)


def label_value(labels: dict[str, str], label: str) -> str:
    """Azure's managed Prometheus answers in any case."""
    return labels.get(label) or next((value for key, value in labels.items() if key.lower() == label.lower()), "")


def allocated(pod: PodLabel) -> str:
    """With honorLabels, an unallocated GPU takes the exporter's own pod from the scrape target."""
    return '{pod!="", pod!~".*dcgm-exporter.*"}' if pod == "pod" else f'{{{pod}!=""}}'


@dataclass(frozen=True)
class Spelling:
    """The label that names a GPU's pod on one cluster, and what that cluster calls each metric."""

    pod: PodLabel
    names: dict[str, str] = field(default_factory=dict)

    @property
    def namespace(self) -> str:
        return NAMESPACE_LABELS[self.pod]

    def name(self, metric: str) -> str:
        return self.names.get(metric, metric)

    def held(self, metric: str) -> str:
        """A selector for the metric on the GPUs that pods hold."""
        return self.name(metric) + allocated(self.pod)


def learn_spelling(period: Period, pod: PodLabel | None = None) -> Spelling | None:
    """From the pods that held a GPU in the period, or None if none did. With `pod`, from any GPU series."""
    for label in [pod] if pod else POD_LABELS:
        present = period.read(_presence(names_of(*METRICS), "" if pod else allocated(label)))
        if found := {labels.get("name") for labels, _ in present}:
            known = {metric: [name for name in names_of(metric) if name in found] for metric in METRICS}
            # A metric that no GPU has yet, such as GPU_UTIL where all are sliced, will be spelled like the rest.
            style = 0 if found & set(METRICS) else 1 if found & {each.lower() for each in LEGACY} else -1
            return Spelling(label, {each: next(iter(known[each]), names_of(each)[style]) for each in METRICS})
    return Spelling(pod) if pod else None


def _presence(names: Iterable[str], matchers: str) -> Callable[[str], str]:
    return lambda window: " or ".join(
        f'label_replace(count(last_over_time({name}{matchers}[{window}])), "name", "{name}", "", "")' for name in names
    )
