"""GPUs that gpuproof cannot test: AMD's, and NVIDIA's that are set aside for virtual machines."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gpuproof.core.outcome import some
from gpuproof.fleet.clouds import cloud_gpus
from gpuproof.kube.kinds import Object, labels_of, name_of
from gpuproof.site.values import parse_quantity

AMD_RESOURCE = re.compile(r"amd\.com/(gpu|[a-z]px_nps\d+)")  # the second form is a partition
AMD_PRESENT = ("feature.node.kubernetes.io/amd-gpu", "feature.node.kubernetes.io/amd-vgpu")
# On a node with several models, the value moves into the key.
AMD_LABEL = re.compile(r"(?:beta\.)?amd\.com/gpu\.(?P<subject>[^.]+)(?:\.(?P<value>.+))?")
FOR_MACHINES = ("vm-passthrough", "vm-vgpu")


def untested_gpus(nodes: Iterable[Object]) -> dict[str, str]:
    """By node, their count and model."""
    return {name_of(node): found for node in nodes if (found := _amd(node) or for_virtual_machines(node))}


def list_untested(untested: dict[str, str]) -> list[str]:
    """One phrase for each group of like nodes."""
    alike = defaultdict(list)
    for node, gpus in sorted(untested.items()):
        alike[gpus].append(node)
    return [f"{some(nodes)}, {'each ' * (len(nodes) > 1)}with {gpus}" for gpus, nodes in alike.items()]


def _amd(node: Object) -> str | None:
    labels, offered = labels_of(node), _offered(node, AMD_RESOURCE)
    cloud, stated = cloud_gpus(labels), defaultdict(set)
    for key, value in labels.items():
        if found := AMD_LABEL.fullmatch(key):
            stated[found["subject"]].add((found["value"] or value).replace("_", " "))
    if not (offered or stated or cloud.vendor == "amd" or "true" in map(labels.get, AMD_PRESENT)):
        return None
    models = stated["product-name"] or {f"device {each}" for each in stated["device-id"]}
    model = " and ".join(sorted(models)) or cloud.model or "GPUs of an unknown model"
    model = model if model.upper().startswith("AMD") else f"AMD {model}"
    return f"{offered} ({model})" if offered else f"{f'{cloud.cards} x ' * bool(cloud.cards)}{model}, none on offer"


def for_virtual_machines(node: Object) -> str | None:
    """The operator heeds the label only where its sandbox workloads are on, so a node that offers GPUs is tested."""
    is_set_aside = labels_of(node).get("nvidia.com/gpu.workload.config") in FOR_MACHINES
    if not is_set_aside or _offered(node, re.compile(r"nvidia\.com/(gpu|mig-).*")):
        return None
    return f"{_offered(node, re.compile(r'nvidia[.]com/.+')) or 'NVIDIA GPUs'} for virtual machines"


def _offered(node: Object, resource: re.Pattern[str]) -> str:
    capacity = node.get("status", {}).get("capacity", {})
    counts = {name: int(parse_quantity(amount)) for name, amount in capacity.items() if resource.fullmatch(name)}
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()) if count)
