"""What the checks of GPU metrics would meet, as far as today's series show it."""

import time
from collections.abc import Iterator
from datetime import datetime

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import NotVerified, Problem, some
from gpuproof.fleet.devices import Fleet, gpus_requested
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import POD, name_of
from gpuproof.monitoring.consent import require_consent
from gpuproof.monitoring.load import stage_seconds
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.preflight.lines import Line
from gpuproof.site.lifetimes import require_lifetime
from gpuproof.site.values import show_duration

PATIENCE = 3  # seconds, for an exporter that has only just started
SAMPLE = 20  # of other people's GPU pods


def metrics(cluster: Cluster) -> Iterator[Line]:
    site, telemetry = cluster.site, Telemetry.of(cluster)
    scrape = telemetry.scrape_interval()
    stage = stage_seconds(site.monitoring.load, scrape)
    load = len(site.monitoring.load.percents) * stage
    idling = {"the staged load": load + site.timeouts.telemetry} if site.device != "cpu" else {}
    if site.audit.rehearsal:
        idling["the audit's check"] = site.audit.rehearsal + site.timeouts.alert_margin
    for check, seconds in idling.items():
        try:
            require_consent(site, cluster.client, seconds)
        except NotVerified as reason:
            yield Line("missing", f"for {check}, {reason}")
    fleet = cluster.read_fleet()
    telemetry.assert_exported(fleet, timeout=PATIENCE)
    yield Line("ok", "every GPU node has series" + (f", scraped every {show_duration(scrape)}" if scrape else ""))
    if (holders := _gpu_pods(cluster, fleet)) and not telemetry.attribution(list(holders)):
        summary = f"no GPU series names a pod, though these hold GPUs: {some(holders, 3)}"
        yield Line("would fail", str(Problem("no-pod-labels", summary, nodes=sorted(set(holders.values())))))
    if stage > site.monitoring.load.stage:
        require_lifetime(site, "monitoring.load.stage", load)
        yield Line("ok", f"each stage of the staged load would last {show_duration(stage)}, to hold a whole scrape")


def _gpu_pods(cluster: Cluster, fleet: Fleet) -> dict[str, str]:
    """With their nodes: some that have held a whole GPU or a slice for long enough to show in Prometheus."""
    try:
        running = cluster.client.items(POD, fields="status.phase=Running")
    except Forbidden:
        return {}
    exclusive = {(pool.node, pool.kind.resource) for pool in fleet.intended if pool.kind.is_exclusive}
    latest = time.time() - cluster.site.timeouts.ready - cluster.site.timeouts.telemetry
    found = [
        (name_of(pod), node)
        for pod in running
        if (node := pod["spec"].get("nodeName"))
        and any((node, resource) in exclusive for resource in gpus_requested(pod["spec"]))
        and datetime.fromisoformat(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"]).timestamp()
        < latest
    ]
    return dict(found[:SAMPLE])
