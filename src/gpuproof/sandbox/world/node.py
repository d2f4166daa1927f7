"""A simulated node, with the labels and resources that NVIDIA's operator would give it."""

from collections import defaultdict
from dataclasses import dataclass, field

from gpuproof.sandbox.api import Object, manifest, timestamp
from gpuproof.sandbox.programs import KUBERNETES
from gpuproof.sandbox.world.fabric import Disks, Link
from gpuproof.sandbox.world.hardware import Device

GPU = "nvidia.com/gpu"
PRODUCT = "nvidia.com/gpu.product"
DRA_DRIVER = "gpu.nvidia.com"
DRA_LABEL = "nvidia.com/dra-kubelet-plugin"
CSI_DRIVER = "volumes.sandbox.example"


@dataclass
class Node:
    """One node: its GPUs, and how it offers them."""

    name: str
    devices: list[Device] = field(default_factory=list)
    mig_strategy: str = "single"
    sharing: str = "none"
    replicas: int = 1
    dra: bool = False
    mps_needs_host_ipc: bool = False  # as on GKE

    # What faults change.
    taint_key: str = PRODUCT
    volume_limit: int = 128
    pull_error: str | None = None
    throttles_first_pulls: bool = False
    admission_error: str | None = None
    repeats_a_device: bool = False
    clock_offset: float = 0
    lost: bool = False
    is_exported: bool = True
    offers_devices: bool = True
    shows_gpus_without_a_claim: bool = False
    mounts_memory_volumes: bool = True
    injected_environment: dict[str, str] = field(default_factory=dict)  # by the container runtime
    offers_partitioned_cards: bool = False
    ephemeral_storage: str = "800Gi"
    link: Link = field(default_factory=Link)
    disks: Disks = field(default_factory=Disks)
    last_xid: dict[str, int] = field(default_factory=dict)  # by card

    was_scraped: bool = False

    def offered(self) -> dict[str, list[Device]]:
        """What the device plugin advertises. A shared device is listed once for each replica."""
        resources = defaultdict(list)
        for device in self.devices * self.replicas if self.offers_devices and not self.dra else []:
            mixed = device.profile and self.mig_strategy == "mixed"
            resources[f"nvidia.com/mig-{device.profile}" if mixed else GPU].append(device)
        if self.offers_partitioned_cards:
            cards = {device.card_uuid: device for device in self.devices if device.profile}
            resources[GPU] += [
                Device(part.model, card, card, part.card_index, reaches_the_container=False)
                for card, part in cards.items()
            ]
        return resources

    def dra_devices(self) -> dict[str, Device]:
        def name(device: Device) -> str:
            part = f"-mig-{device.profile.replace('.', '')}-19-{device.instance}" if device.profile else ""
            return f"gpu-{device.card_index}{part}"

        return {name(device): device for device in self.devices if self.dra}

    def objects(self, kubelet_port: int) -> list[Object]:
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", **self._gpu_labels()}
        taints = [{"key": self.taint_key, "value": d.model.product, "effect": "NoSchedule"} for d in self.devices[:1]]
        resources = {"cpu": "128", "memory": "1000Gi", "ephemeral-storage": self.ephemeral_storage, "pods": "250"}
        resources |= {resource: str(len(devices)) for resource, devices in self.offered().items()}
        times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
        states = {"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": kind, "status": state, **times} for kind, state in states.items()],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES}", "operatingSystem": "linux"},
        }
        storage = {"name": CSI_DRIVER, "nodeID": self.name, "allocatable": {"count": self.volume_limit}}
        return [
            manifest("v1", "Node", self.name, metadata={"labels": labels}, spec={"taints": taints}, status=status),
            manifest("storage.k8s.io/v1", "CSINode", self.name, spec={"drivers": [storage]}),
            *([self._resource_slice()] if self.dra else []),
        ]

    def product_label(self) -> str:
        first = self.devices[0]
        partition = f"-MIG-{first.profile}" if first.profile and self.mig_strategy == "single" else ""
        return first.model.product + partition + ("-SHARED" if self.replicas > 1 else "")

    def _gpu_labels(self) -> dict[str, str]:
        if not self.devices:
            return {}
        present = {"feature.node.kubernetes.io/pci-10de.present": "true", "nvidia.com/gpu.present": "true"}
        if self.dra:  # no GPU Feature Discovery runs there
            return present | {DRA_LABEL: "true"}
        first, model = self.devices[0], self.devices[0].model
        mixed = bool(first.profile) and self.mig_strategy == "mixed"
        labels: dict[str, object] = {
            "gpu.product": self.product_label(),
            "gpu.count": len({each.card_uuid if mixed else each.uuid for each in self.devices}) * self.offers_devices,
            "gpu.replicas": 0 if mixed else self.replicas,
            "gpu.memory": model.memory_mib if mixed else first.memory_mib,
            "gpu.family": model.family,
            "gpu.compute.major": model.capability[0],
            "gpu.compute.minor": model.capability[1],
            "gpu.sharing-strategy": self.sharing,
            "cuda.driver-version.full": first.driver,
            "mig.capable": str(model.capability >= (8, 0)).lower(),
            "mig.strategy": self.mig_strategy,
        }
        if model.is_integrated:
            del labels["gpu.memory"]
        if model.capability >= (8, 0):
            layout = "all-balanced" if mixed else f"all-{first.profile or 'disabled'}"
            labels |= {"mig.config": layout, "mig.config.state": "success"}
        for resource, devices in self.offered().items():
            if prefix := devices[0].profile and resource.removeprefix("nvidia.com/"):
                labels[f"{prefix}.multiprocessors"] = devices[0].multiprocessors
                if mixed:
                    labels[f"{prefix}.product"] = f"{model.product}-MIG-{devices[0].profile}"
                    labels[f"{prefix}.count"] = len(devices)
                    labels[f"{prefix}.memory"] = devices[0].memory_mib
                    labels[f"{prefix}.replicas"] = 1
                    labels[f"{prefix}.sharing-strategy"] = "none"
        return present | {f"nvidia.com/{key}": str(value) for key, value in labels.items()}

    def _resource_slice(self) -> Object:
        def published(name: str, device: Device) -> Object:
            text = {"type": "mig" if device.profile else "gpu", "uuid": device.uuid, "productName": device.model.name}
            text |= {"profile": device.profile, "parentUUID": device.card_uuid} if device.profile else {}
            attributes = {key: {"string": value} for key, value in text.items()}
            attributes["driverVersion"] = {"version": device.driver}
            return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": f"{device.memory_mib}Mi"}}}

        spec = {
            "driver": DRA_DRIVER,
            "nodeName": self.name,
            "pool": {"name": self.name, "generation": 1, "resourceSliceCount": 1},
            "devices": [published(name, device) for name, device in self.dra_devices().items()],
        }
        return manifest("resource.k8s.io/v1", "ResourceSlice", f"{self.name}-{DRA_DRIVER}", spec=spec)
