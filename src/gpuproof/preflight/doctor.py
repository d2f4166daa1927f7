"""Says what a run would need and what is missing, from reads and dry runs alone."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from gpuproof.cluster import Cluster
from gpuproof.core.causes import find_cause
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, some
from gpuproof.fleet.autoscaling import needs_of
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement
from gpuproof.fleet.discovery import discover, site_scheduling
from gpuproof.fleet.offers import offer_for
from gpuproof.kube import kinds
from gpuproof.kube.errors import ApiError, Forbidden
from gpuproof.kube.kinds import annotations_of, name_of
from gpuproof.kube.kueue import queue_labels
from gpuproof.kube.permissions import CLUSTER_WIDE, FOR_A_QUICK_ALERT, IN_NAMESPACE, Need
from gpuproof.monitoring.consent import find_audience
from gpuproof.monitoring.idle_alert import planned_firing
from gpuproof.monitoring.rules import AlertRule
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.platforms import find_platform
from gpuproof.perf.baselines import load_baselines, why_not_read
from gpuproof.perf.coverage import cover
from gpuproof.pods.diagnosis import explain_refusal
from gpuproof.pods.manifests import as_plain_pod, is_openshift, pod_spec
from gpuproof.pods.members import Member, Outlook
from gpuproof.preflight import fabric, idle_rule, monitoring
from gpuproof.preflight.autoscaling import describe_pools, room_with_growth
from gpuproof.preflight.courses import examine_slots
from gpuproof.preflight.demands import Demand, demand_of_notebooks, demand_of_pods, demands_of_workloads
from gpuproof.preflight.estimate import estimate
from gpuproof.preflight.gpu_nodes import gpu_node_lines, inventory_lines
from gpuproof.preflight.images import look_for_pull_secrets, pulls_of
from gpuproof.preflight.lines import Line
from gpuproof.preflight.platforms import examine_release, examine_urls
from gpuproof.preflight.projects import examine_projects
from gpuproof.preflight.queue import examine_queue
from gpuproof.preflight.quota import examine_courses, examine_quotas
from gpuproof.safety.node_rules import refuse_to_preempt, refuse_unknown_exclusions
from gpuproof.site import Claim, load_site
from gpuproof.site.lifetimes import planned_seconds, require_lifetime, require_time_for
from gpuproof.site.presets import NODE, PRESETS
from gpuproof.site.values import show_duration
from gpuproof.workloads import catalog

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
TRIAL = "gp-doctor-trial"


class Doctor:
    """Looks at one topic after another."""

    def __init__(self, cluster: Cluster, site_file: Path, overrides: list[str]) -> None:
        self._cluster, self._client, self._site = cluster, cluster.client, cluster.site
        self._site_file, self._overrides = site_file, overrides
        self._namespaces = self._site.notebooks.namespaces or [self._site.namespace]

    def examine(self) -> Iterator[tuple[str, Line]]:
        with suppress(Forbidden):
            refuse_unknown_exclusions(self._site, self._fleet.nodes)
        topics: dict[str, Callable[[], Iterator[Line]]] = {
            "permissions": self._permissions,
            "inventory": lambda: inventory_lines(self._fleet, self._site),
            "GPU nodes": lambda: gpu_node_lines(self._fleet, self._site),
            "autoscaling": lambda: describe_pools(self._fleet, self._site) if self._site.autoscaled else iter(()),
            "pods": self._pods,
            "notebooks": self._notebooks,
            "platform": lambda: examine_release(self._platform),
            "URLs": lambda: examine_urls(self._client, self._platform),
            "images": self._images,
            "storage": self._storage,
            "quota": self._quota,
            "queue": self._queue,
            "courses": lambda: examine_slots(self._cluster, self._dry_run),
            "workloads": self._workloads,
            "network": self._network,
            "storage load": lambda: fabric.storage_lines(self._cluster, self._platform),
            "durations": self._durations,
            "GPU metrics": lambda: monitoring.metrics(self._cluster),
            "Xid errors": lambda: fabric.xid_lines(self._cluster, self._fleet),
            "idle alert": self._alert,
            "idle rule": lambda: idle_rule.selection(self._cluster),
            "presets": self._presets,
        }
        for topic, look in topics.items():
            try:
                for line in look():
                    yield topic, line
            except CheckFailed as failure:
                yield from ((topic, Line("would fail", str(problem))) for problem in failure.problems)
            except NotApplicable as reason:
                yield topic, Line("ok", f"not applicable: {reason}")
            except (NotVerified, ApiError) as reason:
                yield topic, Line("missing", str(reason))

    @cached_property
    def _fleet(self) -> Fleet:
        return self._cluster.read_fleet()

    @cached_property
    def _platform(self) -> NotebookPlatform:
        return find_platform(self._client, self._site)

    @cached_property
    def _placement(self) -> Placement:
        return self._placement_for(self._site.scale.claim)

    def _placement_for(self, claim: Claim) -> Placement:
        offer = offer_for(self._fleet, claim)
        kinds_offered = tuple(sorted({pool.kind for pool in offer.pools})) or (DeviceKind("nvidia.com/gpu", "unknown"),)
        return Placement(kinds_offered, offer.claim.count)

    @cached_property
    def _storage_class(self) -> str | None:
        wanted, classes = self._site.notebooks.storage_class, self._client.items(kinds.STORAGE_CLASS)
        matching = (
            each
            for each in classes
            if (name_of(each) == wanted if wanted else annotations_of(each).get(DEFAULT_CLASS) == "true")
        )
        return next(map(name_of, matching), None)

    @cached_property
    def _rule(self) -> AlertRule:
        rule = AlertRule.of(self._site, self._client)
        rule.assert_loaded()
        return rule

    def _alert_seconds(self) -> float:
        rule, quick = self._rule, self._site.monitoring.quick
        return quick.window + self._site.timeouts.alert_margin if quick.enabled else rule.deadline()

    def _permissions(self) -> Iterator[Line]:
        of_courses = filter(None, (course.namespace for course in self._site.courses))
        places: dict[str | None, tuple[Need, ...]] = dict.fromkeys(
            [self._site.namespace, *self._namespaces, *of_courses], IN_NAMESPACE
        )
        if (quick := self._site.monitoring.quick).enabled:
            home = quick.namespace or self._site.namespace
            places[home] = places.get(home, ()) + FOR_A_QUICK_ALERT
        places[None] = CLUSTER_WIDE
        if self._site.notebooks.namespace_per_student:
            places[None] += IN_NAMESPACE
        for namespace, needs in places.items():
            lacking = [
                f"{verb} {need.resource}"
                for need in needs
                for verb in need.verbs
                if self._client.serves(need.kind) and not self._client.may(verb, need.kind, namespace, need.subresource)
            ]
            where = f"in {namespace}" if namespace else "cluster-wide"
            yield (
                Line("missing", f"{where}, we may not {some(lacking)}")
                if lacking
                else Line("ok", f"all that is needed {where}")
            )

    def _pods(self) -> Iterator[Line]:
        site = self._site
        yield self._room(self._fleet, site.scale.pods, "pods")
        member = Member(TRIAL, site.namespace, "main", site.pods.image, self._placement, 1)
        spec = pod_spec(site, member, TRIAL, site_scheduling(site), is_openshift=is_openshift(self._client))
        pod = kinds.POD.new({"name": TRIAL, "namespace": site.namespace}, spec=as_plain_pod(spec, site, TRIAL, None))
        yield from self._dry_run(pod, "pods")

    def _notebooks(self) -> Iterator[Line]:
        site, platform = self._site, self._platform
        yield Line("ok", f"the platform is {platform.name}")
        fleet, claim = discover(self._client, site, scheduling=platform.scheduling), platform.site.scale.claim
        yield self._room(fleet, site.scale.notebooks, "notebooks", claim)
        for image in platform.images:
            member = Member(TRIAL, self._namespaces[0], TRIAL, image, self._placement_for(claim), 1, is_notebook=True)
            pod = kinds.POD.new({"name": TRIAL, "namespace": member.namespace}, spec=platform.dry_run(member))
            yield from self._dry_run(pod, "notebooks")

    def _room(self, fleet: Fleet, wanted: int, noun: str, claim: Claim | None = None) -> Line:
        offer = offer_for(fleet, claim or self._site.scale.claim)
        if offer.may_grow:
            size = self._site.pods if noun == "pods" else self._platform.site.notebooks
            sidecars = [] if noun == "pods" else self._platform.sidecars
            offer.require_within_the_cap(wanted, noun, self._site.limits.max_gpus)
            line = room_with_growth(
                fleet, offer, wanted, needs_of([{"cpu": size.cpu, "memory": size.memory}, *sidecars])
            )
        else:
            offer.require_room(wanted, noun, self._site.limits.max_gpus)
            room = offer.room(offer.usable, "free")
            line = Line("ok", f"{wanted} would be launched; there is room for {room} with {offer.claim}")
        refuse_to_preempt(self._client, self._site.priority_class, fleet, fleet.nodes_for(offer.placement))
        return line

    def _dry_run(self, pod: kinds.Object, noun: str) -> Iterator[Line]:
        pod["metadata"]["labels"] = queue_labels(self._site)
        try:
            self._client.variant(patience=5).create(kinds.POD, pod, dry_run=True)
        except Forbidden:
            raise
        except ApiError as error:
            finding = explain_refusal(str(error), 1, Outlook.FINAL)
            state: Literal["missing", "would fail"] = (
                "missing" if not find_cause(finding.cause).fails or error.status == 404 else "would fail"
            )
            yield Line(state, f"{noun} {finding.summary}\n  cluster: {error}")
        else:
            yield Line("ok", f"a dry run of a pod with {pod['spec']['containers'][0]['image']} is admitted")

    def _images(self) -> Iterator[Line]:
        yield from look_for_pull_secrets(self._client, self._site)
        yield pulls_of(self._site.pods.image, self._fleet, self._site)
        others = [image for image in self._platform.images if image != self._site.pods.image]
        yield from (pulls_of(image, self._fleet, self._site) for image in others)

    def _storage(self) -> Iterator[Line]:
        if self._platform.site.notebooks.used_hub:
            yield Line("ok", "the hub chooses each notebook's storage")
        elif self._storage_class:
            yield Line("ok", f"each notebook gets {self._site.notebooks.storage} from {self._storage_class}")
        else:
            yield Line(
                "would fail",
                f"there is no storage class {self._site.notebooks.storage_class or 'marked as the default'}",
            )

    @cached_property
    def _class(self) -> Demand:
        placement = self._placement_for(self._platform.site.scale.claim)
        return demand_of_notebooks(self._platform, placement, self._storage_class or "")

    @cached_property
    def _plain_pods(self) -> list[Demand]:
        return [demand_of_pods(self._site, self._placement), *demands_of_workloads(self._site, self._fleet)]

    def _quota(self) -> Iterator[Line]:
        for demand in self._plain_pods:
            yield from examine_quotas(self._client, demand)
        yield from examine_courses(self._client, self._site.scale.course_namespaces, self._class)
        if self._site.notebooks.namespace_per_student:
            yield from examine_projects(self._client, self._site, self._class)
        else:
            yield from examine_quotas(self._client, self._class)

    def _queue(self) -> Iterator[Line]:
        demands = list(self._plain_pods)
        with suppress(CheckFailed, NotApplicable, NotVerified):  # an earlier topic has said why there is no class
            demands.append(self._class)
        yield from examine_queue(self._client, self._site, self._fleet, demands)

    def _workloads(self) -> Iterator[Line]:
        site = self._site
        known = {key[1:3] for key in load_baselines(site.perf.baselines, simulated=site.simulated)}
        if gap := why_not_read(site.perf.baselines):
            yield Line("missing", gap)
        for name in (*catalog.BUILT_IN, *catalog.added_names(site)):
            workload, gaps = catalog.workload(name, site), Journal()
            try:
                coverage = cover(self._fleet, workload, site.limits.max_gpus, gaps)
            except NotApplicable as reason:
                yield Line("ok", f"{name} is not applicable: {reason}")
                continue
            has_judge = name in catalog.UNTIMED or (name, workload.sizing) in known
            judges = "" if has_judge else "; with no baseline, only siblings and published floors can judge it"
            yield Line(
                "ok", f"{name} would take {len(coverage.placements)} of {coverage.offered} {coverage.noun}{judges}"
            )
            yield from (Line("missing", f"{name}: {gap}") for gap in gaps.gaps)

    def _network(self) -> Iterator[Line]:
        yield from fabric.network_lines(self._fleet, self._site)
        if pod := fabric.network_pod(self._cluster, self._fleet):
            yield from self._dry_run(pod, "pods")

    def _durations(self) -> Iterator[Line]:
        for key in planned_seconds(self._site):
            try:
                require_time_for(self._site, key)
            except NotVerified as reason:
                yield Line("missing", str(reason))
        with suppress(CheckFailed, NotApplicable, NotVerified):  # the next topic says why it has no deadline
            seconds = self._alert_seconds()
            try:
                require_lifetime(self._site, self._rule.name, seconds)
            except NotVerified as reason:
                yield Line("missing", str(reason))

    def _alert(self) -> Iterator[Line]:
        rule, settings = self._rule, self._site.monitoring
        tested = f"a shortened copy of {rule.name}" if settings.quick.enabled else rule.name
        wait = "" if settings.quick.enabled else f", within {show_duration(self._alert_seconds())}"
        yield Line("ok", f"{tested} would be made to fire{wait}")
        audience = find_audience(self._site, self._client, *planned_firing(rule, self._site, TRIAL))
        unseen = [f"someone whom we cannot see ({audience.unseen})"] if audience.unseen else []
        if reached := ", ".join(audience.receivers + unseen):
            consent = "" if settings.notify_receivers else "; allow that with monitoring.notify_receivers"
            yield Line(
                "missing" if consent else "ok", f"it could notify {reached}, by firing {some(audience.rules)}{consent}"
            )
        if not (manager := rule.alertmanager):
            if not reached:
                yield Line("ok", "it would notify nobody, since there is no Alertmanager")
            return
        unrouted = not manager.audience(rule.rules()) and "routed to no receiver that has an integration"
        if dead_end := unrouted or manager.foreseen_muting(rule.rules()):
            if elsewhere := rule.other_alertmanagers():
                raise NotVerified(f"{rule.name} is {dead_end}, but {elsewhere}")
            yield Line("would fail", f"{rule.name} is {dead_end}")

    def _presets(self) -> Iterator[Line]:
        alert_seconds = 0.0
        with suppress(NotApplicable):
            try:
                alert_seconds = self._alert_seconds()
            except (CheckFailed, NotVerified, ApiError):
                yield Line("ok", "these times leave out the wait for the idle alert, which is unknown")
        for preset in PRESETS.values():
            site = load_site(self._site_file, preset.applied(self._site_file, self._overrides))
            reductions = preset.reductions(self._site_file, site, self._overrides)
            warnings = "".join(f"\n  it would be incomplete, since {reduction}" for reduction in reductions)
            yield Line("ok", estimate(preset, site, self._fleet, alert_seconds) + warnings)
        for node in sorted(self._fleet.gpu_nodes, key=lambda node: -len(node.devices))[:1]:
            site = load_site(self._site_file, NODE.applied(self._site_file, self._overrides))
            alone = Fleet(self._fleet.nodes, [pool for pool in self._fleet.pools if pool.node == node.name])
            yield Line("ok", f"{estimate(NODE, site, alone, 0)}, for {node.name}, which has the most devices")
