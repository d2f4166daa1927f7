"""What the checks of the network, of storage and of Xid errors would do, and what they would cost."""

import math
from collections.abc import Iterator
from contextlib import suppress

from gpuproof.cluster import Cluster
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotApplicable, NotVerified, some
from gpuproof.fabric.network import baselines_by_transport
from gpuproof.fabric.network_nodes import node_sets
from gpuproof.fabric.pairing import rounds_of
from gpuproof.fabric.ranks import with_network_keys
from gpuproof.fabric.storage import bytes_for_each, data_set_volumes, needs_gpus
from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube.kinds import POD, Object
from gpuproof.monitoring.telemetry import Telemetry, node_of
from gpuproof.monitoring.xid import NO_SERIES
from gpuproof.monitoring.xid_codes import SERIOUS, look_up
from gpuproof.monitoring.xid_series import XidSeries
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.pods.contents import require_volumes
from gpuproof.pods.manifests import as_plain_pod, is_openshift, pod_spec
from gpuproof.pods.members import Member
from gpuproof.preflight.lines import Line
from gpuproof.site import Site
from gpuproof.site.values import parse_quantity

TRIAL = "gp-doctor-trial"
ROUND_SECONDS = 15  # an allowance: torch's start, NCCL's, and six all-reduces
RECENT_SECONDS = 300


def network_lines(fleet: Fleet, site: Site) -> Iterator[Line]:
    settings, journal = site.perf.network, Journal()
    sets = node_sets(fleet, site, journal)
    yield from (Line("missing", gap) for gap in journal.gaps)
    for nodes in sets:
        over = f"must use {settings.transport}" if settings.transport else "may use any transport"
        yield Line("ok", f"{len(nodes.placements)} nodes of {nodes.hardware} would sum in pairs, and {over}")
        if len(nodes.placements) == 2 and not (settings.at_least or baselines_by_transport(site, nodes)):
            unjudged = "two nodes make one pair, whose speed only perf.network.at_least or a baseline can judge"
            yield Line("missing" if settings.is_expected else "ok", unjudged)
        for name in (name for name in settings.resources if name not in ("cpu", "memory")):
            offered = {node: fleet.nodes[node]["status"].get("allocatable", {}).get(name) for node in nodes.placements}
            wanted = parse_quantity(settings.resources[name])
            if short := [node for node, amount in offered.items() if parse_quantity(amount or "0") < wanted]:
                yield Line("would fail", f"{some(short)} do not offer the {name} that perf.network.resources asks for")
    yield from (Line("ok", note) for note in journal.notes)


def network_pod(cluster: Cluster, fleet: Fleet) -> Object | None:
    """For a dry run, if the site file makes it differ from a plain pod."""
    site, settings = cluster.site, cluster.site.perf.network
    if not (settings.resources or settings.annotations or settings.ipc_lock or settings.image):
        return None
    placement = next(iter(node_sets(fleet, site, Journal())[0].placements.values()))
    member = Member(TRIAL, site.namespace, "main", settings.image or site.pods.image, placement, 1)
    spec = pod_spec(site, member, TRIAL, site_scheduling(site), is_openshift=is_openshift(cluster.client))
    metadata = {"name": TRIAL, "namespace": site.namespace, "annotations": settings.annotations}
    return POD.new(metadata, spec=with_network_keys(as_plain_pod(spec, site, TRIAL, None), settings))


def storage_lines(cluster: Cluster, platform: NotebookPlatform) -> Iterator[Line]:
    site, settings = cluster.site, cluster.site.perf.storage
    if not (settings.expected or settings.data_set):
        raise NotApplicable("the site file leaves the home volumes untested")
    students = f"{site.scale.notebooks} notebooks {'with' if needs_gpus(site, platform.name) else 'without'} GPUs"
    amount = f"{bytes_for_each(site) / 2**20:.4g} MiB each and {settings.most_bytes} in all"
    if settings.expected:
        yield Line("ok", f"{students} would write to their homes at once, at most {amount}")
    if settings.data_set:
        require_volumes(
            cluster.client, site, data_set_volumes(site), set(site.notebooks.namespaces or [site.namespace])
        )
        yield Line("ok", f"{students} would read {settings.data_set.path} at once, at most {amount}")


def xid_lines(cluster: Cluster, fleet: Fleet) -> Iterator[Line]:
    settings, telemetry = cluster.site.monitoring.xid, Telemetry.of(cluster)
    if settings.expected is False:
        raise NotApplicable("the site file says that the exporter reports no Xid errors")
    newest, aliases = telemetry.prometheus.newest(), telemetry.aliases(fleet)
    series, nodes = XidSeries(telemetry.prometheus, newest - RECENT_SECONDS, newest), {p.node for p in fleet.intended}
    if blank := sorted(nodes - {node_of(labels, aliases) for labels in series.sources()}):
        yield Line("missing" if settings.expected else "ok", f"{some(blank)} have {NO_SERIES}")
    else:
        yield Line("ok", "the exporter reports them for every GPU node")
    for each in series.sightings():
        (kind, meaning), node = look_up(each.code), node_of(each.labels, aliases)
        if kind in SERIOUS and node in nodes and not each.is_ruled_out:
            yield Line("missing", f"{each.card} on {node} shows Xid {each.code} ({meaning}), which would hide a repeat")


def fabric_costs(site: Site, fleet: Fleet, launch: float, class_launch: float) -> Iterator[tuple[str, float, int]]:
    """Each check's name, its seconds and its devices, given the seconds that a launch and a class's launch take."""
    with suppress(NotApplicable, NotVerified):
        for nodes in node_sets(fleet, site, Journal()):
            count, on_gpus = len(nodes.placements), site.device != "cpu"
            at_once = min(count, (on_gpus and site.limits.max_gpus) or count)
            rounds = sum(math.ceil(len(pairs) / (at_once // 2)) for pairs in rounds_of(list(nodes.placements)))
            rounds += at_once > 2
            seconds = rounds * ROUND_SECONDS + launch * (1 if at_once == count else rounds)
            yield "test_nodes_sum_together", seconds, at_once * on_gpus
    if site.notebooks.platform != "none":
        settings, platform = site.perf.storage, site.notebooks.platform.replace("auto", "kubeflow")
        devices = site.scale.notebooks * site.scale.claim.count * needs_gpus(site, platform)
        if settings.expected:
            yield "test_home_volumes_keep_up_with_the_class", class_launch + 4 * settings.duration, devices
        if settings.data_set:
            yield "test_data_set_keeps_up_with_the_class", class_launch + 3 * settings.duration, devices
    if site.monitoring.prometheus and site.monitoring.xid.expected is not False:
        yield "test_no_gpu_reports_a_serious_xid_error", 2 * site.monitoring.xid.collect_interval, 0
