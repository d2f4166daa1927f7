"""Whether the courses of a slot fit, each alone and then together, before anything is launched.

These are sums, so a shortage that they show is certain. What depends on where each pod lands shows in the launch.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeVar

from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, some
from gpuproof.courses.setup import CourseSetup
from gpuproof.fleet.devices import Pool
from gpuproof.fleet.discovery import obstacle_on
from gpuproof.kube.client import Client
from gpuproof.kube.kueue import Queues, readable_queues
from gpuproof.kube.quotas import Quota, Quotas, read_quotas, show_amount
from gpuproof.pods.queueing import ignores_pods
from gpuproof.site.values import parse_quantity

Place = TypeVar("Place", bound=Hashable)
ON_NODES = {"cpu": "CPUs", "memory": "memory", "pods": "pod slots"}
QUOTA_CAUSES = ("quota", "gpu-quota", "queue-too-small")


class Refusal(NamedTuple):
    """Why a course cannot start."""

    error: CheckFailed | NotVerified
    is_shared: bool = False  # with other courses of its slot
    is_of_a_quota: bool = False


@dataclass
class Supply:
    """Something that courses draw on."""

    what: str
    cause: str  # if one course alone needs more than there is
    needs: dict[CourseSetup, Decimal]
    total: Decimal | None  # None where the limit is the site file's, and not the cluster's
    free: Decimal  # of that, what we may use now
    nodes: list[str] = field(default_factory=list)

    def refusal(self) -> Refusal | None:
        error = self._shortage()
        return Refusal(error, len(self.needs) > 1, self.cause in QUOTA_CAUSES) if error else None

    def _shortage(self) -> CheckFailed | NotVerified | None:
        needed, (first, *others) = sum(self.needs.values(), Decimal()), self.needs
        parts = some(f"{setup.course.name} {show_amount(amount)}" for setup, amount in self.needs.items())
        names = [setup.course.name for setup in self.needs]
        if others:
            asked = f"{some(names)} compete for {self.what}: together they need {show_amount(needed)} ({parts})"
        else:
            asked = f"{first.course.students} notebooks need {show_amount(needed)} of {self.what}"
        if self.total is not None and needed > self.total:
            summary = f"{asked}, and there {'is' if 'memory' in self.what else 'are'} {show_amount(self.total)}"
            if others:
                return CheckFailed(
                    Problem("courses-compete", f"{summary}; each fits alone", nodes=self.nodes, subjects=names)
                )
            return CheckFailed(Problem(self.cause, summary, nodes=self.nodes))
        if needed > self.free:
            return NotVerified(f"{asked}, and we may use only {show_amount(max(self.free, Decimal()))} now")
        return None


def refusals(client: Client, setups: list[CourseSetup]) -> dict[CourseSetup, list[Refusal]]:
    """Why some of the courses cannot start. The others fit together."""
    quotas = read_quotas(client, {namespace for setup in setups for namespace in setup.by_namespace})
    queued = [setup for setup in setups if _is_queued(client, setup)]
    supplies = partial(_supplies, quotas=quotas, queues=readable_queues(client) if queued else None, queued=queued)
    found: dict[CourseSetup, list[Refusal]] = defaultdict(list)
    for setup in setups:
        try:
            if setup.offer and not setup.may_grow:
                setup.offer.require_room(setup.course.students, "notebooks", setup.site.limits.max_gpus)
        except (CheckFailed, NotVerified) as error:
            found[setup].append(Refusal(error))
        else:
            found[setup] += filter(None, (supply.refusal() for supply in supplies([setup])))
    # One that only finds its devices busy still counts: the slot may be too large even for an empty cluster.
    fitting = [setup for setup in setups if not any(isinstance(each.error, CheckFailed) for each in found[setup])]
    for supply in supplies(fitting):
        if (shortage := supply.refusal()) and shortage.is_shared and isinstance(shortage.error, CheckFailed):
            for setup in supply.needs:
                found[setup].append(shortage)
    for supply in supplies([setup for setup in setups if not found[setup]]):
        if busy := supply.refusal():
            for setup in supply.needs:
                found[setup].append(busy)
    return {setup: reasons for setup, reasons in found.items() if reasons}


def _is_queued(client: Client, setup: CourseSetup) -> bool:
    """A queue does not limit a namespace whose pods Kueue ignores."""
    site = setup.site
    return bool(site.queue) and not any(ignores_pods(client, site, namespace) for namespace in setup.by_namespace)


def _supplies(
    setups: list[CourseSetup], quotas: Quotas, queues: Queues | None, queued: list[CourseSetup]
) -> Iterator[Supply]:
    fixed = [setup for setup in setups if not setup.may_grow]
    yield from _devices(fixed)
    yield from _nodes(fixed)
    yield from _quotas(setups, quotas)
    yield from _queues([setup for setup in setups if setup in queued], queues) if queues else ()
    needs = {setup: _devices_needed(setup) for setup in setups if setup.offer}
    if needs and (cap := setups[0].site.limits.max_gpus):
        yield Supply("the devices that limits.max_gpus allows", "too-few-slices", needs, None, Decimal(cap))


def nodes_of(setup: CourseSetup) -> set[str]:
    """Where its students' notebooks could run, even if the site file keeps ours away."""
    if setup.offer:
        return {pool.node for pool in _pools_of(setup)}
    nodes, scheduling = setup.fleet.nodes, setup.platform.scheduling
    obstacles = {name: obstacle_on(node, setup.site, scheduling) for name, node in nodes.items()}
    return {name for name, obstacle in obstacles.items() if not obstacle or obstacle.cause == "node-excluded"}


