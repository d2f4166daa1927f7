"""The site file that an administrator of the simulated cluster would write."""

import json
from collections import defaultdict
from pathlib import Path

import yaml

from gpuproof.core.files import write_atomically
from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.control_plane.credentials import CONTEXT, Credentials
from gpuproof.sandbox.world.hardware import DRIVER
from gpuproof.sandbox.world.node import GPU, PRODUCT, Node
from gpuproof.sandbox.world.settings import NAMESPACE, World

HEADING = "# A simulated cluster. Workloads are shrunk and sampled, since one machine does all its computing.\n"


def tuning(world: World) -> Object:
    """The keys that no one could read off the nodes. The cluster also publishes them, for `gpuproof init`."""
    return {
        "simulated": True,
        "notebooks.probe_delay": "1s",
        "scale.notebooks": world.class_size,
        "scale.pods": world.class_size,
        "scale.ready_p90": "3m",
        "scale.hold": {"duration": "3s" if world.class_size > 50 else "1s", "matrix_size": 128, "save_size": "16Ki"},
        "perf.baselines": str(Path(__file__).with_name("baselines.yaml")),
        "perf.pods_per_wave": 64,  # each is a Python of some 40 MB on this machine
        "perf.matmul": {"size": 256, "products": 2, "repeats": 3},
        "perf.memory_bandwidth": {"sample": 2, "mebibytes": 2},
        "perf.host_bandwidth": {"sample": 2, "mebibytes": 1},
        "perf.all_reduce": {"mebibytes": 1},
        "perf.memory_fill": {"sample": 1, "mebibytes": 8},
        "perf.burn": {"long_duration": "2s", "sample": 1, "duration": "0.2s", "size": 256, "products": 2},
        "perf.health": {"duration": "0.1s", "size": 128, "products": 1},
        "perf.isolation": {"size": 512, "products": 1, **({"sample": 1} if world.class_size > 50 else {})},
        "perf.wide_deep": {"sample": 1, "rows": 4096, "batch": 512, "epochs": 3, "width": 64},
        "perf.network.mebibytes": 1,
        "perf.storage": {"file_size": "256Ki", "saves": 2, "small_files": 4},
        "monitoring.xid.collect_interval": "0.1s",
        "monitoring.load": {"percents": [10, 50, 90], "stage": "3s", "size": 256},
        "audit.rehearsal": "6s",
        "timeouts.ready": "5m",
        "timeouts.settle": "30s" if world.class_size > 50 else "6s",
        "timeouts.api_outage": "1m",
        "timeouts.cleanup": "2m",
        "timeouts.telemetry": "8s",
        "timeouts.delivery": "10s",
        "timeouts.alert_margin": "15s",
        "limits.requests_per_second": 0,
    }


def published(settings: Object, credentials: Credentials) -> list[Object]:
    authority = {"ca-bundle.crt": credentials.ca.read_text()}
    return [
        manifest(
            "v1",
            "ConfigMap",
            "gpuproof-site",
            NAMESPACE,
            data={key: json.dumps(value) for key, value in settings.items()},
        ),
        manifest("v1", "Namespace", "openshift-config-managed"),
        manifest("v1", "ConfigMap", "default-ingress-cert", "openshift-config-managed", data=authority),
    ]


def write(path: Path, world: World, credentials: Credentials, settings: Object) -> None:
    site: Object = {
        "version": 1,
        "name": "sandbox",
        "kubeconfig": "kubeconfig",
        "context": CONTEXT,
        "namespace": NAMESPACE,
        "tolerations": [{"key": PRODUCT, "operator": "Exists", "effect": "NoSchedule"}],
        "inventory": [] if world.is_copy else inventory(world.nodes),
        "gpus": {"operator": True, "drivers": [DRIVER]},
        "notebooks": {"ca_file": str(credentials.ca), "student_token_file": str(credentials.student_token_file)},
        "scale": {"claim": {"resource": GPU, "profile": "1g.5gb"}},
    }
    for key, value in (settings | world.site).items():
        holder, (*sections, last) = site, key.split(".")
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[last] = value
    write_atomically(path, HEADING + yaml.safe_dump(site, sort_keys=False))


def inventory(nodes: list[Node]) -> list[Object]:
    groups: dict[tuple[str, tuple[tuple[str, int], ...]], list[str]] = defaultdict(list)
    for node in (node for node in nodes if node.devices):
        counts = {resource: len(devices) for resource, devices in node.offered().items()}
        if node.dra:
            counts = {"mig.nvidia.com" if node.devices[0].profile else "gpu.nvidia.com": len(node.devices)}
        product = node.devices[0].model.product if node.dra else node.product_label()
        groups[product, tuple(counts.items())].append(node.name)
    return [
        {"product": product, "nodes": names, "resources": dict(counts)} for (product, counts), names in groups.items()
    ]
