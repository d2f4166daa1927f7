"""Runs containers' commands. It loads torch once and forks, which is some thirty times cheaper than a new Python.

A client connects, sends the path of a pickled `Command` with three file descriptors, and later reads the exit status.
Hanging up kills the command.
"""

import gc
import importlib
import os
import pickle
import runpy
import selectors
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NoReturn

from gpuproof.sandbox.processes import die_with
from gpuproof.sandbox.shim.mounts import Mount, in_command
from gpuproof.sandbox.world.fabric import Disks, Link
from gpuproof.sandbox.world.hardware import Device

PRELOADED = (
    "torch._dynamo",
    "http.client",
    "websocket",
    "gpuproof.sandbox.shim.collectives",
    "gpuproof.sandbox.shim.cuda",
    "gpuproof.sandbox.shim.disks",
    "gpuproof.sandbox.shim.network",
    "gpuproof.sandbox.shim.nvml",
)
PYTHONS = ("python", "python3")


@dataclass
class Command:
    """A command, with all that it may see of its container."""

    arguments: list[str]
    folder: Path
    environment: dict[str, str]
    devices: list[Device]
    shared_memory_mib: int
    mounts: list[Mount]
    preload: tuple[str, ...]  # modules that it is about to import, and that others like it will too
    records: Path
    has_torch: bool
    architectures: tuple[str, ...]
    ports: dict[int, str]
    link: Link
    disks: Disks


def serve(path: str) -> None:
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # forking needs one thread
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(1024)
    wake_up, woken = socket.socketpair()
    wake_up.setblocking(False)
    signal.set_wakeup_fd(wake_up.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients: dict[int, socket.socket] = {}
    events = selectors.PollSelector()
    events.register(listener, selectors.EVENT_READ)
    events.register(woken, selectors.EVENT_READ)
    while True:
        for key, _ in events.select():
            if key.fileobj is listener:
                client = listener.accept()[0]
                _preload(PRELOADED)
                pid = _fork(client)
                clients[pid] = client
                events.register(client, selectors.EVENT_READ, pid)
            elif key.fileobj is woken:
                woken.recv(4096)
            else:
                events.unregister(key.fileobj)
                os.kill(key.data, signal.SIGKILL)
        while clients and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
            with suppress(ProcessLookupError):
                os.killpg(ended[0], signal.SIGKILL)  # whatever it started
            with clients.pop(ended[0]) as client:
                with suppress(KeyError):
                    events.unregister(client)
                with suppress(OSError):
                    client.send(bytes([status if status >= 0 else 128 - status]))


@cache
def _preload(modules: tuple[str, ...]) -> None:
    """At the first command, since many sandboxes never run one."""
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # or a collection in a child would copy every page


def _fork(client: socket.socket) -> int:
    request, streams, _, _ = socket.recv_fds(client, 4096, 3)
    parent, command = os.getpid(), None
    with suppress(OSError):  # its client has given up
        command = pickle.loads(Path(request.decode()).read_bytes())
        _preload(command.preload)
    if pid := os.fork():
        for stream in streams:
            os.close(stream)
        return pid
    status = 1
    try:
        die_with(parent)
        os.setpgid(0, 0)  # not a session, which the kernel would give a full share of the CPU
        os.nice(10)  # the control plane comes first, as on a node with reserved cores
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(3, 65536)
        if command:
            _run(command)
    except SystemExit as exit_:
        status = exit_.code if isinstance(exit_.code, int) else int(exit_.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _run(command: Command) -> NoReturn:
    from gpuproof.sandbox.shim import collectives, cuda, disks, mounts, network, nvml

    os.chdir(command.folder)
    os.environ.clear()
    os.environ.update(command.environment)
    tempfile.tempdir = None  # or it would be the fork server's
    program, *arguments = command.arguments
    if program not in PYTHONS:
        os.environ.update({name: in_command(value, command.mounts) for name, value in command.environment.items()})
        os.execvp(program, [in_command(word, command.mounts) for word in command.arguments])
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    mounts.install(command.shared_memory_mib, command.mounts)
    disks.install(command.disks, command.records)
    network.install(command.ports)
    nvml.install(command.devices, command.records)
    if command.has_torch:
        cuda.install(command.devices, command.records, command.architectures)
        collectives.install(command.link, command.records)
    else:
        sys.modules["torch"] = None  # type: ignore[assignment]
    arguments = arguments[1:] if arguments[:1] == ["-u"] else arguments
    if arguments[:1] == ["-c"]:
        sys.argv = ["-c", *arguments[2:]]
        exec(compile(arguments[1], "<string>", "exec"), {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
    sys.exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
