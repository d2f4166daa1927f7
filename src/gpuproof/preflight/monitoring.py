"""What the checks of GPU metrics and of the idle alert would meet, as far as today's series show it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem, some
from gpuproof.fleet.devices import gpus_requested
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import POD, name_of
from gpuproof.monitoring import joins
from gpuproof.monitoring.consent import require_consent
from gpuproof.monitoring.load import stage_seconds
from gpuproof.monitoring.rules import AlertRule
from gpuproof.monitoring.selection import GIVE_NAMESPACE, NO_KEY, Selection, left_out, remedy_for_kube
from gpuproof.monitoring.spelling import UTILIZATION, usual_name
from gpuproof.monitoring.telemetry import Telemetry
from gpuproof.preflight.lines import Line
from gpuproof.site import Site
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
    telemetry.assert_exported(cluster.read_fleet(), timeout=PATIENCE)
    yield Line("ok", "every GPU node has series" + (f", scraped every {show_duration(scrape)}" if scrape else ""))
    if (holders := _gpu_pods(cluster)) and not telemetry.attribution(list(holders)):
        summary = f"no GPU series names a pod, though these hold GPUs: {some(holders, 3)}"
        yield Line("would fail", str(Problem("no-pod-labels", summary, nodes=sorted(set(holders.values())))))
    if stage > site.monitoring.load.stage:
        require_lifetime(site, "monitoring.load.stage", load)
        yield Line("ok", f"each stage of the staged load would last {show_duration(stage)}, to hold a whole scrape")


def selection(cluster: Cluster) -> Iterator[Line]:
    """Silent where the rule cannot be read, since the idle alert's topic says why."""
    site = cluster.site
    with suppress(CheckFailed, NotApplicable, NotVerified):
        rule = AlertRule.of(site, cluster.client)
        look = Selection(rule.prometheus)
        for term in rule.terms_against(lambda term: _remedy(term, site, look) is not None)[:1]:
            yield Line("missing", left_out(rule.name, term, str(_remedy(term, site, look))))
        slices = {pool.node for pool in cluster.read_fleet().intended if pool.kind.is_slice and pool.kind.is_exclusive}
        if slices and (terms := rule.terms_against(_is_lacking_on_slices)):
            words = f"no slice has {' or '.join(term.selector.text for term in terms)}"
            problem = Problem("rule-blind-to-mig", f"{rule.name} is blind to MIG", words=words, nodes=sorted(slices))
            yield Line("would fail", str(problem))


def _is_lacking_on_slices(term: joins.Term) -> bool:
    return usual_name(term.selector.name) == UTILIZATION and not term.facts.isdisjoint([joins.POD, "uuid"])


def _remedy(term: joins.Term, site: Site, look: Selection) -> str | None:
    """From what is known of our pods before they exist."""
    selector = term.selector
    if term.is_exemption or term.facts.isdisjoint([joins.POD, joins.NAMESPACE]):
        return None
    if joins.is_dcgm(selector):
        pod = "gp-00000000-0000-1"
        ours = {
            "exported_namespace": site.namespace,
            "pod_namespace": site.namespace,
            "exported_pod": pod,
            "pod_name": pod,
        }
    elif selector.name == "kube_namespace_labels" and not term.is_joined_on_target:
        is_covered = any(site.namespace in each.values() for each in look.series(selector.text))
        return None if is_covered else GIVE_NAMESPACE
    else:
        ours = {} if term.is_joined_on_target else {"namespace": site.namespace}
    if selector.name == "kube_pod_labels":
        ours |= {each.label: "" for each in selector.matchers if re.match("label_(?!gpuproof|kueue)", each.label)}
        ours |= {_as_exported(key): value for key, value in site.monitoring.pod_labels.items()}
    if not (unmet := [each for each in selector.matchers if each.label in ours and not each.holds(ours[each.label])]):
        return None
    if not joins.is_dcgm(selector):
        return remedy_for_kube(selector, unmet)
    return GIVE_NAMESPACE if all("namespace" in each.label for each in unmet) else NO_KEY


def _as_exported(key: str) -> str:
    """kube-state-metrics writes a pod's label in snake case."""
    return "label_" + re.sub(r"\W|(?<=[a-z0-9])(?=[A-Z])", "_", key, flags=re.ASCII).lower()


def _gpu_pods(cluster: Cluster) -> dict[str, str]:
    """With their nodes: some that have held a whole GPU or a slice for long enough to show in Prometheus."""
    try:
        running = cluster.client.items(POD, fields="status.phase=Running")
    except Forbidden:
        return {}
    exclusive = {(pool.node, pool.kind.resource) for pool in cluster.read_fleet().intended if pool.kind.is_exclusive}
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