def share_devices(first: CourseSetup, second: CourseSetup) -> bool:
    return not {pool.key for pool in _pools_of(first)}.isdisjoint(pool.key for pool in _pools_of(second))


def _pools_of(setup: CourseSetup) -> list[Pool]:
    pools = setup.offer.pools if setup.offer else []
    return [pool for pool in pools if not pool.obstacle or pool.obstacle.is_our_limit or not pool.is_intended]


def _devices_needed(setup: CourseSetup) -> Decimal:
    return Decimal(setup.course.students * setup.site.scale.claim.count)


def _devices(setups: list[CourseSetup]) -> Iterator[Supply]:
    by_key = {pool.key: pool for setup in setups for pool in _pools_of(setup)}
    for keys, rivals in _rivalries(setups, lambda setup: {pool.key for pool in _pools_of(setup)}).items():
        pools = [by_key[key] for key in sorted(keys)]
        yield Supply(
            f"the {some(sorted({pool.kind.hardware for pool in pools}), 3)} devices",
            "too-few-slices",
            {setup: _devices_needed(setup) for setup in rivals},
            Decimal(sum(pool.allocatable for pool in pools)),
            Decimal(sum(pool.free for pool in pools if not pool.obstacle)),
            sorted({pool.node for pool in pools}),
        )


def _nodes(setups: list[CourseSetup]) -> Iterator[Supply]:
    for names, rivals in _rivalries(setups, nodes_of).items():
        nodes, site = rivals[0].fleet.nodes, rivals[0].site
        for resource, noun in ON_NODES.items():
            sizes = {
                name: parse_quantity(nodes[name]["status"].get("allocatable", {}).get(resource, "0"))
                for name in names & nodes.keys()
            }
            needs = {setup: setup.each[resource] * setup.course.students for setup in rivals if setup.each[resource]}
            ours = sum((size for name, size in sizes.items() if not site.leaves_out(name)), Decimal())
            if needs:
                total = sum(sizes.values(), Decimal())
                yield Supply(f"the nodes' {noun}", "node-full", needs, total, ours, sorted(names))


def _quotas(setups: list[CourseSetup], quotas: Quotas) -> Iterator[Supply]:
    needs: dict[tuple[Quota, str], dict[CourseSetup, Decimal]] = defaultdict(dict)
    for setup in setups:
        each = setup.each
        for quota, count in quotas.loads(setup.by_namespace).items():
            if quota.counts(has_deadline=False, priority_class=setup.site.priority_class):
                for resource in (resource for resource in quota.hard if each.get(resource)):
                    needs[quota, resource][setup] = each[resource] * count
    for (quota, resource), amounts in needs.items():
        what = f"the {resource} in {quota}" + (f" of {quota.namespace}" if quota.namespace else "")
        cause = "gpu-quota" if "nvidia.com" in resource else "quota"
        yield Supply(what, cause, amounts, quota.limit(resource), quota.room(resource))


def _queues(setups: list[CourseSetup], queues: Queues) -> Iterator[Supply]:
    """Only what can never be admitted counts. A queue that is full for now makes a launch wait, as it should."""
    for names, rivals in _rivalries(setups, nodes_of).items():
        nodes = [rivals[0].fleet.nodes[name] for name in names & rivals[0].fleet.nodes.keys()]
        needs: dict[tuple[str, str], dict[CourseSetup, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        for setup in rivals:
            each, placement = setup.each, setup.placement
            requests = {name: each[name] for name in ON_NODES} | {placement.resource: Decimal(placement.count)}
            for namespace, count in setup.by_namespace.items():
                if queue := queues.behind(namespace, str(setup.site.queue)):
                    for resource in filter(requests.get, requests):
                        needs[queue.name, resource][setup] += requests[resource] * count
        for (name, resource), amounts in needs.items():
            queue = queues.cluster[name]
            if queue.flavors_for(resource) and (most := queue.most(resource, nodes)) is not None:
                yield Supply(f"the {resource} in the ClusterQueue {name}", "queue-too-small", amounts, most, most)


def _rivalries(
    setups: list[CourseSetup], places_of: Callable[[CourseSetup], set[Place]]
) -> Mapping[frozenset[Place], list[CourseSetup]]:
    """Each course's places, and their unions where they overlap, with the courses that can go nowhere else."""
    own = {setup: frozenset(places) for setup in setups if (places := places_of(setup))}
    distinct = dict.fromkeys(own.values())
    groups = dict(distinct)
    for group in distinct:
        while wider := next((group | other for other in distinct if other & group and not other <= group), None):
            groups[group := wider] = None
    return {group: [setup for setup, places in own.items() if places <= group] for group in groups}
