"""What an autoscaler's events and taints change in the diagnosis of a member."""

from gpuproof.fleet.autoscaling import is_scaled_down
from gpuproof.kube.kinds import Object, condition_of
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.site import Site

NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
WILL_TRY_AGAIN = ("in backoff after failed scale-up", "not ready for scale-up")
PROVIDER_HAS_NONE = ("out of resources", "insufficient capacity", "insufficientinstancecapacity", "stockout")


def is_an_autoscalers(event: Object) -> bool:
    """Karpenter uses the scheduler's reason, so only its message tells it apart."""
    reason = event.get("reason")
    is_karpenters = reason == "FailedScheduling" and event.get("message", "").startswith("Failed to schedule pod,")
    return is_karpenters or reason in (*NODE_IS_COMING, "NotTriggerScaleUp", "FailedScaleUp")


def with_autoscaling(finding: Finding, member: Member, nodes: dict[str, Object], site: Site) -> Finding:
    node = nodes.get(member.node or member.placement.node or "")
    if node and is_scaled_down(node, site) and (not member.node or finding.cause in ("node-lost", "culled")):
        return Finding("scaled-down", "lost their node to a scale-down", member.node or "", Outlook.FINAL)
    scheduled = condition_of(member.pod or {}, "PodScheduled")
    message = scheduled.get("message", "")
    is_turned_away = scheduled.get("reason") == "Unschedulable" and "unbound immediate" not in message
    if member.failure or not member.placement.autoscaled or not is_turned_away:
        return finding
    # A pod that will fit on a node which is coming for another pod gets no event.
    reason, words = member.autoscaler_event or (NODE_IS_COMING[0], message)
    if reason in NODE_IS_COMING:
        return Finding("slow-scale-up", "still wait for a new node", words, Outlook.STARTING)
    if any(sign in words.lower() for sign in PROVIDER_HAS_NONE):
        return Finding("cloud-has-no-gpus", "get no node, since the provider has none to give", words)
    outlook = Outlook.STARTING if any(sign in words for sign in WILL_TRY_AGAIN) else Outlook.STUCK
    return Finding("no-scale-up", "get no node from the autoscaler", words, outlook)
