"""Stands in for `torch.distributed` between pods. Ranks really sum their tensors, through files and not sockets."""

import itertools
import os
import pickle
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed

from gpuproof.sandbox.shim import stopwatch
from gpuproof.sandbox.world.fabric import Link

LATENCY = 5e-6
# As NCCL's src/init.cc, src/transport/net_ib/init.cc and src/transport/net_socket.cc word them.
OVER_RDMA = ("NET/IB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:127.0.0.1<0>", "Using network IB")
OVER_TCP = ("NET/IB : No device found.", "NET/Socket : Using [0]eth0:127.0.0.1<0>", "Using network Socket")


class Group:
    """One rank's part in a process group."""

    def __init__(self, link: Link, records: Path) -> None:
        self._link, self._records, self._calls = link, records, itertools.count()

    def store(self, address: str, port: int, ranks: int, is_master: bool, timeout: timedelta) -> str:
        """All simulated pods have one address, so a group is known by its port."""
        if not self._link.admits_pods:
            waited = f"{timeout.total_seconds() * 1000:.0f}ms"
            raise RuntimeError(
                f"The client socket has timed out after {waited} while trying to connect to ({address}, {port})."
            )
        return f"group-{address}-{port}"

    def join(self, backend: str, store: str, rank: int, world_size: int, timeout: timedelta) -> None:
        self._name, self._rank, self._ranks = store, rank, world_size
        has_rdma = self._link.has_rdma and backend == "nccl" and os.environ.get("NCCL_IB_DISABLE") != "1"
        if backend == "nccl" and os.environ.get("NCCL_DEBUG") == "INFO" and (log := os.environ.get("NCCL_DEBUG_FILE")):
            lines = (f"pod:{os.getpid()}:1 [0] NCCL INFO {line}\n" for line in (OVER_RDMA if has_rdma else OVER_TCP))
            Path(log.replace("%h", "pod").replace("%p", str(os.getpid()))).write_text("".join(lines))
        links = self._exchange((has_rdma, self._link.rdma_speed if has_rdma else self._link.tcp_speed))
        if len({is_rdma for is_rdma, _ in links}) > 1:  # each rank chooses alone; the real ones fail, or hang
            raise RuntimeError("NCCL error: remote process exited or there was a network error")
        self._speed = min(speed for _, speed in links) * 1e9
        stopwatch.begin()

    def all_reduce(self, tensor: torch.Tensor) -> None:
        tensor.copy_(torch.from_numpy(sum(self._exchange(tensor.cpu().numpy()))))
        stopwatch.spend(LATENCY + tensor.nbytes * 2 * (self._ranks - 1) / self._ranks / self._speed)

    def _exchange(self, own: Any) -> list[Any]:
        """Each rank leaves a copy for each other rank, which takes it away."""
        call = f"{self._name}-{next(self._calls)}"
        others, found = [rank for rank in range(self._ranks) if rank != self._rank], [own]
        for rank in others:
            draft = self._records / f"{call}-draft-{self._rank}"
            draft.write_bytes(pickle.dumps(own))
            draft.rename(self._records / f"{call}-from-{self._rank}-to-{rank}")
        for rank in others:
            letter = self._records / f"{call}-from-{rank}-to-{self._rank}"
            while not letter.exists():
                time.sleep(0.005)
            found.append(pickle.loads(letter.read_bytes()))
            letter.unlink()
        return found


def install(link: Link, records: Path) -> None:
    group = Group(link, records)
    vars(torch.distributed).update(
        is_nccl_available=lambda: True,
        TCPStore=group.store,
        init_process_group=group.join,
        all_reduce=group.all_reduce,
        destroy_process_group=lambda: None,
    )
