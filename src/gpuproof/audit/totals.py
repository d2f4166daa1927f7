"""GPU-hours held, used and wasted, by namespace."""

from dataclasses import dataclass

from gpuproof.audit.data import by
from gpuproof.audit.usage import PodUse


@dataclass
class GpuHours:
    """What one namespace held. A MIG slice counts as its share of a card."""

    namespace: str
    held: float
    used: float  # the time held, times the GPU's activity
    wasted: float
    unknown: float  # held, but neither shown to be used nor shown to be wasted


def gpu_hours(pods: list[PodUse]) -> list[GpuHours]:
    """The most wasteful first. A shared GPU is left out, since no pod holds it and its load is no one pod's."""
    holders = (pod for pod in pods if pod.devices and not pod.is_shared)
    totals = [_total(namespace, own) for namespace, own in by(lambda pod: pod.namespace, holders).items()]
    return sorted(totals, key=lambda total: (-total.wasted, -total.held, total.namespace))


def _total(namespace: str, pods: list[PodUse]) -> GpuHours:
    held = used = wasted = 0.0
    for pod in pods:
        hours, activity = pod.gpus * pod.hours, min(pod.used.get("activity", 0), 1)
        measured = hours * pod.coverage.get("gpu", 0)
        held += hours
        used += measured * activity
        wasted += measured * max(1 - activity * pod.may_read_low_by, 0)
    return GpuHours(namespace, held, used, wasted, max(held - used - wasted, 0))
