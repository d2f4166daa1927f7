"""Reads what a kubelet, its container runtime and a registry say when a pod cannot start."""

import re

from gpuproof.pods.members import Finding, Outlook

PULLS_THROTTLED = "pull QPS exceeded"  # the kubelet's own limit, which passes
RATE_LIMIT = re.compile(r"toomanyrequests|too many requests|pull rate limit", re.IGNORECASE)
PULL_ADVICE = (
    (r"no space left on device|disk quota exceeded", "free or enlarge the disk that holds the node's images"),
    (r"x509: |HTTP response to HTTPS client", "have the node's container runtime trust the registry"),
    (r"no match for platform|no matching manifest|no image found in", "use an image for the node's architecture"),
)
REJECTION = re.compile(r"OutOf.+|\w+(Admission|Affinity|Alignment)Error|NodeAffinity|NodePorts|SysctlForbidden")
# Older kubelets put only the word "Pod" before the sentence that says why.
REJECTED = re.compile(r"Pod (was rejected|[A-Z])")
ABOUT_DEVICES = re.compile(r"device|plugin|rpc error|gpu", re.IGNORECASE)
OVER_ITS_OWN_LIMIT = re.compile(
    r"ephemeral local storage usage exceeds|local ephemeral storage limit|of EmptyDir volume"
)
UNKNOWN = "for no reason that gpuproof knows"
# The kubelet's steps before it pulls an image, the last first: an error in a step shows that those before it passed.
SET_UP_STEPS = {
    ("FailedCreatePodSandBox",): "look at the node's network plugin (CNI) and its container runtime",
    ("FailedPrepareDynamicResources",): "read the log of the DRA driver's kubelet plugin on the node",
    ("FailedAttachVolume", "FailedMount"): "look at the volume that the message names, and at its CSI driver's log",
    ("NetworkNotReady",): "look at the node's network plugin (CNI)",
}
SET_UP_ERRORS = [reason for step in SET_UP_STEPS for reason in step]
TOOLKIT = (
    r"nvidia-container-|nvidia-cdi-hook|nvidia-ctk|CDI device|(runtime for|RuntimeHandler|runtime handler) \W*nvidia"
)
# The first that matches counts: a pattern, a cause, and advice in place of the cause's own.
START_ERRORS = (
    (r"unsatisfied condition: cuda", "driver-too-old", None),
    (r"driver/library version mismatch", "driver-mismatch", None),
    (
        r"unknown device|unresolvable CDI device",
        "container-toolkit",
        "the container toolkit does not know the device that it was given; look at the device plugin or DRA driver on "
        "the node, and restart it if the GPUs or MIG slices have changed",
    ),
    (TOOLKIT, "container-toolkit", None),
    (r"OOM-killed", "out-of-memory", None),
    (r"has runAsNonRoot and image", "container-error", "set run_as_user, or give the image a numeric user"),
    (r"executable file .*not found", "container-error", "use an image that has this program"),
)


def rejection(reason: str, message: str, resource: str) -> Finding | None:
    """For a failed pod, if its kubelet refused to admit it."""
    if not (REJECTION.fullmatch(reason) or REJECTED.match(message)):
        return None
    cause = "kubelet-rejected"
    if reason == "TopologyAffinityError":
        cause = "numa-rejected"
    elif reason == f"OutOf{resource}" or (reason == "UnexpectedAdmissionError" and ABOUT_DEVICES.search(message)):
        cause = "device-admission"
    return Finding(cause, f"were rejected by their node's kubelet with {reason}", message, Outlook.FINAL)


def ended_by_node(reason: str, message: str) -> Finding:
    advice = None
    if OVER_ITS_OWN_LIMIT.search(message):
        advice = "raise the ephemeral-storage limit that a LimitRange, a webhook or a sidecar gives the pod"
    return Finding("pod-failed", f"were ended by their node: {reason}", message, Outlook.FINAL, advice)


def start_error(summary: str, message: str, outlook: Outlook, otherwise: str | None = None) -> Finding:
    """For a container that never ran. `otherwise` is the advice for a message that we do not know."""
    for pattern, cause, advice in START_ERRORS:
        if re.search(pattern, message, re.IGNORECASE):
            return Finding(cause, summary, message, outlook, advice)
    return Finding("container-error", summary if otherwise else f"{summary}, {UNKNOWN}", message, outlook, otherwise)


def set_up_error(warnings: dict[str, str]) -> Finding | None:
    """For a pod whose volumes, devices or network the kubelet cannot set up."""
    for step, advice in SET_UP_STEPS.items():
        if found := {reason: words for reason in step if (words := warnings.get(f"Pod/{reason}"))}:
            summary = f"cannot start: {next(iter(found))}"
            return start_error(summary, "\n".join(found.values()), Outlook.STARTING, advice)
    return None


def pull_error(image: str, message: str) -> Finding:
    if RATE_LIMIT.search(message):
        return Finding("pull-rate-limit", f"cannot pull {image}, because of the registry's rate limit", message)
    advice = next((advice for pattern, advice in PULL_ADVICE if re.search(pattern, message)), None)
    outlook = Outlook.STARTING if PULLS_THROTTLED in message else Outlook.STUCK
    return Finding("image-pull", f"cannot pull {image}", message, outlook, advice)
