"""Gives file calls the speed of a storage server that all pods share. The bytes are really written and read."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from gpuproof.sandbox.shim import stopwatch
from gpuproof.sandbox.world.fabric import Disks


def install(disks: Disks, records: Path) -> None:
    """A process becomes a client when it asks about a volume, so that other programs' calls stay as they are."""
    statvfs = os.statvfs

    def ask(path: Any) -> os.statvfs_result:
        if path != "/dev/shm":
            vars(os).update(statvfs=statvfs)
            _become_a_client(disks, records)
        return statvfs(path)

    vars(os).update(statvfs=ask)


def _become_a_client(disks: Disks, records: Path) -> None:
    (records / f"{os.getpid()}.client").touch()
    unlink = os.unlink  # counting the clients must take none of the modelled time

    @cache
    def speed() -> float:
        """By the first transfer, the others that will work at the same time have become clients too."""
        clients = 0
        for name in (name for name in os.listdir(records) if name.endswith(".client")):
            if os.access(f"/proc/{name.removesuffix('.client')}", os.F_OK):
                clients += 1
            else:
                with suppress(FileNotFoundError):
                    unlink(records / name)
        return disks.speed_for_each(clients) * 1e6

    def request(call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            stopwatch.spend(disks.latency)
            return call(*arguments, **options)

        return timed

    def transfer(call: Callable[..., int]) -> Callable[..., int]:
        def timed(*arguments: Any) -> int:
            moved = call(*arguments)
            stopwatch.spend(moved / speed())
            return moved

        return timed

    stopwatch.begin()
    vars(os).update({name: request(getattr(os, name)) for name in ("open", "stat", "rename", "unlink")})
    vars(os).update(write=transfer(os.write), readv=transfer(os.readv), fsync=request(lambda file: None))
