"""Follows the site's own idle-GPU alert in Prometheus, for an idle pod and a busy control."""

import time

from gpuproof.fleet.devices import Seat
from gpuproof.launch.cohort import Cohort
from gpuproof.launch.evidence import read_log
from gpuproof.launch.members import Finding
from gpuproof.launch.pods import PodLauncher
from gpuproof.monitoring.prometheus import quoted
from gpuproof.monitoring.rules import AlertRule
from gpuproof.outcome import CheckFailed, NotVerified, Problem
from gpuproof.payload.protocol import STARTED
from gpuproof.site.values import show_duration
from gpuproof.waiting import wait_for
from gpuproof.workloads.bundle import Payload

POD_LABELS = ("exported_pod", "pod", "pod_name")


class IdleAlert(AlertRule):
    def __init__(self, pods: PodLauncher) -> None:
        super().__init__(pods.run.client, pods.site)
        self._pods, self._journal = pods, pods.journal

    def start_pods(self) -> tuple[Cohort, Cohort]:
        """An idle pod and a busy one. The busy one starts first, so a rule that ignores load fires for it first."""
        claim = self._site.scale.claim.model_copy(update={"count": 1, "sharing": "none"})
        if self.deadline() > self._site.timeouts.pod_lifetime:
            raise NotVerified(f"{self.name} needs up to {show_duration(self.deadline())}; raise timeouts.pod_lifetime")
        if self._site.scale.claim.sharing not in (None, "none") or not any(
            pool.kind.satisfies(claim) for pool in self._pods.fleet().pools
        ):
            raise NotVerified(
                f"no exclusive {claim} exists, and a shared device's load cannot be attributed to one pod"
            )
        for_idle, for_busy = self._pods.reserve(2, claim)
        busy = self._start_busy(for_busy)
        idle = self._pods.launch_on([for_idle])
        idle.assert_all_ready()
        return idle, busy

    def assert_fires_for(self, idle: Cohort) -> None:
        began, deadline = time.monotonic(), self.deadline()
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
            raise CheckFailed(
                self._about(busy, "rule-fires-on-busy", summary, "correct the rule's metric or threshold")
            )

    def _start_busy(self, seat: Seat) -> Cohort:
        busy = self._pods.launch_on([seat], Payload("busy", {"seconds": self._site.timeouts.pod_lifetime}))

        def is_working() -> bool:
            busy.assert_all_ready()
            return STARTED in read_log(busy.client, busy.members[0])

        if not wait_for("the busy control", is_working, self._site.timeouts.workload, self._journal, every=1):
            busy.fail_with({busy.members[0]: Finding("no-result", "did not begin to compute")})
        return busy

    def _states(self, cohort: Cohort) -> set[str]:
        alerts = (alert for rule in self._rules() for alert in rule.get("alerts") or [])
        return {alert["state"] for alert in alerts if cohort.members[0].pod_name in alert["labels"].values()}

    def _require_series(self, cohort: Cohort) -> None:
        pod = quoted(cohort.members[0].pod_name)
        if not self._prometheus.query(
            " or ".join(f'{{__name__=~"(?i)dcgm_.+", {label}={pod}}}' for label in POD_LABELS)
        ):
            summary = "no GPU series in Prometheus is attributed to our pod"
            advice = "check that dcgm-exporter runs on the node, is scraped, and has DCGM_EXPORTER_KUBERNETES=true"
            raise CheckFailed(self._about(cohort, "no-pod-labels", summary, advice))

    def _about(self, cohort: Cohort, cause: str, summary: str, advice: str) -> Problem:
        member = cohort.members[0]
        expression = "; ".join(rule["query"] for rule in self._rules())
        return Problem(
            cause,
            f"{summary} ({cohort.kind_of(member).hardware})",
            advice,
            expression,
            [str(member.node)],
            [member.name],
        )
