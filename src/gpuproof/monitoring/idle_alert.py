"""Follows the site's own idle-GPU alert in Prometheus, for an idle pod and a busy control."""

import time

from gpuproof.fleet.devices import Seat
from gpuproof.kube.kinds import Object
from gpuproof.launch.cohort import Cohort
from gpuproof.launch.evidence import read_log
from gpuproof.launch.members import Finding
from gpuproof.launch.pods import PodLauncher
from gpuproof.monitoring.prometheus import Prometheus, quoted
from gpuproof.monitoring.rules import seconds_to_fire, why_not_loaded
from gpuproof.outcome import CheckFailed, NotApplicable, NotVerified, Problem
from gpuproof.payload.protocol import STARTED
from gpuproof.site.values import show_duration
from gpuproof.waiting import wait_for
from gpuproof.workloads.bundle import Payload

POD_LABELS = ("exported_pod", "pod", "pod_name")


class IdleAlert:
    def __init__(self, pods: PodLauncher) -> None:
        self._pods, self._site, self._journal = pods, pods.site, pods.journal
        settings = pods.site.monitoring
        if not settings.expected:
            raise NotApplicable("the site file says that this cluster has no idle alert")
        if not settings.prometheus or not settings.idle_alert:
            raise NotVerified("set monitoring.prometheus.url and monitoring.idle_alert, or monitoring.expected to false")
        self.name = settings.idle_alert
        self._prometheus = Prometheus(settings.prometheus, pods.site.timeouts.request)

    def assert_loaded(self) -> None:
        rules = self._rules()
        if not rules:
            raise CheckFailed(why_not_loaded(self._pods.run.client, self.name))
        for rule in (rule for rule in rules if rule["health"] == "err"):
            summary = f"Prometheus cannot evaluate {self.name}"
            raise CheckFailed(Problem("rule-unhealthy", summary, "correct its expression", rule.get("lastError", "")))

    def start_pods(self) -> tuple[Cohort, Cohort]:
        """An idle pod and a busy one. The busy one starts first, so a rule that ignores load fires for it first."""
        claim = self._site.scale.claim.model_copy(update={"count": 1, "sharing": "none"})
        if self._deadline() > self._site.timeouts.pod_lifetime:
            raise NotVerified(f"{self.name} needs up to {show_duration(self._deadline())}; raise timeouts.pod_lifetime")
        if self._site.scale.claim.sharing not in (None, "none") or not any(
            pool.kind.satisfies(claim) for pool in self._pods.fleet().pools
        ):
            raise NotVerified(f"no exclusive {claim} exists, and a shared device's load cannot be attributed to one pod")
        for_idle, for_busy = self._pods.reserve(2, claim)
        busy = self._start_busy(for_busy)
        idle = self._pods.launch_on([for_idle])
        idle.assert_all_ready()
        return idle, busy

    def assert_fires_for(self, idle: Cohort) -> None:
        began, deadline = time.monotonic(), self._deadline()
        seen: dict[str, float] = {}

        def is_firing() -> bool:
            idle.assert_all_ready()
            for state in self._states(idle):
                seen.setdefault(state, time.monotonic() - began)
            return "firing" in seen

        def progress() -> str:
            return f"{'pending' if seen else 'inactive'}, due within {show_duration(deadline)}"

        fired = wait_for(self.name, is_firing, deadline, self._journal, state=progress, every=min(deadline / 60, 30))
        self._journal.record("alert", name=self.name, pod=idle.members[0].name, deadline=deadline, seconds_until=seen)
        if not fired:
            self._require_series(idle)
            self.assert_loaded()
            summary = f"{self.name} did not fire for an idle pod within {show_duration(deadline)}"
            advice = "run the rule's expression by hand; it must cover this kind of device and keep the pod's name"
            raise CheckFailed(self._about(idle, "alert-never-fires", summary, advice))

    def assert_silent_for(self, busy: Cohort) -> None:
        """Silence counts only from a control that is still at work and that Prometheus can see."""
        busy.assert_all_ready()
        self._require_series(busy)
        if "firing" in self._states(busy):
            summary = f"{self.name} fires for a pod that keeps its GPU busy: a false alarm"
            raise CheckFailed(self._about(busy, "rule-fires-on-busy", summary, "correct the rule's metric or threshold"))

    def _start_busy(self, seat: Seat) -> Cohort:
        busy = self._pods.launch_on([seat], Payload("busy", {"seconds": self._site.timeouts.pod_lifetime}))

        def is_working() -> bool:
            busy.assert_all_ready()
            return STARTED in read_log(busy.client, busy.members[0])

        if not wait_for("the busy control", is_working, self._site.timeouts.workload, self._journal, every=1):
            busy.fail_with({busy.members[0]: Finding("no-result", "did not begin to compute")})
        return busy

    def _rules(self) -> list[Object]:
        return [rule for rule in self._prometheus.rules() if rule["type"] == "alerting" and rule["name"] == self.name]

    def _deadline(self) -> float:
        everything = self._prometheus.rules()
        return max((seconds_to_fire(rule, everything) for rule in self._rules()), default=0) + self._site.timeouts.alert_margin

    def _states(self, cohort: Cohort) -> set[str]:
        alerts = (alert for rule in self._rules() for alert in rule.get("alerts") or [])
        return {alert["state"] for alert in alerts if cohort.members[0].pod_name in alert["labels"].values()}

    def _require_series(self, cohort: Cohort) -> None:
        pod = quoted(cohort.members[0].pod_name)
        if not self._prometheus.query(" or ".join(f'{{__name__=~"(?i)dcgm_.+", {label}={pod}}}' for label in POD_LABELS)):
            summary = "no GPU series in Prometheus is attributed to our pod"
            advice = "check that dcgm-exporter runs on the node, is scraped, and has DCGM_EXPORTER_KUBERNETES=true"
            raise CheckFailed(self._about(cohort, "no-pod-labels", summary, advice))

    def _about(self, cohort: Cohort, cause: str, summary: str, advice: str) -> Problem:
        member = cohort.members[0]
        expression = "; ".join(rule["query"] for rule in self._rules())
        return Problem(cause, f"{summary} ({cohort.kind_of(member).hardware})", advice, expression, [str(member.node)], [member.name])
