"""Requests far above what was used."""

from collections.abc import Iterator

from gpuproof.audit.data import AuditData, Finding, by, by_job, coverage_of, detection
from gpuproof.audit.detections.gpus import ACTIVITY
from gpuproof.audit.usage import CPU, DEADLINE, MEMORY, PHASE, REQUESTS, PodUse
from gpuproof.site.audit import LowEfficiency, SerialJobs, TimeLimits, UnusedMemory

ONE_CORE = (0.85, 1.1)


@detection("Ask for less, or find what keeps the work waiting.", PHASE, REQUESTS, ACTIVITY)
def low_efficiency(data: AuditData, settings: LowEfficiency) -> Iterator[Finding]:
    """Users with low GPU or CPU efficiency."""
    for user, own in by(lambda pod: pod.user, data.pods).items():
        if pods := data.measured("gpu", (pod for pod in own if pod.devices)):
            held = sum(pod.gpus * pod.hours for pod in pods)
            used = sum(pod.gpus * pod.hours * pod.used["activity"] for pod in pods)
            most = sum(pod.gpus * pod.hours * _most_activity(pod) for pod in pods)
            if most <= settings.gpu * held:
                evidence = f"{'at most ' * (most > used)}{most / held:.0%} of {held:,.4g} GPU-hours used"
                yield Finding(user, "GPUs", evidence, held - most, "GPU-hours", coverage_of(pods, "gpu"))
            elif used <= settings.gpu * held:
                for pod in (pod for pod in pods if pod.may_read_low_by > 1):
                    data.cannot_tell[pod.job] = (
                        f"it reads {pod.used['activity']:.0%}, but a {pod.profile} slice may read as little as "
                        f"{1 / pod.may_read_low_by:.0%} when it is always busy"
                    )
        if pods := data.measured("cpu", (pod for pod in own if pod.cores and not pod.devices)):
            held = sum(pod.cores * pod.hours for pod in pods)
            used = sum(pod.used["mean_cores"] * pod.hours for pod in pods)
            if used <= settings.cpu * held and held - used >= settings.least_cpu_hours:
                evidence = f"{used / held:.0%} of {held:,.0f} core-hours used"
                yield Finding(user, "CPUs", evidence, held - used, "core-hours", coverage_of(pods, "cpu"))


def _most_activity(pod: PodUse) -> float:
    return max(pod.used["activity"], min(pod.used["activity"] * pod.may_read_low_by, 1))


@detection("Ask for a little more than the peak.", PHASE, REQUESTS, MEMORY)
def unused_memory(data: AuditData, settings: UnusedMemory) -> Iterator[Finding]:
    """Memory requested and not used."""
    for job, all_pods in by_job(pod for pod in data.pods if pod.gibibytes).items():
        # Samples miss the peak that killed a pod.
        pods = [] if any(pod.ran_out_of_memory for pod in all_pods) else data.measured("memory", all_pods)
        if pods and all(pod.used["peak_gibibytes"] <= settings.most_used * pod.gibibytes for pod in pods):
            peak, asked = max(pod.used["peak_gibibytes"] for pod in pods), max(pod.gibibytes for pod in pods)
            unused = sum((pod.gibibytes - pod.used["peak_gibibytes"]) * pod.hours for pod in pods)
            evidence = f"asked for {asked:.4g} GiB, and used at most {peak:.3g}"
            yield Finding(pods[0].user, job, evidence, unused, "GiB-hours", coverage_of(pods, "memory"))


@detection("Ask for one core, or run it in parallel. Waiting for storage looks the same.", PHASE, REQUESTS, CPU)
def serial_jobs(data: AuditData, settings: SerialJobs) -> Iterator[Finding]:
    """Serial jobs that hold many cores."""
    wide = data.measured("cpu", (pod for pod in data.pods if pod.cores >= settings.least_cores and not pod.devices))
    for job, pods in by_job(pod for pod in wide if ONE_CORE[0] <= pod.used["peak_cores"] <= ONE_CORE[1]).items():
        evidence = f"asked for {pods[0].cores:g} cores, and never used more than {pods[0].used['peak_cores']:.2f}"
        unused = sum((pod.cores - 1) * pod.hours for pod in pods)
        yield Finding(pods[0].user, job, evidence, unused, "core-hours", coverage_of(pods, "cpu"))


@detection(
    "Set activeDeadlineSeconds nearer to the run time, so that a hung job ends sooner.", PHASE, REQUESTS, DEADLINE
)
def time_limits(data: AuditData, settings: TimeLimits) -> Iterator[Finding]:
    """Excessive time limits."""
    for job, pods in by_job(pod for pod in data.pods if pod.owner[0] == "Job").items():
        took, deadline = data.usage.finished_jobs.get((pods[0].namespace, pods[0].owner[1]), (0, 0))
        if 0 < took <= settings.most_used * deadline:
            cores = sum(pod.cores * pod.hours for pod in pods) / max(took / 3600, *(pod.hours for pod in pods))
            evidence = f"took {took / 3600:.1f} h of a {deadline / 3600:.4g} h limit"
            yield Finding(pods[0].user, job, evidence, cores * (deadline - took) / 3600, "core-hours")
