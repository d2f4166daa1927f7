"""Names the cause of a member that is not ready, from its pod, StatefulSet, volume and events."""

import re
from dataclasses import replace

from gpuproof.core.causes import find_cause
from gpuproof.kube.kinds import Object, condition_of, is_deleting
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.pods.node_errors import (
    SET_UP_ERRORS,
    UNKNOWN,
    ended_by_node,
    pull_error,
    rejection,
    set_up_error,
    start_error,
)
from gpuproof.pods.scheduler_message import explain_scheduler, without_preemption
from gpuproof.site.values import parse_quantity

PULL_ERRORS = re.compile(r"\w*Image\w*|RegistryUnavailable|SignatureValidationFailed")
NEVER_RAN = ("StartError", "ContainerCannotRun")
NOT_OURS = "the cluster adds that container, so look at the webhook or controller that configures it"
# Our own container is the first, and meets the restricted level.
ABOUT_ADDED_CONTAINERS = re.compile(r"(?!.*\bcontainers\[0\]).*(violates PodSecurity|[cC]ontainers\[\d)", re.DOTALL)
ADDED_BY_A_WEBHOOK = "look for a webhook, such as a service mesh's, that adds what the message names to the pod"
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
    pod = member.pod or {}
    status = pod.get("status", {})
    reason, message = status.get("reason", ""), status.get("message", "")
    if rejected := _rejection_of(member):
        return rejected
    if reason == "DeadlineExceeded":
        return Finding("deadline-exceeded", "ran past their deadline", message, Outlook.FINAL)
    if status.get("phase") == "Failed" and reason:
        return ended_by_node(reason, message)
    if (disruption := disruption_of(pod)).get("reason") == "TerminationByKubelet":
        return ended_by_node(disruption["reason"], disruption.get("message", ""))
    if not pod or is_deleting(pod):
        return None
    for container in member.container_statuses:
        is_main = container["name"] == member.container
        # The kubelet stops a sidecar when the main container has ended, which is no fault of the sidecar.
        is_judged = is_main or "terminated" not in member.main_state
        ended = container.get("lastState", {}).get("terminated") or container.get("state", {}).get("terminated")
        if ended and is_judged and (ended["exitCode"] or is_main):
            return replace(_ending(member, container["name"], ended), container=container["name"])
    return None


def _rejection_of(member: Member) -> Finding | None:
    status = (member.pod or {}).get("status", {})
    reason = status.get("reason")
    return rejection(reason, status.get("message", ""), member.placement.resource) if reason else None


def disruption_of(pod: Object) -> Object:
    """The condition that says who is evicting or preempting a pod, if anyone is."""
    condition = condition_of(pod, "DisruptionTarget")
    return condition if condition.get("status") == "True" else {}


def _ending(member: Member, container: str, ended: Object) -> Finding:
    reason, message, where = ended.get("reason"), ended.get("message", ""), _where(member, container)
    if reason in NEVER_RAN:
        return start_error(f"never started{where}: {reason}", message, Outlook.FINAL)
    if reason == "ContainerStatusUnknown":
        return ended_by_node(reason, message)
    if reason == "OOMKilled":
        return Finding("out-of-memory", f"ran out of memory{where}", reason, Outlook.FINAL, NOT_OURS if where else None)
    cause = "crash-loop" if member.is_notebook else "exited"
    return Finding(cause, f"exited with status {ended['exitCode']}{where}", message, Outlook.FINAL)


def _where(member: Member, container: str) -> str:
    """The main container goes unnamed: in a notebook its name is the member's own, which would split the group."""
    return "" if container in (member.container, "") else f" in the container {container}"


def ending_in(event: Object) -> Finding | None:
    """Why a node is ending a pod or a container. The status says so late, or shows only how the process took it."""
    reason, message = event.get("reason"), event.get("message", "")
    if reason == "DeadlineExceeded":
        return Finding("deadline-exceeded", "ran past their deadline", message, Outlook.FINAL)
    if reason == "Evicted" and event.get("type") == "Warning":
        return ended_by_node(reason, message)
    if reason == "Killing" and (probe := re.search(r"(?:Container (\S+) )?failed (liveness|startup) probe", message)):
        summary = f"were restarted by their {probe[2]} probe"
        return Finding("probe-failing", summary, message, Outlook.FINAL, container=probe[1] or "")
    return None


def diagnose(member: Member, class_size: int, node: Object | None) -> Finding:
    ready = condition_of(node or {}, "Ready")
    if node and ready.get("status") != "True":
        return Finding("node-lost", "are on a node that was lost", ready.get("message", ""))
    if member.failure and member.failure.cause == "probe-failing":
        return _with_probes_words(member, member.failure)
    if member.failure:
        return _rejection_of(member) or member.failure  # the event of a rejection can read like an eviction's
    if member.refusal:
        return explain_refusal(member.refusal, class_size, Outlook.FINAL)
    if member.pod is None:
        return _without_a_pod(member, class_size)
    return _unstarted(member, member.pod) if member.node else _unscheduled(member, member.pod)


