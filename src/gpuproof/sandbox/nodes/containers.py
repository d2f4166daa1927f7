"""One container of a simulated pod: its folder, its log and the commands that run in it."""

import asyncio
import os
import shutil
from dataclasses import replace
from pathlib import Path

from kubernetes.utils import parse_quantity

from gpuproof.sandbox.api import Object
from gpuproof.sandbox.nodes.forkserver import PYTHONS, Command
from gpuproof.sandbox.nodes.runtime import KILLED, Output, Runtime
from gpuproof.sandbox.shim.mounts import Mount
from gpuproof.sandbox.world.hardware import Device
from gpuproof.sandbox.world.images import Image, find_image
from gpuproof.sandbox.world.node import Node

MPS_SHARED_MEMORY_MIB = 500 << 10  # the daemon's, which is half of the node's memory


class Container:
    """The state of one container, and the way to run a command in it."""

    def __init__(self, spec: Object, root: Path, runtime: Runtime, jupyter_socket: Path, node: Node) -> None:
        self.spec, self.root = spec, root
        self.name: str = spec["name"]
        self.image = find_image(spec["image"]) or Image()
        self.environment: dict[str, str] = {item["name"]: item.get("value", "") for item in spec.get("env", [])}
        self.command: list[str] = spec.get("command", []) + spec.get("args", [])
        self.mounts: list[Mount] = []
        self.devices: list[Device] = []
        self.log = self.previous_log = b""
        self.state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self.last_state: Object = {}
        self.ready = False
        self.restarts = 0
        self.exit: asyncio.Future[int] = asyncio.Future()
        self._runtime, self._jupyter_socket, self._node = runtime, jupyter_socket, node

    @property
    def is_running(self) -> bool:
        return "running" in self.state and not self.exit.done()

    @property
    def jupyter_base_url(self) -> str | None:
        """Where its Jupyter server answers. OpenShift AI's images read NOTEBOOK_ARGS, and Kubeflow's NB_PREFIX."""
        if self.command or not self.image.starts_jupyter:
            return None
        if prefix := self.environment.get("JUPYTERHUB_SERVICE_PREFIX"):
            return prefix.rstrip("/")
        if "kubeflow" in self.spec["image"]:
            return self.environment.get("NB_PREFIX", "")
        flags = dict(flag.partition("=")[::2] for flag in self.environment.get("NOTEBOOK_ARGS", "").split())
        return flags.get("--ServerApp.base_url", "")

    def status(self) -> Object:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "state": self.state,
            "lastState": self.last_state,
            "ready": self.ready,
            "started": "running" in self.state,
            "restartCount": self.restarts,
        }

    def mount(self, volumes: dict[str, Path]) -> None:
        """Links stand in for mounts. The shim also leads absolute paths to the persistent volumes."""
        self.mounts = [
            Mount(os.path.normpath(mount["mountPath"]), str(folder), mount.get("readOnly", False))
            for mount in self.spec.get("volumeMounts", [])
            if not (folder := volumes[mount["name"]]).is_relative_to(self.root.parents[1])  # the pod's folder
        ]
        for mount in sorted(self.spec.get("volumeMounts", []), key=lambda mount: len(mount["mountPath"])):
            place = self._inside(mount["mountPath"])
            place.parent.mkdir(parents=True, exist_ok=True)
            if not place.is_symlink():
                place.symlink_to(volumes[mount["name"]])
        for path in (self.spec.get("workingDir", "/"), "/tmp"):
            self._inside(path).mkdir(parents=True, exist_ok=True)

    def can_run(self, program: str) -> bool:
        return program in PYTHONS or shutil.which(program, path=os.defpath) is not None

    def end(self, status: int) -> None:
        if not self.exit.done():
            self.exit.set_result(status)

    async def run_main(self) -> int:
        """A container that only waits has no process."""
        if self.command and self.command[0] != "sleep":
            self.end(await self.run(self.command, self.append_to_log))
        elif self.command:
            await asyncio.wait([self.exit], timeout=min(float(self.command[1]), 1e8))
            self.end(0)
        return await asyncio.shield(self.exit)

    async def run(
        self,
        arguments: list[str],
        output: Output,
        stdin: asyncio.Queue[bytes] | None = None,
        *,
        wait_turn: bool = True,
        preload: tuple[str, ...] = (),
    ) -> int:
        """Run a command until it ends, or the container does."""
        scratch = str(self._inside("/tmp"))
        command = Command(
            arguments,
            folder=self._inside(self.spec.get("workingDir", "/")),
            environment={"PATH": os.defpath, **self._node.injected_environment, **self.environment}
            | {"HOME": scratch, "TMPDIR": scratch},
            devices=self._visible_devices(),
            shared_memory_mib=self._shared_memory_mib(),
            mounts=self.mounts,
            preload=preload,
            records=self._runtime.records,
            has_torch=self.image.has_torch,
            link=self._node.link,
            disks=self._node.disks,
            architectures=self.image.architectures,
            ports={} if self.jupyter_base_url is None else {8888: str(self._jupyter_socket)},
        )
        running = asyncio.ensure_future(self._runtime.run(command, output, stdin, wait_turn=wait_turn))
        try:
            await asyncio.wait([running, self.exit], return_when=asyncio.FIRST_COMPLETED)
            return running.result() if running.done() else KILLED
        finally:
            running.cancel()

    def _visible_devices(self) -> list[Device]:
        asks_for_all = not self.devices and self.environment.get("NVIDIA_VISIBLE_DEVICES") == "all"
        if asks_for_all and self._node.shows_gpus_without_a_claim:
            return [replace(device, shows_only_its_card=bool(device.profile)) for device in self._node.devices]
        devices = [device for device in self.devices if device.reaches_the_container]
        if self._node.sharing == "mps" and (self._mounts_shared_memory or self._node.mps_needs_host_ipc):
            return [replace(device, misses_its_mps_daemon=True) for device in devices]
        return devices

    @property
    def _mounts_shared_memory(self) -> bool:
        return any(mount["mountPath"] == "/dev/shm" for mount in self.spec.get("volumeMounts", []))

    def _shared_memory_mib(self) -> int:
        """A memory volume is as large as the pod's limit. Without one, the runtime gives 64 MiB."""
        is_mounted = self._mounts_shared_memory
        if self.devices and self._node.sharing == "mps" and not is_mounted:
            return MPS_SHARED_MEMORY_MIB
        limit = self.spec.get("resources", {}).get("limits", {}).get("memory", "500Gi")
        return int(parse_quantity(limit)) >> 20 if is_mounted and self._node.mounts_memory_volumes else 64

    async def append_to_log(self, channel: int, data: bytes) -> None:
        self.log += data

    def _inside(self, path: str) -> Path:
        return self.root / os.path.normpath("/" + path).lstrip("/")
