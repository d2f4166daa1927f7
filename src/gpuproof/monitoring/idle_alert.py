"""Follows the idle-GPU alert link by link, from the exporter to the receiver and back to quiet."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on, some
from gpuproof.core.records.monitoring import AlertReach, AlertRecord, AlertTimes
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.monitoring.alert_pods import BUSY, AlertPod, problem_with, start_alert_pods
from gpuproof.monitoring.delivery import Delivery
from gpuproof.monitoring.joins import Term, is_dcgm
from gpuproof.monitoring.prometheus import Json
from gpuproof.monitoring.quick import QuickCopy, copy_name
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.selection import Selection, Subject, left_out
from gpuproof.monitoring.spelling import UTILIZATION, label_value, usual_name
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.site import Site
from gpuproof.site.lifetimes import require_lifetime
from gpuproof.site.values import show_duration

LEAST_BUSY_PERCENT = 5
LOOKS = 60  # in one wait; OpenShift asks for no more than a query each 30 s


def planned_firing(rule: AlertRule, site: Site, run_id: str) -> tuple[float, list[Json]]:
    """How long the check may keep pods idle, and the rules that it fires on purpose."""
    timeouts, settings = site.timeouts, site.monitoring
    other_links = 2 * timeouts.telemetry + timeouts.alert_margin + (timeouts.delivery if settings.delivery_log else 0)
    if not settings.quick.enabled:
        return rule.deadline() + other_links, rule.rules()
    copies = [{"name": copy_name(rule.name, run_id), "labels": each.get("labels")} for each in rule.rules()]
    return 2 * settings.quick.window + timeouts.alert_margin + other_links, copies


class IdleAlert:
    """The `idle_alert` fixture. Its methods follow the chain, and are called in order."""

    def __init__(self, cluster: Cluster, rule: AlertRule) -> None:
        self._cluster, self._site, self._journal = cluster, cluster.site, cluster.journal
        self._rule = self._original = rule
        self._telemetry = Telemetry(cluster, rule.prometheus)
        self._pods: list[AlertPod] = []
        self._pod_labels: dict[str, str] = {}  # for each pod, the label that names it
        self._began = time.monotonic()
        self._reach: AlertReach | None = None

    @step
    def assert_loaded(self) -> None:
        self._original.assert_loaded()

    @step
    def start_pods(self) -> tuple[list[AlertPod], list[AlertPod]]:
        """The idle pods, and the busy controls."""
        gate = self._cluster.gate
        copy = QuickCopy(gate.run, self._original) if self._site.monitoring.quick.enabled else None
        shortened = copy.plan() if copy else []
        gate.require_consent(*planned_firing(self._original, self._site, gate.run.id))
        if copy:
            self._rule = copy
            copy.install(shortened, self._journal)
        require_lifetime(self._site, self._rule.name, self._rule.deadline())
        self._pods = start_alert_pods(self._cluster)
        self._began = time.monotonic()
        return [each for each in self._pods if each.form != BUSY], [each for each in self._pods if each.form == BUSY]

    @step
    def assert_measured(self, idle: list[AlertPod], busy: list[AlertPod]) -> None:
        """Each has series under its own name, and the busy ones read as busy."""
        labels = self._pod_labels

        def attributed(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            labels.update(self._telemetry.attribution([each.pod for each in waiting]))
            return (each for each in waiting if each.pod in labels)

        if unnamed := self._await("attributed", idle + busy, attributed, self._site.timeouts.telemetry):
            self._telemetry.assert_exported(self._cluster.read_fleet(), {str(each.member.node) for each in unnamed})
            summary = "the attribution link is broken: the node has GPU series, but none names our pod"
            raise CheckFailed(problem_with(unnamed, "no-pod-labels", summary))
        self._journal.note(f"GPU series name a pod in the label {some(sorted(set(labels.values())))}.")
        self._assert_read_as_busy(busy, labels)

    @step
    def assert_fires_for(self, idle: list[AlertPod]) -> None:
        self._assert_selected(idle)

        def firing(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            states = self._rule.states()
            for each in (each for each in waiting if "pending" in states.get(each.pod, ())):
                each.seconds_until.setdefault("pending", time.monotonic() - self._began)
            return (each for each in waiting if "firing" in states.get(each.pod, ()))

        deadline = self._rule.deadline()
        if late := self._await("firing", idle, firing, deadline):
            self._rule.assert_loaded()
            state = "stayed pending" if all("pending" in each.seconds_until for each in late) else "did not fire"
            summary = f"{self._rule.name} {state} for {show_duration(deadline)} on"
            if self._rule is not self._original:
                raise NotVerified(f"{summary} {some(map(str, late))}; not every rule can be shortened")
            raise CheckFailed(self._about_the_rule(late, "alert-never-fires", summary))

    @step
    def assert_silent_for(self, busy: list[AlertPod]) -> None:
        """Silence counts only from controls that are still at work and that Prometheus can see."""
        # A control's series can begin a collection later than an idle pod's, and its alert with them.
        settled = time.monotonic() + self._site.timeouts.telemetry / 2

        def decided(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            states, is_late = self._rule.states(), time.monotonic() >= settled
            return (
                each for each in waiting if "firing" in states.get(each.pod, ()) or (is_late and each.pod not in states)
            )

        if pending := self._await("silent", busy, decided, self._rule.deadline()):
            raise NotVerified(f"{self._rule.name} stays pending for the busy {some(map(str, pending))}")
        if unseen := {each.pod for each in busy} - self._telemetry.attribution([each.pod for each in busy]).keys():
            raise NotVerified(f"the series of {some(sorted(unseen))} are gone, so the alert's silence proves nothing")
        states = self._rule.states()
        if alarmed := [each for each in busy if "firing" in states.get(each.pod, ())]:
            summary = f"{self._rule.name} gives a false alarm, for a pod that keeps its GPU busy"
            for each in alarmed:
                del each.seconds_until["silent"]
            raise CheckFailed(self._about_the_rule(alarmed, "rule-fires-on-busy", summary))

    @step
    def assert_reaches_a_receiver(self, idle: list[AlertPod]) -> None:
        try:
            manager = self._rule.alertmanager
            if manager and manager.receivers_of(self._rule.rules()) != manager.receivers_of(self._original.rules()):
                raise NotVerified(f"Alertmanager routes {self._original.name} by name, so its copy goes elsewhere")
            self._reach = Delivery(self._rule, self._cluster, self._await).follow(idle)
        except NotVerified as reason:
            self._journal.raise_if_interrupted()
            self._journal.could_not_verify(str(reason))

    @step
    def assert_resolves(self, idle: list[AlertPod]) -> None:
        """Remove the pods; their alerts must then end."""
        if self._cluster.gate.keep:
            raise NotVerified("with --keep the pods stay, so the alert cannot resolve")
        self._cluster.pods.close()

        def quiet(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            self._rule.assert_loaded()  # a rule that has gone is quiet too
            states = self._rule.states()
            return (each for each in waiting if each.pod not in states)

        deadline = self._rule.resolve_deadline()
        if stuck := self._await("resolved", idle, quiet, deadline, needs_pods=False):
            summary = f"{self._rule.name} still fires {show_duration(deadline)} after the pod was deleted"
            raise CheckFailed(problem_with(stuck, "alert-never-resolves", summary))

    def close(self) -> None:
        if isinstance(self._rule, QuickCopy):
            self._rule.remove()
        if self._pods:
            pods = [
                AlertTimes(each.pod, str(each.member.node), each.kind.hardware, each.form, each.seconds_until)
                for each in self._pods
            ]
            is_quick = self._rule is not self._original
            self._journal.record(AlertRecord(name=self._original.name, quick=is_quick, reach=self._reach, pods=pods))

    def _await(
        self,
        link: str,
        pods: list[AlertPod],
        passing: Callable[[list[AlertPod]], Iterable[AlertPod]],
        deadline: float,
        *,
        needs_pods: bool = True,
    ) -> list[AlertPod]:
        """Return those that have not passed the link in time."""
        waiting, next_look = list(pods), 0.0

        def have_passed() -> bool:
            nonlocal next_look
            if needs_pods:
                self._assert_alive()
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + min(deadline / LOOKS, 30)
                for each in list(passing(waiting)):
                    each.seconds_until[link] = time.monotonic() - self._began
                    waiting.remove(each)
            return not waiting

        def progress() -> str:
            return f"{len(pods) - len(waiting)} of {len(pods)} {link}, due within {show_duration(deadline)}"

        wait_for(self._rule.name, have_passed, deadline, self._journal, state=progress)
        return waiting

    def _assert_alive(self) -> None:
        for cohort in {each.cohort for each in self._pods}:
            cohort.assert_all_ready()

    def _assert_read_as_busy(self, busy: list[AlertPod], labels: dict[str, str]) -> None:
        timeout, peaks = self._site.timeouts.telemetry, dict[AlertPod, dict[str, float | None]]()

        def active(waiting: list[AlertPod]) -> Iterable[AlertPod]:
            for each in waiting:
                samples = self._telemetry.activity(labels[each.pod], each.pod, timeout)
                peaks[each] = {metric: max((p for _, p in known), default=None) for metric, known in samples.items()}
                if peaks[each] and all((peak or 0) >= LEAST_BUSY_PERCENT for peak in peaks[each].values()):
                    yield each

        problems = []
        for each in self._await("active", busy, active, timeout):
            if stuck := [name for name, peak in peaks[each].items() if peak is not None and peak < LEAST_BUSY_PERCENT]:
                each.cohort.probe_devices()
                device = some(device["uuid"] for device in each.member.devices or [])
                summary = f"{' and '.join(stuck)} reads idle for {device}, which is busy"
                problems.append(problem_with([each], "profiling-stuck", summary))
            else:
                summary = "Prometheus has no reading of activity, or only NaN and DCGM's sentinels"
                problems.append(problem_with([each], "no-activity-metric", summary))
        fail_on(problems)

    def _assert_selected(self, idle: list[AlertPod]) -> None:
        """A rule that lacks a series of a pod cannot fire for it, so there is no need to wait."""
        subjects = {
            each: Subject(each.pod, each.member.namespace, label, self._telemetry.labels_of(label, each.pod))
            for each in idle
            if (label := self._pod_labels.get(each.pod))
        }
        look, against = Selection(self._rule.prometheus), dict[AlertPod, list[Term]]()

        def is_settled() -> bool:
            nonlocal look
            look = Selection(self._rule.prometheus)
            for each, subject in subjects.items():
                against[each] = self._original.terms_against(partial(look.keeps_out, subject))
            # kube-state-metrics can show a pod later than the exporter does.
            return all(is_dcgm(term.selector) for terms in against.values() for term in terms)

        timeout = self._site.timeouts.telemetry / 2
        wait_for("kube-state-metrics to show the pods", is_settled, timeout, self._journal, every=timeout / 4)
        broken, reasons = dict[AlertPod, list[Term]](), list[str]()
        for each, terms in against.items():
            remedies = {term: look.remedy(subjects[each], term) for term in terms}
            reasons += [left_out(self._original.name, term, remedy) for term, remedy in remedies.items() if remedy]
            # The rule is at fault only if it would still miss the pod once the site file is mended.
            faulty = {term for term, remedy in remedies.items() if not remedy}
            if faulty and (still := self._original.terms_against(faulty.__contains__)):
                broken[each] = still
        fail_on([self._blind_spot(broken, look)] if broken else [])
        if reasons:
            raise NotVerified(reasons[0])

    def _blind_spot(self, blind: dict[AlertPod, list[Term]], look: Selection) -> Problem:
        selectors = list(dict.fromkeys(term.selector for terms in blind.values() for term in terms))
        name, listed = self._original.name, " or ".join(selector.text for selector in selectors)
        series = [labels for selector in selectors for labels in look.series(selector.text)]
        sees_whole = any(not label_value(labels, "GPU_I_ID") for labels in series)
        if (
            all(each.kind.is_slice for each in blind)
            and all(map(is_dcgm, selectors))
            and (sees_whole or all(usual_name(selector.name) == UTILIZATION for selector in selectors))
        ):
            return problem_with(list(blind), "rule-blind-to-mig", f"{name} is blind to MIG", f"no slice has {listed}")
        summary = f"{name} reads {listed}, which matches {'none of our series' if series else 'nothing'}"
        return problem_with(list(blind), "rule-matches-nothing", summary)

    def _about_the_rule(self, pods: list[AlertPod], cause: str, summary: str) -> Problem:
        return problem_with(pods, cause, summary, "; ".join(rule["query"] for rule in self._original.rules()))
