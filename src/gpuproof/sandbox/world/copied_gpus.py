"""The simulated GPUs behind a copied node, from its labels and what it offers.

Every model works at an A100's speed, so that one set of baselines serves them all.
"""

import math
import re
from dataclasses import dataclass, field, replace

from gpuproof.sandbox.world.hardware import A100, Device, Model, install_layouts

GKE = "cloud.google.com/gke-"
KARPENTER = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-", "karpenter.azure.com/sku-gpu-")
RESOURCE = re.compile(r"nvidia\.com/(?P<name>gpu|mig-(?P<profile>.+?))(\.shared)?")
PRODUCT = re.compile(r"(?P<model>.*?)(-MIG-(?P<profile>.+?))?(-SHARED)?")
PROFILE = re.compile(r"((?P<part>\d{1,2})c\.)?(?P<compute>\d{1,2})g\.(?P<gigabytes>\d{1,4})gb")
MULTIPROCESSORS_A_UNIT = 14
# For nodes whose labels do not give it.
CAPABILITIES = {r"\bP(100|40|4)\b": (6, 0), r"V100": (7, 0), r"\bT4\b": (7, 5), r"\bG?B[23]00\b": (10, 0)}


@dataclass
class CopiedGpus:
    """A node's devices, and the entries that its device plugin lists for each resource."""

    devices: list[Device] = field(default_factory=list)
    offered: dict[str, list[Device]] = field(default_factory=dict)
    sharing: str = "none"


def copy_gpus(node: str, labels: dict[str, str], capacity: dict[str, int]) -> CopiedGpus:
    """`capacity` has NVIDIA's resources. What the cards cannot hold is offered too, and never reaches a container."""
    product = PRODUCT.fullmatch(labels.get("nvidia.com/gpu.product", ""))
    assert product is not None
    plain = product["profile"] or labels.get(f"{GKE}gpu-partition-size")  # what nvidia.com/gpu is, unless a card
    profiles, counts = {}, {}
    for resource, amount in capacity.items():
        name = RESOURCE.fullmatch(resource)
        assert name is not None
        replicas = _number(labels, f"{GKE}max-shared-clients-per-gpu", f"nvidia.com/{name['name']}.replicas") or 1
        profiles[resource], counts[resource] = name["profile"] or plain, math.ceil(amount / replicas)
    slices = [profile for resource, profile in profiles.items() if profile for _ in range(counts[resource])]
    model = model_of(labels, slices)
    cut = math.ceil(sum(map(_units, slices)) / (4 if re.search(r"\bA30\b", model.name) else 7))
    wanted = sum(count for resource, count in counts.items() if not profiles[resource])
    labelled = _number(labels, "nvidia.com/gpu.count", *(f"{each}count" for each in KARPENTER))
    cards = labelled if labelled and not plain else cut + wanted
    whole = 0 if labels.get("nvidia.com/gpu.replicas") == "0" else min(max(cards - cut, 0), wanted)
    devices = install_layouts(node, model, _dealt(slices, max(cut, min(cards - whole, len(slices)))) + [()] * whole)

    copied, unused = CopiedGpus(devices, sharing=_sharing(labels)), list(devices)
    for resource, amount in capacity.items():
        own = [device for device in unused if device.profile == profiles[resource]][: counts[resource]]
        unused = [device for device in unused if not any(device is each for each in own)]
        is_shared_unlabelled = own and amount % len(own) == 0 and counts[resource] != cards
        lacking = 0 if is_shared_unlabelled else counts[resource] - len(own)
        ghosts = install_layouts(f"{node} {resource}", model, [()] * lacking)
        own += [replace(ghost, reaches_the_container=False) for ghost in ghosts]
        copied.offered[resource] = (own * math.ceil(amount / len(own)))[:amount]
    return copied


def model_of(labels: dict[str, str], profiles: list[str]) -> Model:
    product = PRODUCT.fullmatch(labels.get("nvidia.com/gpu.product", ""))
    clouds = (f"{GKE}accelerator", *(f"{each}name" for each in KARPENTER), "k8s.amazonaws.com/accelerator")
    cloud = next(filter(None, map(labels.get, clouds)), "unnamed").upper().removeprefix("NVIDIA-")
    name = re.sub(r"^(NVIDIA|Tesla)-(?=\w)", r"\1 ", (product and product["model"]) or f"NVIDIA-{cloud}")
    usual = next((each for pattern, each in CAPABILITIES.items() if re.search(pattern, name)), A100.capability)
    major, minor = (_number(labels, f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    memory = _number(labels, "nvidia.com/gpu.memory", *(f"{each}memory" for each in KARPENTER))
    return replace(
        A100,
        name=name,
        capability=(major, minor) if major else usual,
        memory_mib=memory if memory and not (product and product["profile"]) else A100.memory_mib,
        profiles={profile: (MULTIPROCESSORS_A_UNIT * _units(profile), _mebibytes(profile)) for profile in profiles},
        is_integrated="nvidia.com/gpu.count" in labels and "nvidia.com/gpu.memory" not in labels and not profiles,
    )


def cards_of_a_dra_node(node: str, labels: dict[str, str]) -> list[Device]:
    """Its devices are in ResourceSlices, which a list of nodes lacks."""
    count = _number(labels, "nvidia.com/gpu.count", *(f"{each}count" for each in KARPENTER))
    return install_layouts(node, model_of(labels, []), [()] * min(count or 1, 16))


def _dealt(slices: list[str], cards: int) -> list[tuple[str, ...]]:
    layouts: list[list[str]] = [[] for _ in range(cards)]
    loads = [0] * cards
    for profile in sorted(slices, key=_units, reverse=True):
        emptiest = loads.index(min(loads))
        layouts[emptiest].append(profile)
        loads[emptiest] += _units(profile)
    return [tuple(layout) for layout in layouts if layout]


def _sharing(labels: dict[str, str]) -> str:
    named = (labels.get(key, "").lower() for key in (f"{GKE}gpu-sharing-strategy", "nvidia.com/gpu.sharing-strategy"))
    return "mps" if "mps" in named else "none"  # nothing else changes how a container is run


def _units(profile: str) -> int:
    named = PROFILE.match(profile)
    return min(max(int(named["part"] or named["compute"]), 1), 7) if named else 1


def _mebibytes(profile: str) -> int:
    """A little less than the name says, as on real cards."""
    named = PROFILE.match(profile)
    return max(int(named["gigabytes"]) if named else 5, 1) * 972


def _number(labels: dict[str, str], *keys: str) -> int:
    return next((int(labels[key]) for key in keys if labels.get(key, "").isdecimal()), 0)
