"""Names the cause of a member that is not ready, from its pod, StatefulSet, volume and events."""

import re
from dataclasses import replace

from gpuproof.kube.kinds import Object, condition_of
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.site.values import parse_quantity

PULLS_THROTTLED = "pull QPS exceeded"
PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
QUOTA = re.compile(r"exceeded quota: ([^,]+), requested: (\S+), used: (\S+), limited: (\S+)")
REFUSALS = (
    ("quota-incomplete", r"failed quota: ([^:]+): must specify", "lack a request or limit that the quota {} demands"),
    ("limit-range", r"((?:maximum|minimum) \S+ usage per \w+ is [^,]+)", "are refused by a LimitRange: {}"),
    ("webhook-down", r'failed calling webhook "([^"]+)"', "cannot be created: the webhook {} does not answer"),
    ("policy-denied", r"(?:denied (?:the )?request): (.+)", "are refused by an admission policy: {}"),
    ("security-refused", r"(violates PodSecurity|unable to validate against any security context)", "are refused: {}"),
)


def failure_of(member: Member) -> Finding | None:
    """What a pod's status shows that counts against it even if it recovers."""
    status = (member.pod or {}).get("status", {})
    reason, message = status.get("reason"), status.get("message", "")
    if reason == "UnexpectedAdmissionError":
        return Finding(
            "device-admission", "were rejected by their node with UnexpectedAdmissionError", message, Outlook.FINAL
        )
    if reason == "DeadlineExceeded":
        return Finding("deadline-exceeded", "ran past their deadline", message, Outlook.FINAL)
    if status.get("phase") == "Failed" and reason:
        return Finding("pod-failed", f"were ended by their node: {reason}", message, Outlook.FINAL)
    for container in member.container_statuses:
        ended = container.get("lastState", {}).get("terminated") or container.get("state", {}).get("terminated")
        is_main = container["name"] == member.container
        if ended and (ended["exitCode"] or is_main) and "deletionTimestamp" not in (member.pod or {})["metadata"]:
            where = "" if is_main else f" in the container {container['name']}"
            if ended.get("reason") == "OOMKilled":
                return Finding("out-of-memory", f"ran out of memory{where}", "OOMKilled", Outlook.FINAL)
            cause = "crash-loop" if member.is_notebook else "exited"
            return Finding(
                cause, f"exited with status {ended['exitCode']}{where}", ended.get("message", ""), Outlook.FINAL
            )
    return None


def ending_in(event: Object) -> Finding | None:
    """Why a node is ending a pod or a container. The status says so late, or shows only how the process took it."""
    reason, message = event.get("reason"), event.get("message", "")
    if reason == "DeadlineExceeded":
        return Finding("deadline-exceeded", "ran past their deadline", message, Outlook.FINAL)
    if reason == "Killing" and (probe := re.search(r"failed (liveness|startup) probe", message)):
        return Finding("probe-failing", f"were restarted by their {probe[1]} probe", message, Outlook.FINAL)
    return None


def diagnose(member: Member, class_size: int, node: Object | None) -> Finding:
    ready = condition_of(node or {}, "Ready")
    if node and ready.get("status") != "True":
        return Finding("node-lost", "are on a node that was lost", ready.get("message", ""))
    if member.failure and member.failure.cause == "probe-failing":
        return replace(member.failure, words=member.warnings.get("Pod/Unhealthy", member.failure.words))
    if member.failure:
        return member.failure
    if member.refusal:
        return explain_refusal(member.refusal, class_size, Outlook.FINAL)
    if member.pod is None:
        return _without_a_pod(member, class_size)
    return _unstarted(member) if member.node else _unscheduled(member, member.pod)


