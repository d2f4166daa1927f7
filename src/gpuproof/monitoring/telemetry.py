"""dcgm-exporter's series, in whichever spelling this cluster has them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, some
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import POD, name_of
from gpuproof.monitoring.prometheus import Json, Prometheus, quoted

POD_LABELS = ("exported_pod", "pod", "pod_name")
HOST_LABELS = ("Hostname", "hostname", "node", "kubernetes_node")
# What each reads when the device is always busy. A slice has no GPU_UTIL.
FULL_SCALE = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1, "dcgm_gpu_utilization": 100}
# It tells busy from idle, but it is a share of the multiprocessors, not of the time, so the staged load ignores it.
SM_ACTIVE = "DCGM_FI_PROF_SM_ACTIVE"
SIGNS_OF_LIFE = "|".join([*FULL_SCALE, SM_ACTIVE, "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_FB_USED"])
HEADROOM = 1.05

Samples = dict[str, list[tuple[float, float]]]


def as_percent(metric: str, text: str) -> float | None:
    """None for NaN and for DCGM's sentinels, which are huge numbers that mean "unknown"."""
    share = float(text) / (1 if metric == SM_ACTIVE else FULL_SCALE[metric])
    return 100 * share if 0 <= share <= HEADROOM else None


def selector(metrics: str, label: str, pod: str) -> str:
    return f"{{__name__=~{quoted(metrics)}, {label}={quoted(pod)}}}"


class Telemetry:
    """Reads dcgm-exporter's series from Prometheus."""

    def __init__(self, cluster: Cluster, prometheus: Prometheus) -> None:
        self.prometheus, self._client, self._journal = prometheus, cluster.client, cluster.journal
        self._timeout = cluster.site.timeouts.telemetry

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls(cluster, Prometheus.of(cluster.site, cluster.client))

    @step
    def assert_exported(self, fleet: Fleet, nodes: set[str] | None = None) -> None:
        wanted = nodes or {pool.node for pool in fleet.intended}
        if not wanted:
            raise NotVerified("no node offers a GPU")
        seen, unplaced = set[str](), list[Json]()

        def are_all_there() -> bool:
            names = ", ".join([*HOST_LABELS, "pod", "instance"])
            series = self.prometheus.query(f"count by ({names}) ({{__name__=~{quoted(SIGNS_OF_LIFE)}}})")
            aliases = self._aliases(fleet)
            homes = [_node_of(each["metric"], aliases) for each in series]
            seen.update(filter(None, homes))
            unplaced[:] = [each["metric"] for each, home in zip(series, homes, strict=True) if not home]
            return wanted <= seen

        if wait_for("the exporters", are_all_there, self._timeout, self._journal, every=self._timeout / 5):
            return
        silent = sorted(wanted - seen)
        if unplaced:
            raise NotVerified(f"no GPU series names {some(silent)}, but some name no node that we know: {unplaced[0]}")
        summary = f"the exporter link is broken: Prometheus has no GPU series from {len(silent)} of {len(wanted)} nodes"
        raise CheckFailed(Problem("exporter-down", summary, nodes=silent))

    def attribution(self, pods: list[str]) -> dict[str, str]:
        """For each of these pods that has series, the label that holds its name."""
        names = quoted("|".join(map(re.escape, pods)))
        asked = (
            f"count by ({label}) ({{__name__=~{quoted(SIGNS_OF_LIFE)}, {label}=~{names}}})" for label in POD_LABELS
        )
        series = self.prometheus.query(" or ".join(asked))
        return {pod: label for each in series for label, pod in each["metric"].items() if pod in pods}

    def activity(self, label: str, pod: str, seconds: float) -> Samples:
        """As `percents`, or from SM_ACTIVE where the exporter has no other reading."""
        samples = self.percents(label, pod, seconds)
        return samples if any(samples.values()) else self.percents(label, pod, seconds, [SM_ACTIVE])

    def percents(self, label: str, pod: str, seconds: float, metrics: Iterable[str] = FULL_SCALE) -> Samples:
        """Each activity metric's recent samples for a pod, as times and percents. Unknown ones are left out."""
        samples: Samples = defaultdict(list)
        for series in self.prometheus.query(f"{selector('|'.join(metrics), label, pod)}[{round(seconds) + 1}s]"):
            metric = series["metric"]["__name__"]
            known = ((float(at), as_percent(metric, text)) for at, text in series.get("values", []))
            samples[metric] += [(at, percent) for at, percent in known if percent is not None]
        return {metric: sorted(known) for metric, known in samples.items()}

    def _aliases(self, fleet: Fleet) -> dict[str, str]:
        """Old exporters give their pod's name as the host, and some give none."""
        aliases = {}
        with suppress(Forbidden):
            for pod in self._client.items(POD, labels="app in (nvidia-dcgm-exporter, dcgm-exporter)"):
                for alias in (name_of(pod), pod.get("status", {}).get("podIP")):
                    aliases[alias] = pod["spec"].get("nodeName", "")
        return aliases | {node: node for node in fleet.nodes}


def _node_of(labels: dict[str, str], aliases: dict[str, str]) -> str | None:
    names = [*(labels.get(label) for label in (*HOST_LABELS, "pod")), labels.get("instance", "").rpartition(":")[0]]
    return next((aliases[name] for name in names if name and aliases.get(name)), None)
