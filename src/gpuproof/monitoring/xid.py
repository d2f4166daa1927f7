"""The check of Xid errors: what the exporter showed from the run's start until its last load had ended."""

import time
from collections import defaultdict
from collections.abc import Callable

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem, fail_unless_waived, some
from gpuproof.core.records.fabric import XidEvent, XidRecord
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.run import name_prefix
from gpuproof.monitoring.spelling import label_value
from gpuproof.monitoring.telemetry import Telemetry, node_of
from gpuproof.monitoring.xid_codes import ADVICE, FOLLOWS_A_KILLED_PROGRAM, SERIOUS, look_up
from gpuproof.monitoring.xid_series import LAST_CODE, RECENT_COUNT, Labels, Sighting, XidSeries, sources_between

NO_SERIES = f"no {LAST_CODE} series, which means either no error or no collection"


class XidErrors:
    """The `xid_errors` fixture. `began` is when the run did, by this machine's clock."""

    def __init__(self, cluster: Cluster, run_id: str, began: float) -> None:
        self._cluster, self._journal, self._settings = cluster, cluster.journal, cluster.site.monitoring.xid
        self._our_pods, self._began = f"{name_prefix(run_id)}-", began
        self._telemetry = Telemetry.of(cluster)
        if self._settings.expected is False:
            raise NotApplicable("the site file says that the exporter reports no Xid errors")

    def load_with(self, work: Callable[[], object]) -> None:
        """Whatever goes wrong with the load, the Xid errors are still read, since they may say why."""
        try:
            work()
        except CheckFailed as failure:
            self._journal.fail(failure.problems)
        except NotVerified as reason:
            self._journal.could_not_verify(f"the GPUs were not put under load: {reason}")

    @step
    def assert_none_is_serious(self) -> None:
        prometheus, fleet = self._telemetry.prometheus, self._cluster.read_fleet()
        # A node whose only GPU fell off the bus offers none by now.
        listed = [node for group in self._cluster.site.inventory for node in group.nodes]
        aliases = {node: node for node in listed} | self._telemetry.aliases(fleet)
        if not (nodes := {pool.node for pool in fleet.intended}):
            self._journal.could_not_verify("no node offers a GPU")

        def nodes_of(sources: list[Labels]) -> set[str]:
            return {node for labels in sources if (node := node_of(labels, aliases))}

        now, seconds = prometheus.now(), time.time() - self._began
        collected, heard, newest = now + self._settings.collect_interval, set[str](), now

        def all_were_scraped() -> bool:
            nonlocal newest
            if (newest := prometheus.newest()) >= collected + 1:
                heard.update(nodes_of(sources_between(prometheus, collected, newest)))
            return newest >= collected + 1 and nodes <= heard

        timeout = self._settings.collect_interval + self._cluster.site.timeouts.telemetry
        wait_for("the exporters' next readings", all_were_scraped, timeout, self._journal, every=min(timeout / 20, 5))
        if (nodes - heard) & fleet.autoscaled_nodes.keys():  # one that was scaled down has no more to tell
            nodes -= fleet.autoscaled_nodes.keys() - self._cluster.read_fleet().nodes.keys()
        if silent := sorted(nodes - heard):
            reason = f"Prometheus has no reading from {some(silent)} since the last load ended"
            self._journal.could_not_verify(reason, nodes=silent)

        series = XidSeries(prometheus, now - seconds, max(newest, now - seconds + 1))
        reporting, sightings = nodes_of(series.sources()), series.sightings()
        watched = nodes_of(series.sources_before()) if any(each.is_first_sample for each in sightings) else set()
        placed = [(node, each) for each in sightings if (node := node_of(each.labels, aliases))]
        ours = [(node, each) for node, each in placed if not self._cluster.site.leaves_out(node)]
        events = [(self._judge(node, each, node in watched, fleet), each.labels) for node, each in ours]
        blank = sorted(nodes & heard - reporting)
        self._journal.record(
            XidRecord(
                seconds=round(seconds, 1),
                nodes=len(nodes & heard),
                nodes_without_series=blank,
                events=[event for event, _ in events],
            )
        )
        self._tell_of([event for event, _ in events])
        if blank and self._settings.expected:
            self._journal.could_not_verify(f"{some(blank)} have {NO_SERIES}; have the exporter add {RECENT_COUNT}")
        elif blank and (nodes & reporting or events or silent):
            self._journal.note(f"{some(blank)} have {NO_SERIES}.")
        elif blank:
            raise NotApplicable(f"Prometheus has {NO_SERIES}")
        fail_unless_waived(_problem(event, labels) for event, labels in events if event.verdict == "failed")

    def _judge(self, node: str, sighting: Sighting, was_watched: bool, fleet: Fleet) -> XidEvent:
        """A card that never had an error may have no series, so its first sample is new if its node had others."""
        kind, meaning = look_up(sighting.code)
        is_new = sighting.appeared or (sighting.is_first_sample and was_watched)
        meaning = meaning or label_value(sighting.labels, "err_msg")[:120] or "not a code that gpuproof knows"
        event = XidEvent(node, sighting.card, sighting.code, meaning, kind, is_new, "note")
        if kind in SERIOUS:
            event.verdict = "failed" if is_new else "warning" if sighting.is_ruled_out else "not verified"
        elif kind != "application":
            event.verdict = "warning" if is_new else "note"
        elif sighting.code != FOLLOWS_A_KILLED_PROGRAM and self._hit_only_us(node, sighting, fleet):
            event.verdict = "failed"
        return event

    def _hit_only_us(self, node: str, sighting: Sighting, fleet: Fleet) -> bool:
        """Slices and replicas share their card's code, and a series names only one of the pods."""
        pools = [pool for pool in fleet.pools if pool.node == node]
        is_whole = all(pool.kind.is_exclusive and pool.sharing_is_known and not pool.kind.is_slice for pool in pools)
        return is_whole and bool(sighting.pods) and all(pod.startswith(self._our_pods) for pod in sighting.pods)

    def _tell_of(self, events: list[XidEvent]) -> None:
        alike = defaultdict(list)
        for event in events:
            alike[event.code, event.is_new, event.verdict].append(event)
        for (code, is_new, verdict), (first, *others) in sorted(alike.items()):
            cards = some((f"{each.card} on {each.node}" for each in (first, *others)), 4)
            seen = f"Xid {code} ({first.meaning}) {'during the run' if is_new else 'of unknown age'}: {cards}"
            if verdict == "not verified":
                self._journal.could_not_verify(
                    f"{seen}; the same code again would not show, so once the GPU is mended, restart its exporter",
                    nodes=[each.node for each in (first, *others)],
                )
            elif verdict == "warning":
                advice = ADVICE[first.category] if is_new else "it did not come again"
                self._journal.note(f"Warning: {seen}; {advice}.")
            elif verdict == "note":
                self._journal.note(f"{seen}.")


def _problem(event: XidEvent, labels: Labels) -> Problem:
    facts = {"card": "modelName", "PCI address": "pci_bus_id", "driver": "DCGM_FI_DRIVER_VERSION"}
    return Problem(
        "xid-error",
        f"{event.card} reported Xid {event.code} during the run: {event.meaning}",
        ADVICE.get(event.category),
        words=label_value(labels, "err_msg"),
        nodes=[event.node],
        devices=[event.card],
        details={name: value for name, label in facts.items() if (value := label_value(labels, label))},
    )
