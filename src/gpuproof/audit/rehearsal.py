"""Plants wasteful and well-behaved pods, and audits them alone."""

import time

from gpuproof.audit.review import Reviewer
from gpuproof.audit.usage import PodUse
from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_on
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.monitoring.alert_pods import await_start
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.pods.members import Member
from gpuproof.site import Claim
from gpuproof.site.lifetimes import require_time_for
from gpuproof.site.values import show_duration
from gpuproof.workloads.bundle import Payload

DETECTIONS = ["idle-gpu", "low-efficiency"]
EXPECTED = {"idle": {"idle-gpu", "low-efficiency"}, "barely busy": {"low-efficiency"}, "busy": set[str]()}
LIGHT_PERCENT = 8


@step
def assert_audit_finds_the_wasteful(cluster: Cluster) -> None:
    site = cluster.site
    if not (seconds := site.audit.rehearsal):
        raise NotApplicable("audit.rehearsal is unset")
    if not site.monitoring.prometheus:
        raise NotVerified("set monitoring.prometheus")
    require_time_for(site, "audit.rehearsal")
    cluster.gate.require_consent(seconds + site.timeouts.alert_margin)
    prometheus = Prometheus(site.monitoring.prometheus, cluster.client)
    behind = max(prometheus.now() - prometheus.newest(), 0)
    lasting = {"seconds": site.timeouts.pod_lifetime, "size": site.monitoring.load.size}
    payloads = [None, Payload("staged-load", lasting | {"percents": [LIGHT_PERCENT]}), Payload("busy", lasting)]
    like = Claim() if site.only_nodes else site.scale.claim  # the named nodes need not have the class's devices
    claim = like.model_copy(update={"count": 1, "sharing": "none"})
    placements = cluster.pods.reserve(len(payloads), claim, for_load=True)
    cohorts = [
        cluster.pods.launch_on([placement], payload) for placement, payload in zip(placements, payloads, strict=True)
    ]
    for cohort in cohorts[1:]:
        await_start(cohort)
    over = time.monotonic() + seconds + behind + site.timeouts.telemetry / 2

    def is_over() -> bool:
        for cohort in cohorts:
            cohort.assert_all_ready()
        return time.monotonic() >= over

    wait_for(
        "the pods' history", is_over, float("inf"), cluster.journal, state=lambda: f"it takes {show_duration(seconds)}"
    )
    planted = dict(zip(EXPECTED, (cohort.members[0] for cohort in cohorts), strict=True))
    found = _audit(cluster, seconds, list(planted.values()))
    fail_on(
        Problem(
            "audit-wrong",
            f"the audit finds {_listed(found[member])} for the {role} pod, and should find {_listed(EXPECTED[role])}",
            nodes=[str(member.node)],
            subjects=[member.name],
        )
        for role, member in planted.items()
        if found[member] != EXPECTED[role]
    )


def _audit(cluster: Cluster, seconds: float, members: list[Member]) -> dict[Member, set[str]]:
    thresholds = {"idle_gpu": {"window": seconds}, "low_efficiency": {"least_hours": 0}}
    site = cluster.site.model_copy(update={"audit": type(cluster.site.audit).model_validate(thresholds)})
    ours = {(member.namespace, member.pod_name) for member in members}

    def is_ours(pod: PodUse) -> bool:
        pod.user = pod.name  # so that each is judged alone
        return pod.key in ours

    review = Reviewer(site, cluster.client, seconds).review(DETECTIONS, is_ours)
    doubts = [f"Prometheus has no {metric}" for metric in review.missing]
    doubts += [f"{job}: {reason}" for section in review.sections for job, reason in section.cannot_tell.items()]
    if doubts or review.pods < len(members):
        raise NotVerified(f"the audit cannot tell: {next(iter(doubts), 'kube-state-metrics does not show our pods')}")
    return {
        member: {
            section.name
            for section in review.sections
            if any(each.user == member.pod_name for each in section.findings)
        }
        for member in members
    }


def _listed(names: set[str]) -> str:
    return " and ".join(sorted(names)) or "nothing"
