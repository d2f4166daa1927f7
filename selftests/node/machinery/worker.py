"""The real node: containerd, a kubelet, and the device plugin."""

import json
import sys
from pathlib import Path

import yaml

from gpuproof.sandbox.api import Api, Object, manifest
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.hardware import A100, install_cards
from gpuproof.sandbox.world.node import GPU, Node
from selftests.node.machinery import device_plugin, images, registry
from selftests.node.machinery.host import CNI_PLUGINS
from selftests.node.machinery.isolation import BRIDGE, NODE_ADDRESS, POD_NETWORK

NODE = Node("real-1", install_cards("real-1", A100, 29, ("1g.5gb",) * 7))
NODE_PATH = f"/api/v1/nodes/{NODE.name}"
RUNTIME = Path("/run/containerd/containerd.sock")
CONTAINERD = """version = 2
imports = []
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{sandbox_image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/networks" }}
  registry = {{ config_path = "{folder}/registries" }}
"""
HOSTS = """server = "http://127.0.0.1:{port}"
[host]
"""
# The kubelet asks the API server whether a caller may read logs and run commands, even when that is the caller.
API_SERVERS_ACCESS = manifest(
    "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding",
    "api-server-to-kubelet",
    roleRef={"kind": "ClusterRole", "name": "system:kubelet-api-admin"},
    subjects=[{"kind": "User", "name": "sandbox-peer"}],
)


class Worker:
    def __init__(self, programs: Path, supervisor: Supervisor, credentials: Credentials, api: Api) -> None:
        self._programs, self._supervisor, self._credentials, self._api = programs, supervisor, credentials, api

    async def start(self, api_port: int, pullable: dict[str, images.Image]) -> None:
        supervisor, port = self._supervisor, self._supervisor.reserve_port()
        await supervisor.serve(registry.Registry(pullable).routes, port)
        self._start_containerd(port)
        await supervisor.wait_until("containerd", self._runtime_listens)
        await self._api.install(API_SERVERS_ACCESS)
        self._start_kubelet(api_port)
        await supervisor.wait_until("the real node to register", self._is_registered)
        device_plugin.install_driver(NODE.devices)
        supervisor.start("device-plugin", [sys.executable, device_plugin.__file__, GPU])
        await supervisor.wait_until("the real node's devices", self._is_ready)
        # As GPU Feature Discovery and Node Feature Discovery would.
        twin = NODE.objects(kubelet_port=0)[0]
        await self._api.patch(NODE_PATH, {"metadata": {"labels": twin["metadata"]["labels"]}, "spec": twin["spec"]})

    def _start_containerd(self, registry_port: int) -> None:
        addresses = {"type": "host-local", "subnet": POD_NETWORK, "gateway": NODE_ADDRESS}
        network = {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [{"type": "bridge", "bridge": BRIDGE, "ipam": addresses}],
        }
        self._write("networks/pods.conflist", json.dumps(network))
        self._write(f"registries/{registry.HOST}/hosts.toml", HOSTS.format(port=registry_port))
        settings = CONTAINERD.format(
            sandbox_image=images.NO_PYTHON, plugins=CNI_PLUGINS, folder=self._supervisor.folder
        )
        self._supervisor.start("containerd", ["containerd", "--config", self._write("containerd.toml", settings)])

    def _start_kubelet(self, api_port: int) -> None:
        credentials, folder = self._credentials, self._supervisor.folder
        credentials.write_kubeconfig(folder / "kubelet.kubeconfig", api_port, credentials.system_token)
        credentials.certify(NODE_ADDRESS, folder / "kubelet.crt")
        settings: Object = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{RUNTIME}",
            "address": NODE_ADDRESS,
            "tlsCertFile": str(folder / "kubelet.crt"),
            "tlsPrivateKeyFile": str(credentials.key),
            "authentication": {"x509": {"clientCAFile": str(credentials.ca)}},
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "maxPods": 250,
            "serializeImagePulls": False,
            "localStorageCapacityIsolation": False,
            "clusterDNS": ["10.96.0.10"],  # nothing is there, but a kubelet without one warns about every pod
            "resolvConf": "",
            "volumePluginDir": str(folder / "flex"),
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "nodeStatusUpdateFrequency": "2s",
        }
        flags = {
            "config": self._write("kubelet.yaml", yaml.safe_dump(settings)),
            "kubeconfig": folder / "kubelet.kubeconfig",
            "hostname-override": NODE.name,
            "node-ip": NODE_ADDRESS,
            "housekeeping-interval": "10m",  # nobody reads the containers' statistics
        }
        command = [str(self._programs / "kubelet"), *(f"--{name}={value}" for name, value in flags.items())]
        self._supervisor.start("kubelet", command)

    def _write(self, name: str, text: str) -> str:
        file = self._supervisor.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return str(file)

    async def _runtime_listens(self) -> bool:
        return RUNTIME.exists()

    async def _is_registered(self) -> bool:
        return await self._api.get(NODE_PATH) is not None

    async def _is_ready(self) -> bool:
        node = await self._api.get(NODE_PATH)
        return bool(node and not node["spec"].get("taints") and int(node["status"]["allocatable"].get(GPU, 0)))
