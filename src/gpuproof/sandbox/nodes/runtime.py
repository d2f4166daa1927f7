"""Starts commands through the fork server, a few at a time."""

import asyncio
import os
import pickle
import socket
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from gpuproof.sandbox.nodes.forkserver import Command
from gpuproof.sandbox.processes import Supervisor

STDOUT, STDERR = 1, 2
KILLED = 137
STARTING_AT_ONCE = 4
LONGEST_START = 10

Output = Callable[[int, bytes], Awaitable[None]]


class Runtime:
    """The container runtime of every simulated node."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._folder = supervisor, supervisor.folder
        self._socket = self._folder / "fork.sock"
        self.records = self._folder / "devices"
        self._turns = asyncio.Semaphore(STARTING_AT_ONCE)

    def start(self) -> None:
        self.records.mkdir()
        command = [sys.executable, "-P", "-m", "gpuproof.sandbox.nodes.forkserver", str(self._socket)]
        self._supervisor.start("fork-server", command)

    def forget_activity(self) -> None:
        for record in self.records.iterdir():
            record.unlink()

    async def is_ready(self) -> bool:
        return self._socket.exists()

    async def run(
        self, command: Command, output: Output, stdin: asyncio.Queue[bytes] | None = None, *, wait_turn: bool = True
    ) -> int:
        """Return the exit status; cancelling kills the command. Empty bytes on `stdin` close it."""
        if not wait_turn:
            return await self._run(command, output, stdin)
        # A turn ends at the first output, so that commands which stay on do not block the rest.
        spoke = asyncio.Event()

        async def forward(channel: int, data: bytes) -> None:
            spoke.set()
            await output(channel, data)

        async with asyncio.TaskGroup() as group, self._turns:
            running = group.create_task(self._run(command, forward, stdin))
            running.add_done_callback(lambda _: spoke.set())
            with suppress(TimeoutError):
                await asyncio.wait_for(spoke.wait(), LONGEST_START)
        return running.result()

    async def _run(self, command: Command, output: Output, stdin: asyncio.Queue[bytes] | None) -> int:
        loop = asyncio.get_running_loop()
        with ExitStack() as stack:
            request = self._folder / f"command-{uuid.uuid4().hex}"
            request.write_bytes(pickle.dumps(command))
            stack.callback(request.unlink)
            control = stack.enter_context(socket.socket(socket.AF_UNIX))
            control.connect(str(self._socket))
            ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
            socket.send_fds(control, [os.fsencode(request)], [end.fileno() for end in theirs])
            for end in theirs:
                end.close()
            for end in (control, *ours):
                stack.enter_context(end).setblocking(False)

            async def feed() -> None:
                with suppress(OSError):
                    while stdin and (data := await stdin.get()):
                        await loop.sock_sendall(ours[0], data)
                    ours[0].shutdown(socket.SHUT_WR)

            async def drain(channel: int) -> None:
                while data := await loop.sock_recv(ours[channel], 65536):
                    await output(channel, data)

            async with asyncio.TaskGroup() as group:
                feeding = group.create_task(feed())
                group.create_task(drain(STDOUT))
                group.create_task(drain(STDERR))
                status = await loop.sock_recv(control, 1)
                feeding.cancel()
            return status[0] if status else KILLED
