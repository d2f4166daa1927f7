"""A device plugin for simulated GPUs. The real kubelet chooses the devices; a container gets the shim as its driver."""

import compileall
import pickle
import shutil
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

import gpuproof
from gpuproof.sandbox.world.hardware import Device

HERE = Path(__file__).parent
SOCKETS = Path("/var/lib/kubelet/device-plugins")
DRIVER, DRIVER_INSIDE = Path("/var/lib/simulated-driver"), "/usr/local/nvidia"


def install_driver(devices: list[Device]) -> None:
    """Only the sandbox's part of the package, so that a payload that imports any other fails as it should."""
    shutil.copytree(Path(gpuproof.__file__).with_name("sandbox"), DRIVER / "gpuproof/sandbox")
    shutil.copy(HERE / "sitecustomize.py", DRIVER)
    compileall.compile_dir(DRIVER, quiet=1)
    (DRIVER / "devices").mkdir()
    for device in devices:
        (DRIVER / "devices" / device.uuid).write_bytes(pickle.dumps(device))
    for path in (DRIVER, *DRIVER.rglob("*")):
        path.chmod(0o755)


def serve(resource: str) -> None:
    sys.path.append(str(HERE))
    messages, services = grpc.protos_and_services("device_plugin.proto")

    class Plugin:
        def GetDevicePluginOptions(self, request: Any, context: Any) -> Any:
            return messages.Nothing()

        def ListAndWatch(self, request: Any, context: Any) -> Iterator[Any]:
            yield messages.Devices(
                devices=[{"uuid": file.name, "health": "Healthy"} for file in DRIVER.glob("devices/*")]
            )
            threading.Event().wait()

        def Allocate(self, request: Any, context: Any) -> Any:
            return messages.Grants(containers=[_grant(container.uuids) for container in request.containers])

    server = grpc.server(ThreadPoolExecutor())
    services.add_DevicePluginServicer_to_server(Plugin(), server)
    server.add_insecure_port(f"unix:{SOCKETS}/gpu.sock")
    server.start()
    with grpc.insecure_channel(f"unix:{SOCKETS}/kubelet.sock") as channel:
        offer = messages.Offer(version="v1beta1", socket="gpu.sock", resource=resource)
        services.RegistrationStub(channel).Register(offer, wait_for_ready=True)
    server.wait_for_termination()


def _grant(uuids: list[str]) -> dict[str, object]:
    return {
        "variables": {"NVIDIA_VISIBLE_DEVICES": ",".join(uuids), "PYTHONPATH": DRIVER_INSIDE},
        "mounts": [{"inside": DRIVER_INSIDE, "outside": str(DRIVER), "read_only": True}],
    }


if __name__ == "__main__":
    serve(sys.argv[1])