def explain_refusal(message: str, class_size: int, outlook: Outlook) -> Finding:
    if quota := QUOTA.search(message):
        requested, _, limited = (dict(pair.split("=") for pair in group.split(",")) for group in quota.groups()[1:])
        for resource, amount in requested.items():
            if parse_quantity(amount) * class_size > parse_quantity(limited[resource]):
                asked = str(int(amount) * class_size) if amount.isdigit() else f"{class_size} x {amount}"
                summary = (
                    f"are over the quota {quota[1]}: it allows {limited[resource]} {resource}, and {asked} are asked"
                )
                return Finding("gpu-quota" if "nvidia.com" in resource else "quota", summary, message, outlook)
        return Finding("quota-in-use", f"wait for the quota {quota[1]}, part of which is in use", message, outlook)
    for cause, pattern, summary in REFUSALS:
        if found := re.search(pattern, message):
            return Finding(cause, summary.format(found[1]), message, outlook)
    return Finding("create-refused", "could not be created", message, outlook)


def _without_a_pod(member: Member, class_size: int) -> Finding:
    if refusal := member.warnings.get("StatefulSet/FailedCreate"):
        return explain_refusal(refusal, class_size, Outlook.STUCK)
    if member.is_notebook and member.notebook and "unlocked" not in member.marks:
        return Finding("slow-controller", "are still locked by the notebook controller", outlook=Outlook.STARTING)
    return Finding("no-pod", "have no pod yet", outlook=Outlook.STARTING)


def _unscheduled(member: Member, pod: Object) -> Finding:
    if gates := pod["spec"].get("schedulingGates"):
        return Finding("queued", "are queued", f"scheduling gate {gates[0]['name']}", Outlook.STARTING)
    message = condition_of(pod, "PodScheduled").get("message", "").partition(" preemption:")[0]
    if member.volume and member.volume.get("status", {}).get("phase") != "Bound" and _waits_for_volume(message):
        storage_class = member.volume["spec"].get("storageClassName") or "(none is the default)"
        failure = member.warnings.get("PersistentVolumeClaim/ProvisioningFailed")
        return Finding("volume-unbound", f"have no volume from the storage class {storage_class}", failure or message)
    if "exceed max volume count" in message:
        return Finding("attach-limit", "are past the nodes' limit on attached volumes", message)
    shortages = set(re.findall(r"Insufficient [\w./-]*\w|Too many pods", message))
    if others := shortages - {f"Insufficient {member.placement.resource}"}:
        return Finding("node-full", f"fit on no node: {', '.join(sorted(others))}", message)
    if shortages or "cannot allocate all claims" in message:
        return Finding("too-few-slices", f"find no free {member.placement.resource}", message)
    if "untolerated taint" in message:
        return Finding("untolerated-taint", "tolerate no suitable node's taints", message)
    if message and "unbound immediate" not in message:
        return Finding("unschedulable", "cannot be scheduled", message)
    return Finding("unschedulable", "wait for the scheduler", message, Outlook.STARTING)


def _waits_for_volume(message: str) -> bool:
    """With WaitForFirstConsumer, a volume is unbound for as long as its pod fits nowhere: that is not its fault."""
    return not message or "unbound immediate" in message or "VolumeBinding" in message


def _unstarted(member: Member) -> Finding:
    for container in member.container_statuses:
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in PULL_ERRORS:
            words = member.pull_failures.get(container["image"]) or waiting.get("message", "")
            outlook = Outlook.STARTING if PULLS_THROTTLED in words else Outlook.STUCK
            return Finding("image-pull", f"cannot pull {container['image']}", words, outlook)
        if waiting.get("reason", "").endswith("Error"):
            return Finding("container-error", f"cannot start: {waiting['reason']}", waiting.get("message", ""))
    if condition_of(member.pod or {}, "Ready").get("reason") == "PodFailed":
        return Finding("pod-failed", "are being ended by their node", outlook=Outlook.STARTING)
    if "running" in member.marks:
        return Finding(
            "probe-failing", "run but are not ready", member.warnings.get("Pod/Unhealthy", ""), Outlook.STARTING
        )
    for reason in ("FailedAttachVolume", "FailedMount", "FailedCreatePodSandBox", "FailedPrepareDynamicResources"):
        if words := member.warnings.get(f"Pod/{reason}"):
            return Finding("container-error", f"cannot start: {reason}", words, Outlook.STARTING)
    return Finding("slow-start", "are still pulling or starting", outlook=Outlook.STARTING)