def explain_refusal(message: str, class_size: int, outlook: Outlook) -> Finding:
    if quota := QUOTA.search(message):
        requested, _, limited = (dict(pair.split("=") for pair in group.split(",")) for group in quota.groups()[1:])
        for resource, amount in requested.items():
            if parse_quantity(amount) * class_size > parse_quantity(limited[resource]):
                asked = str(int(amount) * class_size) if amount.isdigit() else f"{class_size} x {amount}"
                allowed = f"{limited[resource]} {resource}"
                summary = f"are over the quota {quota[1]}: it allows {allowed}, but the launch needs {asked}"
                return Finding("gpu-quota" if "nvidia.com" in resource else "quota", summary, message, outlook)
        return Finding("quota-in-use", f"wait for the quota {quota[1]}, part of which is in use", message, outlook)
    for cause, pattern, summary in REFUSALS:
        if found := re.search(pattern, message):
            is_added = cause == "security-refused" and ABOUT_ADDED_CONTAINERS.match(message)
            return Finding(cause, summary.format(found[1]), message, outlook, ADDED_BY_A_WEBHOOK if is_added else None)
    return Finding("create-refused", f"could not be created, {UNKNOWN}", message, outlook)


def _without_a_pod(member: Member, class_size: int) -> Finding:
    if refusal := member.warnings.get("StatefulSet/FailedCreate"):
        return explain_refusal(refusal, class_size, Outlook.STUCK)
    if member.is_notebook and member.notebook and "unlocked" not in member.marks:
        return Finding("slow-controller", "are still locked by the notebook controller", outlook=Outlook.STARTING)
    return Finding("no-pod", "have no pod yet", outlook=Outlook.STARTING)


def _unscheduled(member: Member, pod: Object) -> Finding:
    if gates := pod["spec"].get("schedulingGates"):
        return Finding("queued", "are queued", f"scheduling gate {gates[0]['name']}", Outlook.STARTING)
    message = without_preemption(condition_of(pod, "PodScheduled").get("message", ""))
    if member.volume and member.volume.get("status", {}).get("phase") != "Bound" and _waits_for_volume(message):
        storage_class = member.volume["spec"].get("storageClassName") or "(none is the default)"
        failure = member.warnings.get("PersistentVolumeClaim/ProvisioningFailed")
        return Finding("volume-unbound", f"have no volume from the storage class {storage_class}", failure or message)
    if message and "unbound immediate" not in message:
        return explain_scheduler(message, member.placement.resource)
    return Finding("unschedulable", "wait for the scheduler", message, Outlook.STARTING)


def _waits_for_volume(message: str) -> bool:
    """With WaitForFirstConsumer, a volume is unbound for as long as its pod fits nowhere: that is not its fault."""
    return not message or "unbound immediate" in message or "VolumeBinding" in message


def _unstarted(member: Member, pod: Object) -> Finding:
    if waits := [found for container in member.container_statuses if (found := _waiting(member, container))]:
        # One container's passing trouble must not hide another's lasting one.
        return min(waits, key=lambda found: (found.outlook is Outlook.STARTING, not find_cause(found.cause).fails))
    if condition_of(pod, "Ready").get("reason") == "PodFailed":
        return Finding("pod-failed", "are being ended by their node", outlook=Outlook.STARTING)
    unready = [each for each in member.container_statuses if not each.get("ready")]
    running = [each["name"] for each in unready if "running" in each.get("state", {})]
    if "running" in member.marks and (running or not unready):
        if (ready := condition_of(pod, "Ready")).get("reason") == "ReadinessGatesNotReady":
            return _still_starting("wait for a readiness gate", ready.get("message", ""))
        container = member.container if member.container in running or not running else running[0]
        found = Finding("probe-failing", "run but are not ready", outlook=Outlook.STARTING, container=container)
        return _with_probes_words(member, found)
    for each in pod.get("status", {}).get("initContainerStatuses", []):
        if each["name"] in running and not ("restartPolicy" in _init_spec(pod, each["name"]) and each.get("started")):
            return _still_starting(f"wait for the init container {each['name']}", container=each["name"])
    if not member.is_set_up and (error := set_up_error(member.warnings)):
        return error
    passed = {f"Pod/{reason}" for reason in ("FailedScheduling", *SET_UP_ERRORS)}
    if warnings := [
        f"{key}: {text}" for key, text in member.warnings.items() if key[:4] == "Pod/" and key not in passed
    ]:
        return _still_starting(f"have not started, {UNKNOWN}", "\n".join(warnings))
    return Finding("slow-start", "are still pulling or starting", outlook=Outlook.STARTING)


def _init_spec(pod: Object, name: str) -> Object:
    """With a `restartPolicy` it is a sidecar, which holds nothing up once it has started."""
    return next((each for each in pod["spec"].get("initContainers", []) if each["name"] == name), {})


def _waiting(member: Member, container: Object) -> Finding | None:
    waiting = container.get("state", {}).get("waiting", {})
    reason, message, where = waiting.get("reason", ""), waiting.get("message", ""), _where(member, container["name"])
    if PULL_ERRORS.fullmatch(reason):
        image = container.get("image", "their image")
        found = pull_error(image + where, member.pull_failures.get(image) or message)
        no_secret = member.warnings.get("Pod/FailedToRetrieveImagePullSecret")
        return replace(found, words="\n".join(filter(None, [found.words, no_secret])))
    if reason.endswith("Error"):
        return start_error(f"never started{where}: {reason}", message, Outlook.STUCK)
    return None


def _still_starting(summary: str, words: str = "", container: str = "") -> Finding:
    advice = "read the cluster's words and the evidence; if it is only slow, raise timeouts.ready"
    return Finding("slow-start", summary, words, Outlook.STARTING, advice, container)


def _with_probes_words(member: Member, found: Finding) -> Finding:
    where = _where(member, found.container)
    words = member.probe_failures.get(found.container) or member.warnings.get("Pod/Unhealthy", found.words)
    return replace(found, summary=found.summary + where, words=words, advice=NOT_OURS if where else None)
