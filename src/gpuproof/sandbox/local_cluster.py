"""A whole sandbox: a control plane that stays up, and the one world at a time that runs on it."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path

import aiohttp

from gpuproof.sandbox.api import Api
from gpuproof.sandbox.control_plane.credentials import Credentials, new_credentials
from gpuproof.sandbox.control_plane.servers import ControlPlane
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.nodes.runtime import Runtime
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.simulation import Foundation, Preparation, Simulation
from gpuproof.sandbox.world.settings import World


class LocalCluster:
    """Starts a world, and can put another in its place for much less than a new start costs."""

    def __init__(
        self, world: World, folder: Path, programs: Path, supervisor: Supervisor, tasks: asyncio.TaskGroup
    ) -> None:
        self.world, self._folder, self._programs = world, folder, programs
        self._supervisor, self._tasks = supervisor, tasks
        self._runtime = Runtime(supervisor)

    @cached_property
    def credentials(self) -> Credentials:
        return new_credentials(self._supervisor.folder)

    @cached_property
    def control_plane(self) -> ControlPlane:
        return ControlPlane(self._programs, self._supervisor, self.credentials)

    @cached_property
    def api(self) -> Api:
        session = aiohttp.ClientSession(
            f"https://127.0.0.1:{self.control_plane.port}",
            connector=aiohttp.TCPConnector(ssl=self.credentials.client_tls(), limit=48),
            headers={"Authorization": f"Bearer {self.credentials.system_token}"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 21,
        )
        self._supervisor.stack.push_async_callback(session.close)
        return Api(session)

    async def start(self) -> None:
        self._runtime.start()
        await self._begin(self.control_plane.start)

    async def switch_to(self, world: World) -> None:
        """Nothing of the last world stays: no object, process, volume, metric or alert."""
        self._life.cancel()
        await asyncio.wait([self._life])
        self._runtime.forget_activity()
        self.world = world
        await self._begin(self.control_plane.start_afresh)

    async def _begin(self, prepare_control_plane: Preparation) -> None:
        is_ready = asyncio.Event()
        self._life = self._tasks.create_task(self._live(prepare_control_plane, is_ready))
        await is_ready.wait()

    async def _live(self, prepare_control_plane: Preparation, is_ready: asyncio.Event) -> None:
        foundation = Foundation(self._programs, self.credentials, self.control_plane, self.api, self._runtime)
        try:
            with tempfile.TemporaryDirectory(dir=self._supervisor.folder, ignore_cleanup_errors=True) as state:
                async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
                    supervisor = Supervisor(Path(state), stack, parent=self._supervisor)
                    simulation = Simulation(self.world, self._folder, foundation, supervisor, tasks)
                    await simulation.start(prepare_control_plane)
                    is_ready.set()
                    while True:
                        await asyncio.sleep(1)
                        supervisor.raise_if_any_ended()
        except ExceptionGroup as group:
            if isinstance(group.exceptions[0], SandboxError):
                raise group.exceptions[0] from None
            raise
