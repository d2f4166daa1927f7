"""Runs a load in stages, and compares each stage with what NVML and Prometheus report."""

from collections.abc import Iterator

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotApplicable, NotVerified, Problem, fail_on
from gpuproof.core.records import LoadRecord, LoadStage
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import DeviceKind
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.payload.protocol import STARTED
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.site.lifetimes import require_time_for
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import require_device

NVML = "NVML"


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
        self._prometheus.now()  # before five minutes are spent
        require_time_for(self._site, "monitoring.load.stage")
        # The pods idle while the last samples arrive, and a light stage can count as idle too.
        seconds = len(self._settings.percents) * self._settings.stage + self._site.timeouts.telemetry
        self._cluster.gate.require_consent(seconds)
        if not (placements := self._cluster.pods.reserve_one_of_each(_whole_or_slice, for_load=True)):
            raise NotVerified("no exclusive device exists, and a shared device's load cannot be attributed to one pod")
        cohort = self._cluster.pods.launch_on(placements).continue_after_failures()
        cohort.assert_distinct_devices()
        traces = cohort.each(lambda member: self._trace(cohort, member), "the stages", cohort.members)
        for trace in traces.values():
            self._journal.record(trace)
        return list(traces.values())

    @step
    def assert_reported_truly(self, traces: list[LoadRecord]) -> None:
        fail_on(problem for trace in traces for problem in self._problems(trace))

    def _trace(self, cohort: Cohort, member: Member) -> LoadRecord:
        settings = self._settings
        payload = Payload(
            "staged-load", {"percents": settings.percents, "seconds": settings.stage, "size": settings.size}
        )
        with cohort.commands.started(member, payload) as command:
            command.wait(self._site.timeouts.workload, lambda: STARTED in command.stdout)
            began = self._prometheus.now()
            result = cohort.commands.finish(command, payload, len(settings.percents) * settings.stage)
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
        for stage in trace.stages:
            for metric, samples in trace.samples.items():
                # A sample may show a moment up to one collection and one scrape earlier, so the nearest counts.
                during = (percent for at, percent in samples if stage.start < at <= stage.end + self._lag)
                stage.seen[metric] = min(during, key=lambda percent: abs(percent - stage.busy_percent), default=None)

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
            readings = [(stage.busy_percent, stage.seen[source]) for stage in trace.stages]
            if source != NVML and any(seen is None for _, seen in readings):
                self._journal.could_not_verify(f"{source} has no usable sample for some stages on {where}")
            wrong = [(busy, seen) for busy, seen in readings if seen is not None and abs(seen - busy) > tolerance]
            if wrong:
                listed = ", ".join(f"{seen:.0f}% at {busy:.0f}%" for busy, seen in wrong)
                summary = f"{source} misreads the load on {trace.device}, {trace.hardware}: {listed}"
                yield Problem("load-misreported", summary, nodes=[trace.node], subjects=[trace.device])


def _whole_or_slice(kind: DeviceKind) -> str | None:
    return None if not kind.is_exclusive else "MIG slice" if kind.is_slice else "whole GPU"
