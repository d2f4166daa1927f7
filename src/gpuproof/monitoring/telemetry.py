"""dcgm-exporter's series, in whichever spelling this cluster has them."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from os.path import commonprefix
from typing import Self

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotVerified, Problem, fail_on, fail_unless_waived, some
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import POD, name_of
from gpuproof.monitoring.prometheus import Json, Prometheus, quoted
from gpuproof.monitoring.spelling import (
    ENGINE,
    HOST_LABELS,
    METRICS,
    POD_LABELS,
    SM_ACTIVE,
    UTILIZATION,
    label_value,
    names_of,
    usual_name,
)

# What each reads when the device is always busy. A slice has no GPU_UTIL.
FULL_SCALE = {UTILIZATION: 100, ENGINE: 1, SM_ACTIVE: 1}
# SM_ACTIVE tells busy from idle, but it is a share of the multiprocessors, not of the time.
SHARES_OF_TIME = (UTILIZATION, ENGINE)
HEADROOM = 1.05

Samples = dict[str, list[tuple[float, float]]]


def as_percent(metric: str, text: str) -> float | None:
    """None for NaN and for DCGM's sentinels, which are huge numbers that mean "unknown"."""
    share = float(text) / FULL_SCALE[metric]
    return 100 * share if 0 <= share <= HEADROOM else None


def any_gpu_series(matchers: str = "") -> str:
    """`or` keeps one of the series that differ only in name, so this tells of labels and not of values."""
    return " or ".join(name + matchers for name in names_of(*METRICS))


def parts_of(profile: str) -> int | None:
    """The g of a MIG profile. On some A100s, a slice of g parts is reported to read 1/g when it is always busy."""
    found = re.search(r"([1-9])g", profile)
    return int(found[1]) if found else None


def usual_gap(times: Iterable[float]) -> float | None:
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(times)))]
    return statistics.median(gaps) if gaps else None


class Telemetry:
    """Reads dcgm-exporter's series from Prometheus."""

    def __init__(self, cluster: Cluster, prometheus: Prometheus) -> None:
        self.prometheus, self._client, self._journal = prometheus, cluster.client, cluster.journal
        self._timeout = cluster.site.timeouts.telemetry

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls(cluster, Prometheus.of(cluster.site, cluster.client))

    @step
    def assert_exported(self, fleet: Fleet, nodes: set[str] | None = None, timeout: float | None = None) -> None:
        timeout = self._timeout if timeout is None else timeout
        wanted = nodes or {pool.node for pool in fleet.intended}
        if not wanted:
            raise NotVerified("no node offers a GPU")
        seen, unplaced = set[str](), list[Json]()

        def are_all_there() -> bool:
            names = ", ".join([*HOST_LABELS, "pod", "instance"])
            series = self.prometheus.query(f"count by ({names}) ({any_gpu_series()})")
            aliases = self.aliases(fleet)
            homes = [node_of(each["metric"], aliases) for each in series]
            seen.update(filter(None, homes))
            unplaced[:] = [each["metric"] for each, home in zip(series, homes, strict=True) if not home]
            return wanted <= seen

        if wait_for("the exporters", are_all_there, timeout, self._journal, every=timeout / 5):
            return
        silent = sorted(wanted - seen)
        if unplaced:
            raise NotVerified(f"no GPU series names {some(silent)}, but some name no node that we know: {unplaced[0]}")
        summary = f"the exporter link is broken: Prometheus has no GPU series from {len(silent)} of {len(wanted)} nodes"
        # Whoever names nodes needs their series to go on.
        (fail_on if nodes else fail_unless_waived)([Problem("exporter-down", summary, nodes=silent)])

    def attribution(self, pods: list[str]) -> dict[str, str]:
        """For each of these pods that has series, the label that holds its name."""
        # Their whole names, once for each metric, would make a URL longer than proxies take.
        prefix = commonprefix(pods)  # noqa: RUF071
        names = quoted(f"{re.escape(prefix)}.*" if prefix else ".+")
        found: dict[str, str] = {}
        for label in POD_LABELS:
            series = self.prometheus.query(f"count by ({label}) ({any_gpu_series(f'{{{label}=~{names}}}')})")
            found |= {pod: label for each in series for pod in each["metric"].values() if pod in pods}
            if len(found) == len(pods):
                break
        return found

    def labels_of(self, label: str, pod: str) -> dict[str, str]:
        """Those of one of the pod's GPU series."""
        series = self.prometheus.query(any_gpu_series(f"{{{label}={quoted(pod)}}}"))
        return dict(series[0]["metric"]) if series else {}

    def scrape_interval(self) -> float | None:
        """From the times of one exporter's samples. None until it has been scraped twice."""
        for one in self.prometheus.query(f"topk(1, {any_gpu_series()})"):
            labels = one["metric"]
            source = ",".join(f"{key}={quoted(labels[key])}" for key in ("instance", *HOST_LABELS) if key in labels)
            if usual_name(name := labels.get("__name__", "")):
                series = self.prometheus.query(f"{name}{{{source}}}[20m]")
                longest: list[list[str]] = max((each["values"] for each in series), key=len, default=[])
                return usual_gap(float(at) for at, _ in longest)
        return None

    def activity(self, label: str, pod: str, seconds: float) -> Samples:
        """As `percents`, or from SM_ACTIVE where the exporter has no other reading."""
        samples = self.percents(label, pod, seconds)
        return samples if any(samples.values()) else self.percents(label, pod, seconds, [SM_ACTIVE])

    def percents(self, label: str, pod: str, seconds: float, metrics: Iterable[str] = SHARES_OF_TIME) -> Samples:
        """Each activity metric's recent samples for a pod, as times and percents. Unknown ones are left out."""
        samples: dict[str, set[tuple[float, float]]] = defaultdict(set)  # Azure answers to each spelling alike
        for name in names_of(*metrics):
            for series in self.prometheus.query(f"{name}{{{label}={quoted(pod)}}}[{round(seconds) + 1}s]"):
                if (metric := usual_name(series["metric"].get("__name__", name))) in FULL_SCALE:
                    known = ((float(at), as_percent(metric, text)) for at, text in series.get("values", []))
                    samples[metric] |= {(at, percent) for at, percent in known if percent is not None}
        return {metric: sorted(known) for metric, known in samples.items()}

    def aliases(self, fleet: Fleet) -> dict[str, str]:
        """Old exporters give their pod's name as the host, and some give none."""
        aliases = {}
        with suppress(Forbidden):
            for pod in self._client.items(POD, labels="app in (nvidia-dcgm-exporter, dcgm-exporter)"):
                for alias in (name_of(pod), pod.get("status", {}).get("podIP")):
                    aliases[alias] = pod["spec"].get("nodeName", "")
        return aliases | {node: node for node in fleet.nodes}


def node_of(labels: dict[str, str], aliases: dict[str, str]) -> str | None:
    names = [
        *(label_value(labels, label) for label in (*HOST_LABELS, "pod")),
        labels.get("instance", "").rpartition(":")[0],
    ]
    return next((aliases[name] for name in names if name and aliases.get(name)), None)
