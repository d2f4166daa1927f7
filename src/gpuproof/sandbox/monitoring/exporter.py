"""A simulated dcgm-exporter for each GPU node, fed by what pods do on the devices."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpuproof.sandbox.nodes.kubelet import Kubelet, Kubelets
from gpuproof.sandbox.world.hardware import Device
from gpuproof.sandbox.world.settings import MonitoringSetup

COLLECT_SECONDS = 1.0
NOISE_FLOOR = 0.000001  # real scrapes of an idle device are rarely exactly zero
# As with the exporter's 1.x list of metrics, and DCGM_EXPORTER_USE_OLD_NAMESPACE. Other metrics are in lower case.
LEGACY = {
    "DCGM_FI_DEV_GPU_UTIL": "dcgm_gpu_utilization",
    "DCGM_FI_DEV_GPU_TEMP": "dcgm_gpu_temp",
    "DCGM_FI_DEV_FB_USED": "dcgm_fb_used",
    "DCGM_FI_DEV_XID_ERRORS": "dcgm_xid_errors",
}
XID_MESSAGES = {0: "No Error", 13: "Graphics Engine Exception", 79: "GPU has fallen off the bus"}
LEGACY_LABELS = {"UUID": "uuid", "pod": "pod_name", "namespace": "pod_namespace", "container": "container_name"}


class Exporters:
    """The exporters of all GPU nodes, each at its node's path."""

    def __init__(self, kubelets: Kubelets, records: Path, setup: MonitoringSetup) -> None:
        self._kubelets, self._records, self._setup = kubelets, records, setup
        self._holders: dict[str, dict[str, str]] = {}
        self._activity: dict[str, float] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/{node}/metrics", self._metrics)]

    async def collect(self) -> None:
        devices = [device for kubelet in self._kubelets.by_node.values() for device in kubelet.node.devices]
        positions: dict[str, int] = {}
        while True:
            began = time.monotonic()
            await asyncio.sleep(COLLECT_SECONDS)
            for device in devices:
                busy, positions[device.uuid] = device.busy_time_since(self._records, positions.get(device.uuid, 0))
                self._activity[device.uuid] = min(busy / (time.monotonic() - began), 1)

    async def _metrics(self, request: web.Request) -> web.Response:
        kubelet = self._kubelets.by_node[request.match_info["node"]]
        if kubelet.node.lost or not kubelet.node.is_exported:
            raise web.HTTPServiceUnavailable
        self._note_holders(kubelet)
        kubelet.node.was_scraped = True
        registry = CollectorRegistry(auto_describe=False)
        registry.register(_NodeCollector(kubelet, self._activity, self._holders, self._setup))
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    def _note_holders(self, kubelet: Kubelet) -> None:
        for device in [] if self._setup.keeps_labels else kubelet.node.devices:
            self._holders.pop(device.uuid, None)
        # A shared card carries one of its pods only.
        self._holders |= {
            device.uuid: {"namespace": pod.namespace, "pod": pod.name, "container": container.name}
            for pod in kubelet.pods.values()
            for container in pod.containers.values()
            for device in container.devices
            if self._setup.names_pods
        }


class _NodeCollector(Collector):
    """One node's readings, under dcgm-exporter's names and labels."""

    def __init__(
        self, kubelet: Kubelet, activity: dict[str, float], holders: dict[str, dict[str, str]], setup: MonitoringSetup
    ) -> None:
        self._kubelet, self._activity, self._holders, self._setup = kubelet, activity, holders, setup

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        for device in self._kubelet.node.devices:
            labels = self._labels(device) | self._holders.get(device.uuid, {})
            if self._setup.has_legacy_names:
                labels = {LEGACY_LABELS.get(key, key): value for key, value in labels.items()}
            for field, value in self._readings(device).items():
                name = f"DCGM_FI_{field}"
                name = LEGACY.get(name, name.lower()) if self._setup.has_legacy_names else name
                error = {"err_code": str(value), "err_msg": XID_MESSAGES.get(int(value), "Unknown Error")}
                own = error if name == "DCGM_FI_DEV_XID_ERRORS" else {}  # so each code is a series of its own
                families.setdefault(name, GaugeMetricFamily(name, field)).add_sample(name, labels | own, value)
        yield from families.values()

    def _readings(self, device: Device) -> dict[str, float]:
        activity = self._activity.get(device.uuid, 0)
        readings = {
            "PROF_GR_ENGINE_ACTIVE": max(activity, NOISE_FLOOR) * device.engine_reading,
            "PROF_SM_ACTIVE": 0.8 * activity * device.engine_reading,  # no kernel fills every multiprocessor
            "DEV_GPU_TEMP": round(32 + 35 * activity),
            "DEV_FB_USED": 100 if device.uuid in self._holders else 1,
            "DEV_XID_ERRORS": self._kubelet.node.last_xid.get(device.card_uuid, 0),
        }
        return readings if device.profile else readings | {"DEV_GPU_UTIL": round(100 * activity)}

    def _labels(self, device: Device) -> dict[str, str]:
        labels = {
            "gpu": str(device.card_index),
            "UUID": device.card_uuid,
            "pci_bus_id": f"00000000:{0x17 + device.card_index:02X}:00.0",
            "device": f"nvidia{device.card_index}",
            "modelName": device.model.name,
            self._setup.host_label: self._kubelet.node.name,
            "DCGM_FI_DRIVER_VERSION": device.driver,
        }
        return labels | ({"GPU_I_PROFILE": device.profile, "GPU_I_ID": str(device.instance)} if device.profile else {})
