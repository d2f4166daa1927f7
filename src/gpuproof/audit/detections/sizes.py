"""Listings for the administrator: what is largest, and what has waited longest."""

import datetime
from collections.abc import Iterator

from gpuproof.audit.data import AuditData, Finding, by_job, detection, side_by_side
from gpuproof.audit.live import is_in_scope, key_of
from gpuproof.audit.usage import PHASE, REQUESTS
from gpuproof.kube.kinds import Object, condition_of, name_of
from gpuproof.site.audit import Listing


@detection("Check that work of this size scales.", PHASE, REQUESTS, is_listing=True)
def largest_jobs(data: AuditData, settings: Listing) -> Iterator[Finding]:
    """The largest jobs, by cores and by GPUs."""
    for amount, noun, unit in (("cores", "core", "core-hours"), ("gpus", "GPU", "GPU-hours")):
        jobs = by_job(data.pods)
        sizes = {job: sum(getattr(pod, amount) for pod in side_by_side(pods)) for job, pods in jobs.items()}
        # Each user's largest, as one user's many would crowd out the rest.
        largest = {jobs[job][0].user: job for job in sorted(sizes, key=sizes.__getitem__) if sizes[job]}
        for user, job in sorted(largest.items(), key=lambda entry: -sizes[entry[1]])[: settings.top]:
            hours = sum(getattr(pod, amount) * pod.hours for pod in jobs[job])
            yield Finding(user, job, f"{round(sizes[job], 2):g} {noun}{'s' * (sizes[job] != 1)} at once", hours, unit)


@detection("Check that some node can meet its requests.", is_listing=True)
def longest_queued(data: AuditData, settings: Listing) -> Iterator[Finding]:
    """The longest queued."""
    waiting = []
    for pod in (pod for pod in data.live.pods.values() if "nodeName" not in pod["spec"]):
        scheduled = condition_of(pod, "PodScheduled")
        reason = scheduled.get("message") or scheduled.get("reason") or "not scheduled"
        waiting.append((_since(pod, scheduled), pod, "Pod", reason))
    for job in data.live.jobs:
        if job["spec"].get("suspend") and "kueue.x-k8s.io/queue-name" in job["metadata"].get("labels", {}):
            waiting.append((_since(job, {}), job, "Job", "suspended in its queue"))
    seen = set()
    for since, item, kind, reason in sorted(waiting, key=lambda entry: entry[0]):
        user, namespace = data.live.user_of(item), key_of(item)[0]
        if user not in seen and is_in_scope(settings.model_copy(update={"nodes": []}), namespace, "", user):
            seen.add(user)
            yield Finding(user, f"{kind} {namespace}/{name_of(item)}", reason[:200], (data.now - since) / 3600, "hours")


def _since(item: Object, condition: Object) -> float:
    stamps = filter(None, [item["metadata"]["creationTimestamp"], condition.get("lastTransitionTime")])
    return min(datetime.datetime.fromisoformat(stamp).timestamp() for stamp in stamps)
