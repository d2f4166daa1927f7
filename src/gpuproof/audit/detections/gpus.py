"""GPUs that do nothing, or far less than they could."""

import re
from collections.abc import Iterator

from gpuproof.audit.data import AuditData, Finding, by_job, coverage_of, detection
from gpuproof.audit.usage import PHASE, REQUESTS, share_of_a_card
from gpuproof.monitoring.spelling import MEMORY_USED
from gpuproof.monitoring.suggested_rules import IDLE_BELOW
from gpuproof.site.audit import FitsMig, IdleGpu

ACTIVITY = "GPU activity with pod labels"
USABLE_SHARE = 0.88  # of the memory in a profile's name; an H200's 1g.18gb has 16 GiB


@detection("Stop it, or use its GPU.", PHASE, ACTIVITY)
def idle_gpu(data: AuditData, settings: IdleGpu) -> Iterator[Finding]:
    """Running work with an idle GPU."""
    assert data.gpus
    idle = data.gpus.idleness(settings.window, data.now)
    since = data.gpus.idle_since(data.seconds, min(data.usage.step, settings.window), data.now)
    running = [pod for pod in data.pods if pod.devices and pod.ended >= data.now - data.usage.step]
    data.measured("gpu", [pod for pod in running if pod.is_shared or "gpu" not in pod.coverage])
    running = [pod for pod in running if not pod.is_shared]
    sure = [pod for pod in running if pod.key in idle and data.is_covered(pod, "gpu", idle[pod.key].coverage)]
    for job, pods in by_job(sure).items():
        hours = {pod: max(data.now - since.get(pod.key, data.now), settings.window) / 3600 for pod in pods}
        count, devices = sum(idle[pod.key].idle for pod in pods), sum(idle[pod.key].devices for pod in pods)
        yield Finding(
            pods[0].user,
            job,
            f"{count} of {devices} {pods[0].profile or 'GPU'} on {pods[0].node} idle for {max(hours.values()):.1f} h",
            sum(idle[pod.key].idle * share_of_a_card(pod.profile) * hours[pod] for pod in pods),
            "GPU-hours",
            min(idle[pod.key].coverage for pod in pods),
        )


@detection("", PHASE, REQUESTS, ACTIVITY, MEMORY_USED)
def fits_mig(data: AuditData, settings: FitsMig) -> Iterator[Finding]:
    """Whole GPUs where a MIG slice would do."""
    offered = {pool.kind.profile for pool in data.fleet.pools if pool.kind.is_slice and pool.kind.is_exclusive}
    for job, pods in by_job(
        data.measured("gpu", (pod for pod in data.pods if pod.devices == 1 and not pod.profile))
    ).items():
        if any("peak_mebibytes" not in pod.used for pod in pods):
            data.cannot_tell[job] = "its GPU memory was not recorded"
            continue
        hours = sum(pod.hours for pod in pods)
        activity = sum(pod.used["activity"] * pod.hours for pod in pods) / hours
        peak = max(pod.used["peak_mebibytes"] for pod in pods) / 1024
        fitting = [
            profile
            for profile in offered
            if _gibibytes(profile) >= peak * (1 + settings.headroom) and activity <= share_of_a_card(profile) < 1
        ]
        if fitting and IDLE_BELOW <= activity <= settings.most_activity:
            smallest = min(fitting, key=lambda profile: (share_of_a_card(profile), _gibibytes(profile), profile))
            yield Finding(
                pods[0].user,
                job,
                f"{activity:.0%} active, with at most {peak:.1f} GiB: it would fit a {smallest} slice",
                hours * (1 - share_of_a_card(smallest)),
                "GPU-hours",
                coverage_of(pods, "gpu"),
                f"Try it on a {smallest} slice.",
            )


def _gibibytes(profile: str) -> float:
    named = re.search(r"(\d+)gb", profile)
    return int(named[1]) * USABLE_SHARE if named else 0
