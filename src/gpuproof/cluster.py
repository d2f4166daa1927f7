"""The one object that a check or a command holds."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.devices import Fleet, GpuNode
from gpuproof.fleet.discovery import discover
from gpuproof.kube.api_client import api_client_of
from gpuproof.kube.client import Client
from gpuproof.notebooks.launcher import NotebookLauncher
from gpuproof.pods.plain import PodLauncher
from gpuproof.pods.strain import CriticalAlerts
from gpuproof.safety.gate import Gate
from gpuproof.site import Site


class Cluster:
    """The site file, the client, the fleet and the gate. A command's has no gate, and so can take no device."""

    def __init__(
        self, site: Site, client: Client, gate: Gate | None = None, critical_alerts: CriticalAlerts | None = None
    ) -> None:
        self.site, self.client = site, client
        self.journal = gate.journal if gate else Journal()
        self._gate, self._critical_alerts = gate, critical_alerts

    @classmethod
    def connect(cls, site: Site) -> Self:
        """For a command."""
        return cls(site, Client(site))

    @property
    def gate(self) -> Gate:
        if not self._gate:
            raise RuntimeError("only a check can take devices")
        return self._gate

    @cached_property
    def pods(self) -> PodLauncher:
        return PodLauncher(self.gate, self._critical_alerts)

    @cached_property
    def notebooks(self) -> NotebookLauncher:
        return NotebookLauncher(self.gate, self._critical_alerts)

    @cached_property
    def api(self) -> Any:
        """A `kubernetes.client.ApiClient`. What is made with it is outside the gate and the clean-up."""
        return api_client_of(self.client)

    @property
    def gpu_nodes(self) -> list[GpuNode]:
        """Without the excluded ones. It is never empty, so that a loop over it cannot pass unrun."""
        if not (nodes := self.read_fleet().gpu_nodes):
            raise NotVerified("there is no GPU node that we may use")
        return nodes

    def read_fleet(self) -> Fleet:
        """All of it, as it is now. A check that reads it cannot pass while devices are missing."""
        return self._gate.whole_fleet() if self._gate else discover(self.client, self.site)

    def close(self, *, interrupted: bool = False) -> None:
        """Remove what the check launched, and only then let go of the fleet."""
        with ExitStack() as steps:
            steps.callback(self.gate.close)
            for launcher in (self.pods, self.notebooks):
                steps.callback(launcher.close, interrupted=interrupted)
