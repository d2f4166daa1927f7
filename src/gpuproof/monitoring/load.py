"""Runs a load in stages, and compares each stage with what NVML and Prometheus report."""

import math
from collections.abc import Iterator

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_on
from gpuproof.core.records.monitoring import LoadRecord, LoadStage
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import DeviceKind
from gpuproof.monitoring.spelling import ENGINE
from gpuproof.monitoring.telemetry import Telemetry, parts_of, usual_gap
from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.site.lifetimes import require_lifetime
from gpuproof.site.monitoring import Load
from gpuproof.site.values import show_duration
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import require_device

NVML = "NVML"


def stage_seconds(settings: Load, scrape: float | None) -> float:
    """Long enough for one scrape to show that stage alone.

    From Hopper on, a profiling metric is the mean of one collection, so a stage's first one blends in the stage before.
    """
    collection = settings.stage / 2
    return collection * (1 + max(math.ceil((scrape or 0) / collection - 0.1), 1))


class StagedLoad:
    """The `staged_load` fixture."""

    def __init__(self, cluster: Cluster, telemetry: Telemetry) -> None:
        self._cluster, self._site, self._journal = cluster, cluster.site, cluster.journal
        self._settings = cluster.site.monitoring.load
        self._telemetry, self._prometheus = telemetry, telemetry.prometheus

    def run(self) -> list[LoadRecord]:
        """On one whole GPU and one slice, where the fleet has them."""
        if self._site.device == "cpu":
            raise NotApplicable("the site file asks for the CPU")
        scrape = self._telemetry.scrape_interval()
        stage = stage_seconds(self._settings, scrape)
        require_lifetime(self._site, "monitoring.load.stage", len(self._settings.percents) * stage)
        if scrape and stage > self._settings.stage:
            self._journal.note(
                f"Each stage lasts {show_duration(stage)}, since GPUs are scraped every {show_duration(scrape)}."
            )
        # The pods idle while the last samples arrive, and a light stage can count as idle too.
        seconds = len(self._settings.percents) * stage + self._site.timeouts.telemetry
        self._cluster.gate.require_consent(seconds)
        if not (placements := self._cluster.pods.reserve_one_of_each(_whole_or_slice, for_load=True)):
            raise NotVerified("no exclusive device exists, and a shared device's load cannot be attributed to one pod")
        cohort = self._cluster.pods.launch_on(placements).continue_after_failures()
        cohort.assert_distinct_devices()
        traces = cohort.each(lambda member: self._trace(cohort, member, stage), "the stages", cohort.members)
        for trace in traces.values():
            self._journal.record(trace)
        return list(traces.values())

    @step
    def assert_reported_truly(self, traces: list[LoadRecord]) -> None:
        fail_on(problem for trace in traces for problem in self._problems(trace))

    def _trace(self, cohort: Cohort, member: Member, seconds: float) -> LoadRecord:
        settings = self._settings
        payload = Payload("staged-load", {"percents": settings.percents, "seconds": seconds, "size": settings.size})
        with cohort.commands.started(member, payload) as command:
            command.wait(self._site.timeouts.workload, lambda: STARTED in command.stdout)
            began = self._prometheus.now()
            result = cohort.commands.finish(command, payload, len(settings.percents) * seconds)
        require_device(result, "cuda")
        stages = [
            LoadStage(each["percent"], each["start"], each["end"], each["busy_percent"], {NVML: each["nvml_percent"]})
            for each in result["stages"]
        ]
        assert member.devices
        uuid = member.devices[0]["uuid"]
        trace = LoadRecord(node=str(member.node), hardware=cohort.kind_of(member).hardware, device=uuid, stages=stages)
        self._add_samples(trace, member.pod_name, began)
        return trace

    def _add_samples(self, trace: LoadRecord, pod: str, began: float) -> None:
        timeout, length = self._site.timeouts.telemetry, trace.stages[-1].end

        def have_arrived() -> bool:
            label = self._telemetry.attribution([pod]).get(pod)
            found = self._telemetry.percents(label, pod, self._prometheus.now() - began) if label else {}
            trace.samples = {metric: [(at - began, percent) for at, percent in each] for metric, each in found.items()}
            return bool(found) and all(each and each[-1][0] >= length + self._lag for each in trace.samples.values())

        wait_for("the last samples", have_arrived, timeout, self._journal, every=timeout / 15)
        self.match_samples(trace)

    def match_samples(self, trace: LoadRecord) -> None:
        """A sample may show a moment up to one collection and one scrape earlier, so the nearest counts."""
        for metric, samples in trace.samples.items():
            for scale in (1, _parts(trace, metric), 1):  # if neither fits, the report shows the plain readings
                for stage in trace.stages:
                    during = (percent for at, percent in samples if stage.start < at <= stage.end + self._lag)
                    stage.seen[metric] = min(
                        during, key=lambda seen: abs(scale * seen - stage.busy_percent), default=None
                    )
                if not self._misread(trace, metric, scale):
                    break

    def _misread(self, trace: LoadRecord, source: str, scale: int) -> list[tuple[float, float]]:
        readings = ((stage.busy_percent, stage.seen[source]) for stage in trace.stages)
        tolerance = self._settings.tolerance
        return [(busy, seen) for busy, seen in readings if seen is not None and abs(scale * seen - busy) > tolerance]

    @property
    def _lag(self) -> float:
        return self._settings.stage * 0.75

    def _problems(self, trace: LoadRecord) -> Iterator[Problem]:
        tolerance, where = self._settings.tolerance, f"{trace.device} on {trace.node}"
        if missed := [stage for stage in trace.stages if abs(stage.busy_percent - stage.percent) > tolerance]:
            self._journal.could_not_verify(f"the load on {where} missed {missed[0].percent:g}%; raise pods.cpu")
        if not trace.samples:
            self._journal.could_not_verify(f"Prometheus has no series of our pod's activity on {where}")
        for source in trace.stages[0].seen:
            if source != NVML and any(stage.seen[source] is None for stage in trace.stages):
                self._journal.could_not_verify(f"{source} has no usable sample for some stages on {where}")
            if not (wrong := self._misread(trace, source, 1)):
                continue
            parts, scrape = _parts(trace, source), usual_gap(at for at, _ in trace.samples.get(source, []))
            needed = stage_seconds(self._settings, scrape)
            if not self._misread(trace, source, parts):
                self._journal.note(
                    f"On {trace.hardware}, {source} reads 1/{parts} of the load. Set thresholds with that in mind."
                )
            elif scrape and needed > 1.1 * min(stage.end - stage.start for stage in trace.stages):
                self._journal.could_not_verify(
                    f"{source} has a sample only every {show_duration(scrape)} on {where}, too few to compare with "
                    f"each stage; set monitoring.load.stage to {show_duration(2 * scrape)}"
                )
            else:
                listed = ", ".join(f"{seen:.0f}% at {busy:.0f}%" for busy, seen in wrong)
                summary = f"{source} misreads the load on {trace.device}, {trace.hardware}: {listed}"
                yield Problem("load-misreported", summary, nodes=[trace.node], subjects=[trace.device])


def _parts(trace: LoadRecord, source: str) -> int:
    return (source == ENGINE and parts_of(trace.hardware.partition(" MIG ")[2])) or 1


def _whole_or_slice(kind: DeviceKind) -> str | None:
    return None if not kind.is_exclusive else "MIG slice" if kind.is_slice else "whole GPU"
