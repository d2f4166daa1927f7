"""The site file that an administrator of the simulated cluster would write."""

from collections import defaultdict
from pathlib import Path

import yaml

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.credentials import CONTEXT, Credentials
from gpuproof.sandbox.nodes import GPU, PRODUCT, Node
from gpuproof.sandbox.prometheus import IDLE_ALERT
from gpuproof.sandbox.world import NAMESPACE, World

HEADING = "# A simulated cluster. Workloads are shrunk and sampled, since one machine does all its computing.\n"


def write(path: Path, world: World, credentials: Credentials, prometheus_url: str, router_port: int) -> None:
    notebooks = {"ca_file": str(credentials.ca), "student_token_file": str(credentials.student_token_file)}
    if not world.is_openshift:
        notebooks["url"] = f"https://127.0.0.1:{router_port}"
    site = {
        "version": 1,
        "name": "sandbox",
        "simulated": True,
        "kubeconfig": "kubeconfig",
        "context": CONTEXT,
        "namespace": NAMESPACE,
        "tolerations": [{"key": PRODUCT, "operator": "Exists", "effect": "NoSchedule"}],
        "inventory": _inventory(world.nodes),
        "notebooks": notebooks | {"probe_delay": "1s"},
        "scale": {
            "notebooks": world.class_size,
            "pods": world.class_size,
            "claim": {"resource": GPU, "profile": "1g.5gb"},
            "ready_p90": "3m",
            "hold": {"duration": "3s", "matrix_size": 128, "save_size": "16Ki"},
        },
        "perf": {
            "baselines": str(Path(__file__).with_name("baselines.yaml")),
            "matmul": {"size": 256, "products": 2, "repeats": 3},
            "wide_deep": {"sample": 1, "rows": 4096, "batch": 512, "epochs": 3, "width": 64},
        },
        "monitoring": {"prometheus": {"url": prometheus_url}, "idle_alert": IDLE_ALERT},
        "timeouts": {"ready": "5m", "settle": "5s", "cleanup": "2m", "alert_margin": "30s"},
        "limits": {"requests_per_second": 0},
    }
    draft = path.with_suffix(".draft")
    draft.write_text(HEADING + yaml.safe_dump(_merged(site, world.site), sort_keys=False))
    draft.replace(path)


def _inventory(nodes: list[Node]) -> list[Object]:
    groups: dict[tuple[str, tuple[tuple[str, int], ...]], list[str]] = defaultdict(list)
    for node in (node for node in nodes if node.devices):
        counts = {resource: len(devices) for resource, devices in node.offered().items()}
        if node.dra:
            counts = {"mig.nvidia.com" if node.devices[0].profile else "gpu.nvidia.com": len(node.devices)}
        product = node.devices[0].model.product if node.dra else node.product_label()
        groups[product, tuple(counts.items())].append(node.name)
    return [{"product": product, "nodes": names, "resources": dict(counts)} for (product, counts), names in groups.items()]


def _merged(base: Object, changes: Object) -> Object:
    return base | {
        key: _merged(base[key], value) if isinstance(base.get(key), dict) else value for key, value in changes.items()
    }
