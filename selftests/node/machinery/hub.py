"""The real JupyterHub, whose KubeSpawner starts its users' pods on the real node."""

import asyncio
from pathlib import Path

import yaml

from gpuproof.core.files import write_atomically
from gpuproof.sandbox.api import Api, manifest
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.platforms.hub_programs import HubPrograms
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.hub import HUB_NAMESPACE, HubSetup
from gpuproof.sandbox.world.node import GPU, PRODUCT
from selftests.node.machinery import images, openshift
from selftests.node.machinery.isolation import NODE_ADDRESS
from selftests.node.machinery.worker import NODE

WANTED, SETTINGS = "hub-wanted", "hub.yaml"  # files in the cluster's folder
ON_THE_NODE = {"kubernetes.io/hostname": NODE.name}
PROFILES = {
    "cpu": {"image": images.MINIMAL_HUB_WORKBENCH},
    "gpu": {
        "image": images.HUB_WORKBENCH,
        "extra_resource_limits": {GPU: "1"},
        "environment": {"DATA": "/data", "OMP_NUM_THREADS": "1"},
        "volumes": {"data": {"name": "data", "persistentVolumeClaim": {"claimName": "datasets", "readOnly": True}}},
        "volume_mounts": {"data": {"name": "data", "mountPath": "/data", "readOnly": True}},
    },
}
SPAWNER = {
    "tolerations": [{"key": PRODUCT, "operator": "Exists"}],
    "node_selector": ON_THE_NODE,
    "storage_class": openshift.STORAGE_CLASS,
    "mem_guarantee": "64M",
    "http_timeout": 120,
    "default_url": "/lab",
    "profile_list": [
        {"display_name": slug, "slug": slug, "kubespawner_override": each} for slug, each in PROFILES.items()
    ],
}


async def serve_when_asked(folder: Path, supervisor: Supervisor, credentials: Credentials, api: Api, port: int) -> None:
    """It then writes the `notebooks` key of a site file. Most tests need no hub."""
    while not (folder / WANTED).exists():
        await asyncio.sleep(0.2)
    await api.install(manifest("v1", "Namespace", HUB_NAMESPACE))
    await api.create(manifest("v1", "ServiceAccount", "default", HUB_NAMESPACE))  # its controller may be quicker
    hub = HubPrograms(supervisor, HubSetup(address=NODE_ADDRESS))
    await hub.start(credentials, port, SPAWNER)
    await supervisor.wait_until("the hub", hub.is_ready)
    settings = {"url": hub.url, "token_file": str(hub.token_file), "namespace": HUB_NAMESPACE, "http_timeout": "2m"}
    notebooks = {"hub": settings | {"node_selector": ON_THE_NODE}, "ca_file": str(credentials.ca)}
    write_atomically(folder / SETTINGS, yaml.safe_dump(notebooks | {"platform": "jupyterhub"}))
