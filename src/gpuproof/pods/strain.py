"""How the cluster itself fares under a launch, against how it was before."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified, Problem, some
from gpuproof.core.records.launching import ApiLatency, ClusterRecord
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden, KubeError, NotFromKubernetes, Unreachable
from gpuproof.kube.jupyterhub import HUB_ITSELF
from gpuproof.kube.kinds import JOB, POD, Object, condition_of, name_of
from gpuproof.kube.run import RUN_LABEL, Run
from gpuproof.kube.watch import Watch

PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
SECONDS_BETWEEN_ALERT_QUERIES = 30  # as OpenShift asks

CriticalAlerts = Callable[[], set[str]]


class Strain:
    """Samples the API server, the controllers, the nodes and the alerts, and holds them to `limits`."""

    def __init__(self, run: Run, fleet: Fleet, journal: Journal, critical_alerts: CriticalAlerts | None) -> None:
        self._run, self._limits, self._journal = run, run.site.limits, journal
        self._client: Client = run.client.variant(patience=0)
        self._latencies: list[float] = []
        self._recent: deque[float] = deque(maxlen=5)
        self._restarts_before: dict[str, int] = {}
        self._crashing_before: set[str] = set()
        self._restarts: dict[str, int] = {}
        self._pressure_before = _pressure(list(fleet.nodes.values()))
        self._critical_alerts, self._alerts_asked = critical_alerts, 0.0
        self._alerts_seen: set[str] = set()
        self._alerts_before: set[str] | None = None
        self._alerts_are_known = False
        self._watches: list[Watch] = []

    def start(self) -> None:
        run, journal = self._run, self._journal
        self._alerts_before = self._first_alerts()
        self._alerts_are_known = self._alerts_before is not None
        run.client.traffic.forget_refusals()
        namespaces = [*self._limits.controller_namespaces, run.site.notebooks.applications_namespace]
        selectors = dict.fromkeys(namespaces, f"!{RUN_LABEL}")
        if hub := run.site.notebooks.used_hub:
            selectors[hub.namespace] = HUB_ITSELF  # students' pods are there too
        for namespace, selector in selectors.items():
            try:
                self._watches.append(Watch(run.client, POD, namespace, self._controller, selector).start())
            except Forbidden:
                journal.could_not_verify(f"no permission to watch the controllers in {namespace}")
        self.sample()

    @property
    def error(self) -> Exception | None:
        """Why a watch of the controllers is not following them, if one is not."""
        return next((error for watch in self._watches if (error := watch.error) is not None), None)

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def sample(self) -> None:
        began = time.monotonic()
        try:
            self._client.get(JOB, self._run.site.namespace, self._run.prefix)
        except (Unreachable, NotFromKubernetes):
            return  # the runner's own network may be at fault
        except KubeError:
            if time.monotonic() - began < self._limits.api_latency:
                return  # a quick refusal is no measure of latency
        self._latencies.append(time.monotonic() - began)
        self._recent.append(self._latencies[-1])

    def problems(self, nodes: list[Object], *, last: bool) -> Iterator[Problem]:
        limits, recent = self._limits, list(self._recent)
        if len(recent) == self._recent.maxlen and (latency := statistics.median(recent)) > limits.api_latency:
            yield Problem("api-strain", f"the API server takes {latency:.2g}s to answer, over limits.api_latency")
        if (share := self._client.traffic.refused_share()) > limits.api_error_share:
            summary = f"the API server refused {share:.0%} of the last 100 requests"
            yield Problem("api-strain", summary, words=self._client.traffic.last_refusal)
        restarted = self._restarted()
        if sum(restarted.values()) > limits.controller_restarts:
            summary = f"a shared controller restarted under the launch: {some(restarted)}"
            yield Problem("controller-strain", summary, subjects=list(restarted))
        pressure = _pressure(nodes) - self._pressure_before
        if len(pressured := sorted({node for node, _ in pressure})) > limits.pressured_nodes:
            kinds = some(sorted({kind for _, kind in pressure}))
            yield Problem("node-pressure", f"nodes came under {kinds} during the launch", nodes=pressured)
        if self._alerts_before is not None and (
            last or time.monotonic() - self._alerts_asked > SECONDS_BETWEEN_ALERT_QUERIES
        ):
            self._look_for_new_alerts(last=last)
        if len(new := self._new_alerts()) > limits.critical_alerts:
            yield Problem("critical-alert", f"critical alerts began to fire during the launch: {some(new)}")

    def as_record(self) -> ClusterRecord:
        latencies = list(self._latencies)
        return ClusterRecord(
            api_latency=ApiLatency(latencies[0], statistics.median(latencies), max(latencies)) if latencies else None,
            controllers_watched=len(self._restarts),
            restarts=self._restarted(),
            new_critical_alerts=self._new_alerts() if self._alerts_are_known else None,
        )

    def _new_alerts(self) -> list[str]:
        return sorted(self._alerts_seen - (self._alerts_before or set()))

    def _restarted(self) -> dict[str, int]:
        grown = {name: count - self._restarts_before[name] for name, count in list(self._restarts.items())}
        return {name: count for name, count in grown.items() if count > 0}

    def _controller(self, pod: Object, gone: bool, at: float) -> None:
        name = f"{pod['metadata']['namespace']}/{name_of(pod)}"
        count = sum(status["restartCount"] for status in pod["status"].get("containerStatuses", []))
        if name not in self._restarts_before and count and condition_of(pod, "Ready").get("status") != "True":
            self._crashing_before.add(name)
        self._restarts_before.setdefault(name, count)
        if name not in self._crashing_before:
            self._restarts[name] = count

    def _first_alerts(self) -> set[str] | None:
        if not self._critical_alerts:
            self._journal.note("Critical alerts were not watched: the site file names no Prometheus.")
            return None
        try:
            return self._ask_for_alerts()
        except NotVerified as reason:
            self._journal.could_not_verify(f"critical alerts were not watched: {reason}")
            return None

    def _look_for_new_alerts(self, *, last: bool) -> None:
        try:
            firing = self._ask_for_alerts()
        except NotVerified as reason:
            if last:
                self._alerts_are_known = False
                self._journal.could_not_verify(f"critical alerts could not be read after the launch: {reason}")
            else:
                self._journal.note(f"Critical alerts could not be read for a part of the launch: {reason}.")
        else:
            self._alerts_seen |= firing

    def _ask_for_alerts(self) -> set[str]:
        assert self._critical_alerts
        self._alerts_asked = time.monotonic()
        return self._critical_alerts()


def _pressure(nodes: list[Object]) -> set[tuple[str, str]]:
    return {
        (name_of(node), kind)
        for node in nodes
        for kind in PRESSURES
        if condition_of(node, kind).get("status") == "True"
    }
