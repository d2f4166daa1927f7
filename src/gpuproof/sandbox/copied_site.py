"""The site file for a copy of a real fleet: one with which healthy nodes pass, and faulty ones show their fault."""

from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import yaml
from kubernetes.utils import parse_quantity

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.world.copied_gpus import GKE, KARPENTER, MULTIPROCESSORS_A_UNIT
from gpuproof.sandbox.world.copied_node import CopiedNode, copy_fleet, gpu_amounts
from gpuproof.sandbox.world.hardware import A100
from gpuproof.sandbox.world.images import OLD_TORCH_IMAGE
from gpuproof.sandbox.world.node import PRODUCT
from gpuproof.sandbox.world.settings import World

BASELINES = Path(__file__).with_name("baselines.yaml")
LARGEST_CLASS = 200
SYSTEM_PODS = 5  # the operands and the controllers
SIDECAR = {"cpu": Decimal("0.1"), "memory": Decimal(64 << 20)}
USUAL_SIZE = {"cpu": Decimal(1), "memory": Decimal(4 << 30)}
ALIKE_BY = (
    *("node.kubernetes.io/instance-type", f"{GKE}nodepool", f"{GKE}accelerator", f"{GKE}max-shared-clients-per-gpu"),
    *(f"nvidia.com/{key}" for key in ("gpu.product", "gpu.machine", "gpu.replicas", "mig.config")),
)


def copied_world(path: Path, platform: str) -> World:
    nodes = copy_fleet(path)
    offering = [node for node in nodes if node.entries or node.dra]
    resource, size = _class(offering)
    has_operator = any(node.listed.labels.get("nvidia.com/gpu.present") == "true" for node in nodes)
    taints = {(taint.key, taint.effect) for node in offering for taint in node.listed.taints}
    others = [node.name for node in nodes if not (node.entries or node.dra) and _has_other_gpus(node)]
    site: Object = {
        "name": f"a copy of {path.name}",
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": effect}
            for key, effect in sorted(taints)
            if not key.startswith("node.kubernetes.io/")  # these mark a node that is out of service
        ],
        "inventory": _inventory(offering),
        "gpus": {"operator": has_operator},
        "scale.claim": {"resource": resource} if resource else {},
        **({"limits.exclude_nodes": others} if others and offering else {}),
        **_sizes(offering),
    }
    if any(device.model.capability < (7, 0) for node in offering for device in node.devices):
        site["pods.image"] = OLD_TORCH_IMAGE
    return World([*nodes], platform, size, site=site, is_copy=True, has_gpu_operator=has_operator)


def write_baselines(path: Path, world: World) -> None:
    """The A100's figures under every copied model's name. A slice above 3g is held to the figures of a 3g."""
    stored, by_units = yaml.safe_load(BASELINES.read_text()), defaultdict(list)
    for line in (line for line in stored["baselines"] if A100.product in line["hardware"]):
        profile = line["hardware"].partition(" MIG ")[2]
        by_units[int(profile[0]) if profile else 0].append(line)
    lines: dict[object, dict[str, object]] = {}
    for node in world.nodes:
        for device in {device.name: device for device in node.devices}.values():
            units = min(device.multiprocessors // MULTIPROCESSORS_A_UNIT, 3) if device.profile else 0
            model, of_the_card = (
                device.model.product,
                [each for each in by_units[0] if each["workload"] == "host-bandwidth"],
            )
            for line in by_units[units] + of_the_card:
                name = model + f" MIG {device.profile}" * bool(device.profile)
                names = [name, *(f"{name} {sharing}" for sharing in ("time-slicing", "mps", "unknown-sharing"))]
                if line["workload"] == "host-bandwidth":
                    names = [model]
                elif line["workload"] == "all-reduce":
                    names = [f"{sum(not each.profile for each in node.devices)} x {model}"]
                lines |= {(each, line["workload"], line["figure"]): line | {"hardware": each} for each in names}
    path.write_text(yaml.safe_dump(stored | {"baselines": list(lines.values())}, default_flow_style=None, width=1000))


def _resources(node: CopiedNode) -> dict[str, int]:
    return {"gpu.nvidia.com": len(node.devices)} if node.dra else gpu_amounts(node.listed.capacity)


def _inventory(nodes: list[CopiedNode]) -> list[Object]:
    """A node should offer what it does now, or what most nodes like it do if that is more."""
    alike, groups = defaultdict(list), defaultdict(list)
    for node in nodes:
        alike[node.dra, node.listed.capacity.get("cpu"), *map(node.listed.labels.get, ALIKE_BY)].append(node)
    for siblings in alike.values():
        ((usual, votes),) = Counter(tuple(sorted(_resources(node).items())) for node in siblings).most_common(1)
        for node in siblings:
            own = _resources(node)
            is_short = 2 * votes > len(siblings) and Counter(own) < Counter(dict(usual))
            product = node.devices[0].model.product if node.dra else node.listed.labels.get(PRODUCT) or "unlabelled"
            groups[product, usual if is_short else tuple(sorted(own.items()))].append(node.name)
    return [{"product": name, "nodes": names, "resources": dict(counts)} for (name, counts), names in groups.items()]


def _class(nodes: list[CopiedNode]) -> tuple[str | None, int]:
    """The most plentiful kind of device that is in service, and a class that fills it."""
    room: Counter[tuple[str, str | None, str | None]] = Counter()
    for node in (node for node in nodes if not (node.lost or node.listed.is_cordoned or node.mps_needs_host_ipc)):
        slots = min(int(_allocatable(node, "pods")) - SYSTEM_PODS, node.volume_limit)
        offered = {"gpu.nvidia.com": node.devices} if node.dra else node.offered()
        for resource, devices in ((resource, devices) for resource, devices in offered.items() if devices):
            room[resource, devices[0].name, node.listed.labels.get(PRODUCT)] += min(len(devices), slots)
    return next(((kind[0], min(count, LARGEST_CLASS)) for kind, count in (+room).most_common(1)), (None, 1))


def _sizes(nodes: list[CopiedNode]) -> Object:
    """Pods and notebooks small enough for one on each device. `gpuproof init` says so where the usual ones are not."""
    keys: Object = {}
    for name, unit, suffix in (("cpu", Decimal("0.001"), "m"), ("memory", Decimal(1 << 20), "Mi")):
        shares = [_allocatable(node, name) / sum(_resources(node).values()) - SIDECAR[name] for node in nodes]
        if (share := min(shares, default=USUAL_SIZE[name])) < USUAL_SIZE[name]:
            size = f"{max(int(share / unit), 10 if name == 'cpu' else 128)}{suffix}"
            keys |= {f"pods.{name}": size, f"notebooks.{name}": size}
            keys |= {"gpus.least_shared_memory": size} if name == "memory" and share < 1 << 30 else {}
    return keys


def _allocatable(node: CopiedNode, resource: str) -> Decimal:
    return Decimal(parse_quantity(node.objects(0)[0]["status"]["allocatable"][resource]))


def _has_other_gpus(node: CopiedNode) -> bool:
    """AMD's, or NVIDIA's for virtual machines. An administrator would exclude these."""
    labels = node.listed.labels
    offered = [name for name, amount in node.listed.capacity.items() if parse_quantity(amount)]
    return (
        any("amd.com/gpu" in key or (key.startswith("amd.com/") and "px_nps" in key) for key in (*labels, *offered))
        or "true" in (labels.get(f"feature.node.kubernetes.io/amd-{kind}") for kind in ("gpu", "vgpu"))
        or "amd" in (labels.get(f"{prefix}manufacturer") for prefix in KARPENTER)
        or labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")
    )
