"""Runs the detections over a period."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from gpuproof.audit.activity import GpuActivity
from gpuproof.audit.data import AuditData, Detection, Finding
from gpuproof.audit.detections import DETECTIONS
from gpuproof.audit.detections.gpus import ACTIVITY
from gpuproof.audit.live import Live, is_in_scope, matches
from gpuproof.audit.totals import GpuHours, gpu_hours
from gpuproof.audit.usage import PodUse, Usage, user_series
from gpuproof.core.outcome import InputError
from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import discover
from gpuproof.kube.client import Client
from gpuproof.monitoring.period import Period
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.spelling import learn_spelling
from gpuproof.monitoring.telemetry import HEADROOM, parts_of
from gpuproof.site import Site

AUDIT_VERSION = 1
QUERY_SECONDS = 130  # Prometheus itself gives up after 120
OUR_PODS = re.compile(r"gp-[a-z0-9]{8}-[a-z0-9]{4}-\d+(-0)?")


@dataclass
class Section:
    """What one detection found, and the jobs that it could not judge."""

    name: str
    title: str
    is_listing: bool
    findings: list[Finding] = field(default_factory=list)
    more: int = 0  # beyond the top
    cannot_tell: dict[str, str] = field(default_factory=dict)


@dataclass
class Review:
    """The result of an audit, from which every output format is made."""

    cluster: str
    simulated: bool
    start: float
    end: float
    pods: int = 0
    totals: list[GpuHours] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    missing: dict[str, list[str]] = field(default_factory=dict)  # each metric, with the detections that it disables
    notes: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    version: int = AUDIT_VERSION


def cluster_name(site: Site) -> str:
    return site.name or site.context or "the cluster"


class Reviewer:
    """Runs detections over the period that ends now."""

    def __init__(self, site: Site, client: Client, seconds: float) -> None:
        self._site, self._client, self._seconds = site, client, seconds
        self._live = Live(client, site.audit)
        self._present: dict[str, bool] = {}

    @cached_property
    def prometheus(self) -> Prometheus:
        if not self._site.monitoring.prometheus:
            raise InputError("the audit needs monitoring.prometheus in the site file")
        client = self._client.variant()
        client.timeout = max(client.timeout, QUERY_SECONDS)
        return Prometheus(self._site.monitoring.prometheus, client)

    @cached_property
    def now(self) -> float:
        return self.prometheus.newest()

    @cached_property
    def gpus(self) -> GpuActivity | None:
        """None if no pod held a GPU in the period."""
        spelling = learn_spelling(self._period)
        return GpuActivity(self.prometheus, spelling) if spelling else None

    def review(self, names: list[str], choose: Callable[[PodUse], bool] | None = None) -> Review:
        """`choose` replaces the site's own idea of which pods are audited."""
        site = self._site
        review = Review(cluster_name(site), site.simulated, self.now - self._seconds, self.now)
        pods = [pod for pod in self._pods if (choose or self._is_audited)(pod)] if names else []
        review.pods, review.totals = len(pods), gpu_hours(pods)
        for detection in (DETECTIONS[name] for name in names):
            # Without it, every user would be taken for their namespace, and mailed as that.
            users = [user_series(site.audit.user_label)[1]] if site.audit.user_label and detection.needs else []
            lacking = [metric for metric in (*detection.needs, *users) if not self._has(metric)]
            for metric in lacking:
                review.missing.setdefault(metric, []).append(detection.name)
            if not lacking:
                review.sections.append(self._run(detection, pods))
        oldest = self.now - min((pod.began for pod in self._pods), default=0) if names else self._seconds
        if oldest < 0.9 * self._seconds:
            review.notes.append(f"Prometheus' data goes back only {oldest / 86400:.1f} days.")
        return review

    def _run(self, detection: Detection, pods: list[PodUse]) -> Section:
        settings = getattr(self._site.audit, detection.name.replace("-", "_"))
        in_scope = [pod for pod in pods if is_in_scope(settings, pod.namespace, pod.node, pod.user)]
        data = AuditData(
            in_scope,
            self._fleet,
            self._live,
            self._usage,
            self.gpus,
            self.now,
            self._seconds,
            self._site.audit.least_coverage,
        )
        section = Section(detection.name, detection.title, detection.is_listing, cannot_tell=data.cannot_tell)
        found = [finding for finding in detection.find(data, settings) if finding.hours >= settings.least_hours]
        for unit in dict.fromkeys(finding.unit for finding in found):
            alike = [finding for finding in found if finding.unit == unit]
            ranked = alike if detection.is_listing else sorted(alike, key=lambda finding: -finding.hours)
            section.findings += ranked[: settings.top]
        for finding in section.findings:
            finding.advice = finding.advice or detection.advice
        section.more = len(found) - len(section.findings)
        return section

    @cached_property
    def _period(self) -> Period:
        return Period(self.prometheus, self._seconds, self.now)

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self._period, self.gpus)

    @cached_property
    def _fleet(self) -> Fleet:
        return discover(self._client, self._site)

    @cached_property
    def _pods(self) -> list[PodUse]:
        pods = self._usage.pods(self._site.audit.user_label)
        kinds = {pool.node: pool.kind for pool in self._fleet.pools if pool.kind.resource == "nvidia.com/gpu"}
        for pod in (pod for pod in pods if pod.devices and pod.node in kinds):
            pod.is_shared |= not kinds[pod.node].is_exclusive
            pod.profile = pod.profile or (kinds[pod.node].profile if kinds[pod.node].is_slice else "")
        self._mark_unknown_scales(pods)
        return pods

    def _mark_unknown_scales(self, pods: list[PodUse]) -> None:
        """A kind of slice is known to read up to 1 once any pod on it has read well above 1/g."""
        models = {pool.node: pool.kind.model for pool in self._fleet.pools}
        kinds = {pod: (models.get(pod.node, pod.node), pod.profile) for pod in pods}
        parts = {pod: parts_of(pod.profile) or 1 for pod in pods}
        known = {kinds[pod] for pod in pods if pod.used.get("peak_activity", 0) * parts[pod] > HEADROOM}
        for pod in (pod for pod in pods if kinds[pod] not in known):
            pod.may_read_low_by = parts[pod]

    def _has(self, metric: str) -> bool:
        if metric not in self._present:
            name = self.gpus.spelling.name(metric) if self.gpus else metric
            self._present[metric] = self.gpus is not None if metric == ACTIVITY else self._period.has(name)
        return self._present[metric]

    def _is_audited(self, pod: PodUse) -> bool:
        settings = self._site.audit
        return not (
            pod.hours * 3600 < settings.least_run_time
            or matches(pod.namespace, settings.excluded_namespaces)
            or OUR_PODS.fullmatch(pod.name)
        )
