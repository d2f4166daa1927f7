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
# Before Kubernetes 1.27 only the reason tells a rejection from an eviction.
REJECTION = re.compile(r"OutOf.+|\w+(Admission|Affinity|Alignment)Error|NodeAffinity|NodePorts|SysctlForbidden")
TOOLKIT = (
    r"nvidia-container-|nvidia-cdi-hook|nvidia-ctk|CDI device|(runtime for|RuntimeHandler|runtime handler) \W*nvidia"
)
# The first that matches counts: a pattern, a cause, and advice in place of the cause's own.
START_ERRORS = (
    (r"unsatisfied condition: cuda", "driver-too-old", None),
    (r"driver/library version mismatch", "driver-mismatch", None),
    (TOOLKIT, "container-toolkit", None),
    (r"OOM-killed", "out-of-memory", None),
    (r"has runAsNonRoot and image", "container-error", "set run_as_user, or give the image a numeric user"),
    (r"executable file .*not found", "container-error", "use an image that has this program"),
)


def rejection(reason: str, message: str, resource: str) -> Finding | None:
    """For a failed pod, if its kubelet refused to admit it."""
    if not (REJECTION.fullmatch(reason) or message.startswith("Pod was rejected")):
        return None
    cause = "kubelet-rejected"
    if reason == "TopologyAffinityError":
        cause = "numa-rejected"
    elif reason == f"OutOf{resource}" or (
        reason == "UnexpectedAdmissionError" and not re.search(r"\bcpus\b|memory ?manager", message, re.IGNORECASE)
    ):
        cause = "device-admission"
    return Finding(cause, f"were rejected by their node's kubelet with {reason}", message, Outlook.FINAL)


def start_error(summary: str, message: str, outlook: Outlook) -> Finding:
    """For a container that never ran."""
    matching = (entry for pattern, *entry in START_ERRORS if re.search(pattern, message, re.IGNORECASE))
    cause, advice = next(matching, (None, None))
    return Finding(cause or "container-error", summary, message, outlook, advice)


def pull_error(image: str, message: str) -> Finding:
    if RATE_LIMIT.search(message):
        return Finding("pull-rate-limit", f"cannot pull {image}, because of the registry's rate limit", message)
    advice = next((advice for pattern, advice in PULL_ADVICE if re.search(pattern, message)), None)
    outlook = Outlook.STARTING if PULLS_THROTTLED in message else Outlook.STUCK
    return Finding("image-pull", f"cannot pull {image}", message, outlook, advice)
