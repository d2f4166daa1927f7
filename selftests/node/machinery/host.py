"""What the tier needs of this machine, and the places where a node would leave its mark."""

import os
import shutil
import socket
from pathlib import Path

from gpuproof.sandbox.errors import SandboxError

CNI_PLUGINS = Path("/usr/lib/cni")
PACKAGES = {
    "containerd": "containerd",
    "runc": "runc",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "unshare": "util-linux",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}
# A kubelet sets these at its start, and no namespace holds them.
KERNEL_SETTINGS = [
    Path("/proc/sys", name)
    for name in (
        "vm/overcommit_memory",
        "vm/panic_on_oom",
        "kernel/panic",
        "kernel/panic_on_oops",
        "kernel/keys/root_maxkeys",
        "kernel/keys/root_maxbytes",
    )
]
NODE_FOLDERS = ("/var/lib/kubelet", "/var/lib/cni", "/var/log/pods", "/run/containerd", "/opt/containerd")
CGROUP = "gpuproof-node"


def require_root_and_programs() -> None:
    if os.geteuid():
        raise SandboxError("a real kubelet needs root; nothing was tested")
    if missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]:
        raise SandboxError(f"some programs are missing; on Debian: apt-get install {' '.join(missing)}")


def traces() -> set[str]:
    cgroups = Path("/sys/fs/cgroup")
    return {
        *(f"{setting}={setting.read_text().strip()}" for setting in KERNEL_SETTINGS if setting.exists()),
        *(f"interface {name}" for _, name in socket.if_nameindex()),
        *(f"mount {line.split()[1]}" for line in Path("/proc/self/mounts").read_text().splitlines()),
        *(folder for folder in NODE_FOLDERS if os.path.exists(folder)),
        *(top for top, _, _ in os.walk(cgroups) if os.path.basename(top) in (CGROUP, "kubepods", "k8s.io")),
    }
