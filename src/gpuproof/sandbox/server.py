"""Runs a sandbox in this process until it is told to stop."""

import asyncio
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gpuproof.sandbox import programs
from gpuproof.sandbox.copied_site import copied_world
from gpuproof.sandbox.errors import SandboxError
from gpuproof.sandbox.faults import FAULTS
from gpuproof.sandbox.local_cluster import LocalCluster
from gpuproof.sandbox.platforms import PLATFORMS
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.site_file import HEADING
from gpuproof.sandbox.world.fleets import FLEETS
from gpuproof.sandbox.world.settings import World

Control = Callable[[LocalCluster], Awaitable[None]]


def make_world(fleet: str, platform: str, faults: list[str]) -> World:
    """`fleet` is the name of one of ours, or else the path of a list of nodes."""
    is_copy = fleet not in FLEETS
    if is_copy and not os.path.exists(fleet):
        raise SandboxError(f"there is no fleet or file {fleet!r}; choose from {', '.join(FLEETS)}, or a file of nodes")
    for kind, names, known in (
        ("platform", [platform], PLATFORMS),
        ("fault", faults, FAULTS),
    ):
        for name in names:
            if name not in known:
                raise SandboxError(f"there is no {kind} {name!r}; choose from {', '.join(known)}")
    if is_copy and faults:
        raise SandboxError("--fault needs one of the built-in fleets; a copy has the faults that its file shows")
    if is_copy:
        return copied_world(Path(fleet), platform)
    world = World(FLEETS[fleet](), platform, class_size=200 if fleet == "campus" else 10)
    for name in dict.fromkeys(faults):
        FAULTS[name](world)
    return world


def serve(world: World, folder: Path, *, until_stdin_closes: bool = False, control: Control | None = None) -> None:
    """Write `kubeconfig` and, once ready, `site.yaml` into the folder; remove both on the way out.

    `control` is given the cluster once it is ready, and the sandbox ends when it returns.
    """
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))  # each exec holds five
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _refuse_to_overwrite(folder)
        with FileLock(folder / ".sandbox.lock", timeout=0):
            try:
                _remove_outputs(folder)
                with suppress(asyncio.CancelledError):
                    asyncio.run(_serve(world, folder, until_stdin_closes, control))
            finally:
                _remove_outputs(folder)
    except Timeout:
        raise SandboxError(f"another sandbox is running in {folder}") from None
    except ExceptionGroup as group:
        if isinstance(group.exceptions[0], SandboxError):
            raise group.exceptions[0] from None
        raise
    except OSError as error:
        raise SandboxError(str(error)) from error


def _refuse_to_overwrite(folder: Path) -> None:
    for name, sign in (("site.yaml", HEADING), ("kubeconfig", "current-context: gpuproof-sandbox")):
        if (folder / name).exists() and sign not in (folder / name).read_text(errors="replace"):
            raise SandboxError(f"{folder / name} exists and is not a sandbox's; choose another folder")


def _remove_outputs(folder: Path) -> None:
    for name in ("site.yaml", "kubeconfig"):
        (folder / name).unlink(missing_ok=True)


async def _serve(world: World, folder: Path, until_stdin_closes: bool, control: Control | None) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def stop() -> None:
        if until_stdin_closes:
            loop.remove_reader(sys.stdin)
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop)
    if until_stdin_closes:
        loop.add_reader(sys.stdin, stop)

    binaries = await programs.fetch()
    # The state has a private folder with a short path: Unix sockets allow about 100 characters.
    with tempfile.TemporaryDirectory(prefix="gpuproof-", ignore_cleanup_errors=True) as state:
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            cluster = LocalCluster(world, folder, binaries, Supervisor(Path(state), stack), tasks)
            await cluster.start()
            if control:
                await control(cluster)
                stop()
            elif not until_stdin_closes:
                print(f"The sandbox is ready. Check it with: gpuproof run --site {folder / 'site.yaml'}", flush=True)
