"""A simulated node with a real one's name, labels, taints and capacity."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kubernetes.utils import parse_quantity

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.world.copied_gpus import GKE, RESOURCE, cards_of_a_dra_node, copy_gpus
from gpuproof.sandbox.world.hardware import DRIVER, Device
from gpuproof.sandbox.world.node import DRA_LABEL, Node
from gpuproof.sandbox.world.node_list import ListedNode, read_nodes

MOST_DEVICES, MOST_ON_A_NODE = 10_000, 1000


@dataclass(kw_only=True)
class CopiedNode(Node):
    """What the file leaves out, such as its CPUs, is as on any simulated node."""

    listed: ListedNode
    entries: dict[str, list[Device]] = field(default_factory=dict)  # by resource, the unhealthy ones included

    def offered(self) -> dict[str, list[Device]]:
        healthy = gpu_amounts(self.listed.capacity | self.listed.allocatable)
        return {resource: devices[: healthy.get(resource, 0)] for resource, devices in self.entries.items()}

    def objects(self, kubelet_port: int) -> list[Object]:
        node, *others = super().objects(kubelet_port)
        listed, status = self.listed, node["status"]
        node["metadata"]["labels"] = listed.labels
        node["spec"] = {"taints": [taint.model_dump() for taint in listed.taints], "unschedulable": listed.is_cordoned}
        status["capacity"] = status["capacity"] | listed.capacity
        status["allocatable"] = status["capacity"] | listed.allocatable
        states = {condition.type: condition.status for condition in listed.conditions}
        for condition in status["conditions"]:
            if states.get(condition["type"], condition["status"]) != condition["status"]:
                condition |= {"status": states[condition["type"]], "message": "as on the node that was copied"}
        return [node, *others]

    def _gpu_labels(self) -> dict[str, str]:
        return {}


def copy_fleet(path: Path) -> list[CopiedNode]:
    listed = read_nodes(path)
    counts = {each.name: sum(gpu_amounts(each.capacity).values()) for each in listed}
    if sum(counts.values()) > MOST_DEVICES or max(counts.values()) > MOST_ON_A_NODE:
        limit = f"{MOST_DEVICES} GPUs, slices and replicas, and {MOST_ON_A_NODE} on one node"
        raise SandboxError(f"{path}: the sandbox copies at most {limit}; choose some nodes with kubectl's -l")
    drivers = Counter(filter(None, (_driver(each.labels) for each in listed)))
    return [_copy(each, max(drivers, key=drivers.__getitem__, default=DRIVER)) for each in listed]


def gpu_amounts(amounts: dict[str, str]) -> dict[str, int]:
    counts = {name: int(parse_quantity(amount)) for name, amount in amounts.items() if RESOURCE.fullmatch(name)}
    return {name: count for name, count in counts.items() if count}


def _copy(listed: ListedNode, usual_driver: str) -> CopiedNode:
    labels, gpus = listed.labels, copy_gpus(listed.name, listed.labels, gpu_amounts(listed.capacity))
    uses_dra = not gpus.offered and labels.get(DRA_LABEL) == "true"
    devices = cards_of_a_dra_node(listed.name, labels) if uses_dra else gpus.devices
    for device in devices:
        device.driver = _driver(labels) or usual_driver
    return CopiedNode(
        listed.name,
        devices,
        sharing=gpus.sharing,
        dra=uses_dra,
        mps_needs_host_ipc=labels.get(f"{GKE}gpu-sharing-strategy", "").lower() == "mps",
        lost=any(each.type == "Ready" and each.status != "True" for each in listed.conditions),
        listed=listed,
        entries=gpus.offered,
    )


def _driver(labels: dict[str, str]) -> str | None:
    older = ".".join(labels.get(f"nvidia.com/cuda.driver.{part}", "") for part in ("major", "minor", "rev"))
    version = labels.get("nvidia.com/cuda.driver-version.full") or older.strip(".")
    return version if re.fullmatch(r"\d+(\.\d+){1,2}", version) else None
