"""A simulated node's network card, and the storage that it reaches."""

from dataclasses import dataclass


@dataclass
class Link:
    """How a node's pods reach those of other nodes. Speeds are in GB/s."""

    has_rdma: bool = True  # RoCE
    rdma_speed: float = 12.0
    tcp_speed: float = 2.5
    admits_pods: bool = True


@dataclass
class Disks:
    """The server behind a node's volumes. Speeds are in MB/s."""

    speed: float = 400.0  # for one client
    total_speed: float = 4000.0
    latency: float = 0.001  # seconds, for each request
    collapses_above: int | None = None  # clients
    collapsed_speed: float = 0.05

    def speed_for_each(self, clients: int) -> float:
        if self.collapses_above is not None and clients > self.collapses_above:
            return self.collapsed_speed
        return min(self.speed, self.total_speed / clients)
