"""Runs a command where a kubelet can do as it likes: its own network, mounts, processes and cgroup tree.

The process namespace ends every container with the command, and the mount namespace takes their files along.
"""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.processes import die_with
from selftests.node.machinery.host import CGROUP, KERNEL_SETTINGS

CGROUPS = Path("/sys/fs/cgroup")
NAMESPACES = ("--net", "--mount", "--pid", "--ipc", "--uts", "--cgroup")
IN_MEMORY = ("/run", "/var/lib", "/var/log")
# As four processes. By default the whole cluster would get no more of a busy machine than any one process outside it.
WEIGHTS = {"cpu.shares": "4096", "cpu.weight": "400"}
BRIDGE, NODE_ADDRESS, POD_NETWORK = "cni0", "10.88.0.1", "10.88.0.0/16"


@dataclass
class Hierarchy:
    mount_point: Path
    kind: str
    options: str

    @property
    def our_cgroup(self) -> Path:
        """Below the caller's own, whose limits then hold. Version 2 gives no controllers to such a child."""
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers.split(",")[0] in self.options.split(","):
                return self.mount_point / path.lstrip("/") / CGROUP
        return self.mount_point / CGROUP


def run(command: list[str]) -> int:
    parent = os.getpid()

    def enter() -> None:
        die_with(parent)
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    try:
        cgroups = [_make(hierarchy.our_cgroup) for hierarchy in _hierarchies()]
        unshare = ["unshare", *NAMESPACES, "--mount-proc", "--kill-child", sys.executable, "-m", __name__, *command]
        with subprocess.Popen(unshare, preexec_fn=enter) as process:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: process.kill())
            return process.wait()
    finally:
        remove_cgroups()


def remove_cgroups() -> None:
    """The kernel refuses while a cgroup's processes are still dying."""
    deadline = time.monotonic() + 60
    for hierarchy in _hierarchies():
        while (cgroup := hierarchy.our_cgroup).exists():
            try:
                for folder, _, _ in os.walk(cgroup, topdown=False):
                    os.rmdir(folder)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise SandboxError(f"cannot remove the cgroup {cgroup}: {error}") from None
                time.sleep(0.2)


def _hierarchies() -> list[Hierarchy]:
    mounts = (line.split()[1:4] for line in Path("/proc/self/mounts").read_text().splitlines())
    return [
        Hierarchy(Path(place), kind, options)
        for place, kind, options in mounts
        if kind in ("cgroup", "cgroup2") and Path(place).is_relative_to(CGROUPS)
    ]


def _make(cgroup: Path) -> Path:
    cgroup.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):  # version 1 admits no process until these are set
        if (cgroup / name).exists() and (cgroup.parent / name).exists():
            (cgroup / name).write_text((cgroup.parent / name).read_text())
    for name, weight in WEIGHTS.items():
        if (cgroup / name).exists():
            (cgroup / name).write_text(weight)
    return cgroup


def _call(*command: object) -> None:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"test-node: {' '.join(done.args)}: {done.stderr.strip()}")


def _furnish() -> None:
    hierarchies = _hierarchies()
    _call("umount", "--recursive", CGROUPS)
    if len(hierarchies) > 1:
        _call("mount", "-t", "tmpfs", "tmpfs", CGROUPS)
    for each in hierarchies:  # mounted anew, each shows our cgroup as its root
        _call("mount", "--mkdir", "-t", each.kind, "-o", each.options, each.kind, each.mount_point)
    if len(hierarchies) == 1:
        (_make(CGROUPS / "init") / "cgroup.procs").write_text("0")
    for folder in IN_MEMORY:
        _call("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for setting in (setting for setting in KERNEL_SETTINGS if setting.exists()):
        stand_in = Path("/run", setting.name)
        stand_in.write_text(setting.read_text())
        _call("mount", "--bind", stand_in, setting)
    _call("mount", "--make-rshared", "/")
    _call("ip", "link", "add", BRIDGE, "address", "02:00:0a:58:00:01", "type", "bridge")
    _call("ip", "address", "add", f"{NODE_ADDRESS}/16", "dev", BRIDGE)
    for interface in ("lo", BRIDGE):
        _call("ip", "link", "set", interface, "up")


def _as_first_process(command: list[str]) -> int:
    """The containers' shims detach themselves, so they fall to us to reap."""
    if os.getpid() != 1:
        sys.exit("test-node: refusing to change mounts outside the tier's own namespaces")
    _furnish()
    child = os.posix_spawn(command[0], command, os.environ)
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(_as_first_process(sys.argv[1:]))
