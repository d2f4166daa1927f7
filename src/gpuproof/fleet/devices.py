"""Kinds of device, and the pools of them that nodes offer."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from gpuproof.core.outcome import some
from gpuproof.kube.kinds import Object, labels_of
from gpuproof.kube.requests import amounts_requested
from gpuproof.site import Claim
from gpuproof.site.model import AutoscaledPool

PRODUCT_LABEL = "nvidia.com/gpu.product"
DRA_DRIVER = "gpu.nvidia.com"
WHOLE = "whole"
UNLABELLED = "unlabelled"
UNKNOWN_SHARING = "unknown-sharing"
GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-(?P<profile>.+?))(?P<renamed>\.shared)?")


def gpus_requested(pod_spec: Object) -> Counter[str]:
    return amounts_requested(pod_spec, GPU_RESOURCE.fullmatch)


def as_label(name: str) -> str:
    """A driver's name for a GPU, as GPU Feature Discovery writes it."""
    return "-".join(re.sub(r"[^-.\w ]", "", name).split())


@dataclass(frozen=True, order=True)
class DeviceKind:
    """A GPU model or MIG profile, and the way in which it is offered."""

    resource: str  # an extended resource, or a DRA device class
    model: str
    profile: str = WHOLE
    sharing: str = "none"
    product: str = ""  # the node's label; under DRA, the driver's name

    @property
    def is_dra(self) -> bool:
        return "/" not in self.resource

    @property
    def is_exclusive(self) -> bool:
        return self.sharing == "none"

    @property
    def is_slice(self) -> bool:
        return self.profile != WHOLE

    @property
    def hardware(self) -> str:
        """What decides its speed."""
        details = [f"MIG {self.profile}" if self.is_slice else "", "" if self.is_exclusive else self.sharing]
        return " ".join(filter(None, [self.model, *details]))

    def satisfies(self, claim: Claim) -> bool:
        products = (self.model.lower(), as_label(self.product).lower() or UNLABELLED)
        return (
            claim.resource in (None, self.resource)
            and (claim.product is None or claim.product.lower() in products)
            and claim.profile in (None, self.profile)
            and claim.sharing in (None, self.sharing)
            and (claim.count == 1 or self.is_exclusive)  # two replicas may be one device
        )

    def as_reported(self, devices: list[Object] | None) -> "DeviceKind":
        """Without NVIDIA's labels, only a device that a pod holds tells its model and its profile."""
        if self.product or not devices:
            return self
        model, _, profile = devices[0]["name"].partition(" MIG ")
        is_unnamed_slice = devices[0]["uuid"].startswith("MIG-") and not self.is_slice
        return replace(self, model=as_label(model), profile=profile or ("slice" if is_unnamed_slice else self.profile))

    def __str__(self) -> str:
        return f"{self.hardware} as {self.resource}"


NO_DEVICE = DeviceKind("gpuproof.io/none", "CPU")


@dataclass(frozen=True)
class Obstacle:
    """Why a node cannot take our pods."""

    cause: str
    words: str
    is_our_limit: bool = False  # the node is sound, and only pods that claim its devices are affected


@dataclass(frozen=True)
class WaitingPod:
    """Someone else's pending pod that would fit on a node if none of ours were there."""

    name: str
    is_blocked_by_us: bool


@dataclass
class Pool:
    """The devices of one kind on one node."""

    node: str
    kind: DeviceKind
    capacity: int
    allocatable: int
    used_by_others: int = 0
    used_by_us: int = 0
    obstacle: Obstacle | None = None
    held_by_this_check: int = 0  # known only to a check that has the whole fleet
    wanted_by: WaitingPod | None = None
    sharing_is_known: bool = True  # without labels, replicas and slices look like whole GPUs
    replicas: int = 1  # how often each device is offered
    remark: str = ""  # what an administrator should know about how these devices were understood

    @property
    def free(self) -> int:
        return 0 if self.wanted_by else max(self.allocatable - self.used_by_others - self.held_by_this_check, 0)

    @property
    def may_share_with_tenants(self) -> bool:
        """Then work on a device of ours could slow someone else's, and theirs ours."""
        return bool(self.used_by_others) and not (self.kind.is_exclusive and self.sharing_is_known)

    @property
    def is_intended(self) -> bool:
        """False where the site itself keeps us away."""
        return self.obstacle is None or self.obstacle.cause != "node-excluded"

    @property
    def key(self) -> str:
        return f"{self.node} {self.kind}"


def our_limits(pools: list[Pool]) -> list[str]:
    """Why gpuproof cannot use some of these pools, though nothing is wrong with them."""
    limited = [(pool.obstacle.words, pool.node) for pool in pools if pool.obstacle and pool.obstacle.is_our_limit]
    return [
        f"the GPUs of {some(node for each, node in limited if each == words)} are {words}" for words in dict(limited)
    ]


