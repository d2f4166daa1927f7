"""Watches the cluster around a launch, and interrupts the check when tenants wait or the cluster strains."""

import threading
from contextlib import ExitStack

from gpuproof.fleet.devices import Fleet
from gpuproof.fleet.tenants import Tenants
from gpuproof.journal import Journal
from gpuproof.kube.kinds import NODE, Object, name_of
from gpuproof.kube.run import Run
from gpuproof.kube.watch import Watch
from gpuproof.launch.members import Member
from gpuproof.launch.strain import Strain
from gpuproof.outcome import CheckFailed, NotVerified

SAMPLE_SECONDS = 1.0


class Guard:
    """With `strain`, it also holds the cluster to the site's limits; a single pod cannot be to blame for those."""

    def __init__(self, run: Run, fleet: Fleet, members: list[Member], journal: Journal, strain: Strain | None) -> None:
        self.nodes = dict(fleet.nodes)
        self._members, self._journal, self._strain = members, journal, strain
        self._stopped = threading.Event()
        with ExitStack() as watches:
            if strain:
                watches.callback(strain.stop)
            watches.callback(Watch(run.client, NODE, None, self._node).stop)
            self._tenants = Tenants(run.client, fleet, uses_a_queue=bool(run.site.queue))
            watches.callback(self._tenants.stop)
            self._watches = watches.pop_all()
        threading.Thread(target=self._patrol, daemon=True).start()

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            self._watches.close()
            if self._strain:
                self._judge_strain(self._strain, last=True)
                self._journal.record("cluster", **self._strain.as_record())

    def _node(self, node: Object, gone: bool, at: float) -> None:
        self.nodes[name_of(node)] = node | {"status": {}} if gone else node

    def _patrol(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            holdings = ((node, member.seat.resource) for member in self._members if (node := member.node))
            if tenant := self._tenants.waiting_for(holdings):
                self._journal.interrupt(
                    NotVerified(f"the pod {tenant} waits for devices that we held, so we gave them back")
                )
            if self._strain:
                self._strain.sample()
                self._judge_strain(self._strain)

    def _judge_strain(self, strain: Strain, *, last: bool = False) -> None:
        if problems := list(strain.problems(list(self.nodes.values()), last=last)):
            self._journal.stops_the_run = True
            self._journal.interrupt(CheckFailed(*problems))
