"""A pod's phase and conditions, derived from its containers as a kubelet derives them."""

from collections.abc import Collection

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.nodes.containers import Container

ENDINGS = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}


def phase_of(containers: Collection[Container], restart_policy: str) -> str:
    if any("waiting" in container.state and not container.last_state for container in containers):
        return "Pending"
    statuses = [container.state.get("terminated", {}).get("exitCode") for container in containers]
    if None in statuses or restart_policy == "Always" or (restart_policy == "OnFailure" and any(statuses)):
        return "Running"
    return "Failed" if any(statuses) else "Succeeded"


def conditions_of(containers: Collection[Container], phase: str, now: str) -> list[Object]:
    """For a merge patch, in which a null removes an earlier reason."""

    def condition(kind: str, is_so: bool, reason: str | None = None, message: str | None = None) -> Object:
        return {"type": kind, "status": str(is_so), "reason": reason, "message": message, "lastTransitionTime": now}

    reason, message = ENDINGS.get(phase), None
    if not reason and (unready := [container.name for container in containers if not container.ready]):
        reason, message = "ContainersNotReady", f"containers with unready status: [{' '.join(unready)}]"
    is_unborn = all(container.state.get("waiting", {}).get("reason") == "ContainerCreating" for container in containers)
    return [
        condition("PodReadyToStartContainers", not is_unborn and phase not in ENDINGS),
        condition("Initialized", True, reason if phase == "Succeeded" else None),
        *(condition(kind, not reason, reason, message) for kind in ("Ready", "ContainersReady")),
        {"type": "PodScheduled", "status": "True"},
    ]