@dataclass(frozen=True)
class Placement:
    """Where one pod may run, and what it claims there."""

    kinds: tuple[DeviceKind, ...]  # all under one resource
    count: int = 1
    node: str | None = None
    avoid: tuple[str, ...] = ()  # nodes with the same product label but other devices, or that a waiting pod wants
    autoscaled: tuple[tuple[str, str], ...] = ()  # the selector of a pool that may grow for the pod

    @classmethod
    def without_claim(cls, node: str | None) -> "Placement":
        return cls((NO_DEVICE,), 0, node)

    @property
    def resource(self) -> str:
        return self.kinds[0].resource

    @property
    def is_dra(self) -> bool:
        return self.kinds[0].is_dra

    @property
    def pool_key(self) -> str:
        return f"{self.node} {self.kinds[0]}"

    @property
    def anywhere(self) -> "Placement":
        return Placement(self.kinds, self.count)


@dataclass(frozen=True)
class GpuNode:
    """A node with GPUs, as a site's own check sees it. `devices` has an entry for each one that a pod can claim."""

    name: str
    labels: dict[str, str]
    devices: list[DeviceKind]


@dataclass
class NodePool:
    """An autoscaled pool's nodes, at one moment."""

    settings: AutoscaledPool
    nodes: list[str] = field(default_factory=list)
    starting: list[str] = field(default_factory=list)  # these and those leaving are no part of the fleet
    leaving: list[str] = field(default_factory=list)
    room: dict[str, Counter[str]] = field(default_factory=dict)  # the CPU and memory that are free on each node
    room_when_new: Counter[str] = field(default_factory=Counter)  # beside the daemons
    wanted_by_others: int = 0  # nodes, for their waiting pods

    @property
    def selector(self) -> tuple[tuple[str, str], ...]:
        return tuple(self.settings.selector.items())

    @property
    def all_nodes(self) -> list[str]:
        return [*self.nodes, *self.starting, *self.leaving]

    @property
    def nodes_to_come(self) -> int:
        """For our pods. A node that is starting now was added for someone else's."""
        taken = len(self.nodes) + len(self.leaving) + max(len(self.starting), self.wanted_by_others)
        return max(self.settings.max_nodes - taken, 0)


@dataclass
class Fleet:
    """The cluster's nodes and their devices, at one moment."""

    nodes: dict[str, Object] = field(default_factory=dict)
    pools: list[Pool] = field(default_factory=list)
    lowest_priority: dict[str, int] = field(default_factory=dict)  # among other people's pods on each node
    has_tenants: set[str] = field(default_factory=set)  # nodes that run more than their own daemons
    dra_drivers: dict[str, str] = field(default_factory=dict)  # the version on each node that has no labels
    missing: dict[str, int] = field(default_factory=dict)  # devices that a node should offer and does not
    untested: dict[str, str] = field(default_factory=dict)  # by node, GPUs of a kind that gpuproof cannot test
    autoscaled: list[NodePool] = field(default_factory=list)

    @property
    def autoscaled_nodes(self) -> dict[str, AutoscaledPool]:
        return {node: pool.settings for pool in self.autoscaled for node in pool.nodes}

    @property
    def intended(self) -> list[Pool]:
        return [pool for pool in self.pools if pool.is_intended]

    @property
    def gpu_nodes(self) -> list[GpuNode]:
        devices: dict[str, list[DeviceKind]] = {}
        for pool in self.intended:
            devices.setdefault(pool.node, []).extend([pool.kind] * pool.capacity)
        return [GpuNode(name, labels_of(self.nodes[name]), each) for name, each in devices.items()]

    def exclusive_by_node(self) -> Counter[str]:
        return Counter(pool.node for pool in self.intended if pool.kind.is_exclusive for _ in range(pool.capacity))

    def nodes_for(self, placement: Placement) -> set[str]:
        if not placement.count:
            return {placement.node} if placement.node else set(self.nodes)
        return {
            pool.node
            for pool in self.pools
            if pool.kind in placement.kinds
            and placement.node in (None, pool.node)
            and not pool.obstacle
            and pool.node not in placement.avoid
        }

    def knows_sharing_on(self, node: str | None) -> bool:
        return all(pool.sharing_is_known for pool in self.pools if pool.node == node)

    def kind_at(self, node: str | None, placement: Placement) -> DeviceKind:
        offered = (pool.kind for pool in self.pools if pool.node == node)
        return next((kind for kind in offered if kind in placement.kinds), placement.kinds[0])

    def has_image(self, node: str | None, image: str) -> bool:
        listed = self.nodes.get(node or "", {}).get("status", {}).get("images", [])
        return any(name == image or name.endswith("/" + image) for entry in listed for name in entry.get("names") or [])
