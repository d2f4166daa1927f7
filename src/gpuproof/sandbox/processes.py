"""Child programs that cannot outlive the sandbox, and the loopback ports that they listen on."""

import asyncio
import ctypes
import os
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from gpuproof.sandbox.errors import SandboxError

PR_SET_PDEATHSIG = 1
START_SECONDS = 120
INHERITED = ("PYTHONPATH", "LD_LIBRARY_PATH", "GOMAXPROCS")
_libc = ctypes.CDLL(None)


def die_with(parent: int) -> None:
    """Call in a new child. The kernel then kills it when the parent ends, however that happens."""
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


class Program:
    """One child program, with its log."""

    def __init__(self, name: str, command: list[str], folder: Path, variables: dict[str, str] | None = None) -> None:
        self.name, self._command, self._folder, self._variables = name, command, folder, variables or {}
        self._log = folder / f"{name}.log"

    def start(self) -> None:
        parent = os.getpid()
        # No proxy settings, kubeconfig or GPU of the host may reach a child.
        environment = {"PATH": os.defpath, "HOME": str(self._folder), "CUDA_VISIBLE_DEVICES": ""}
        environment |= {"GOGC": "300", "GOMEMLIMIT": "3GiB"}  # Go's collector otherwise takes much of two cores
        environment |= {name: os.environ[name] for name in INHERITED if name in os.environ}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=environment | self._variables,
                start_new_session=True,
                preexec_fn=lambda: die_with(parent),
            )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def raise_if_ended(self) -> None:
        if self.process.poll() is not None:
            raise SandboxError(f"{self.name} ended with status {self.process.returncode}:\n{self._log_tail()}")

    def _log_tail(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-8:])


class Supervisor:
    """Starts programs and servers, and stops them all when its stack closes."""

    def __init__(self, folder: Path, stack: AsyncExitStack, parent: "Supervisor | None" = None) -> None:
        self.folder, self.stack, self._parent = folder, stack, parent
        self.programs: list[Program] = []
        self._ports: dict[str, int] = {}

    def start(self, name: str, command: list[str], variables: dict[str, str] | None = None) -> Program:
        program = Program(name, command, self.folder, variables)
        program.start()
        self.stack.callback(program.stop)
        self.programs.append(program)
        return program

    def port(self, name: str) -> int:
        """The port of the server with this name, reserved when it is first asked for."""
        if name not in self._ports:
            self._ports[name] = self.reserve_port()
        return self._ports[name]

    def reserve_port(self) -> int:
        """Stays bound but not listening: the kernel offers it to nobody else, while a server can still take it."""
        holder = self.stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])

    async def serve(self, routes: list[web.RouteDef], place: int | Path, tls: ssl.SSLContext | None = None) -> None:
        """Serve on a loopback port, or on a Unix socket."""
        application = web.Application(client_max_size=8 << 20)
        application.add_routes(routes)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        if isinstance(place, Path):
            await web.UnixSite(runner, place, backlog=1024).start()
        else:
            await web.TCPSite(runner, "127.0.0.1", place, ssl_context=tls, backlog=1024).start()

    def raise_if_any_ended(self) -> None:
        for program in self.programs:
            program.raise_if_ended()
        if self._parent:
            self._parent.raise_if_any_ended()

    async def wait_until(self, what: str, is_so: Callable[[], Awaitable[bool]]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not await is_so():
            self.raise_if_any_ended()
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {START_SECONDS}s for {what}")
            await asyncio.sleep(0.1)
