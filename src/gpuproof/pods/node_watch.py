"""Watches the nodes around a launch, and stops the run when the cluster strains."""

import threading
from contextlib import ExitStack
from typing import Self

from gpuproof.core.waiting import repeat
from gpuproof.fleet.autoscaling import is_in
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.kinds import NODE, Object, name_of
from gpuproof.kube.watch import Watch
from gpuproof.pods.strain import Strain
from gpuproof.safety.gate import Gate

SAMPLE_SECONDS = 1.0


class NodeWatch:
    """With `strain`, it also holds the cluster to the site's limits; a single pod cannot be to blame for those."""

    def __init__(self, gate: Gate, fleet: Fleet, strain: Strain | None) -> None:
        self.nodes, self._autoscaled = dict(fleet.nodes), fleet.autoscaled
        self._gate, self._strain = gate, strain
        self._stopped, self._is_strained = threading.Event(), False
        self._watches = ExitStack()

    def start(self) -> Self:
        with ExitStack() as watches:
            if self._strain:
                watches.callback(self._strain.stop)
                self._strain.start()
            self._node_watch = Watch(self._gate.run.client, NODE, None, self._node).start()
            watches.callback(self._node_watch.stop)
            self._watches = watches.pop_all()
        repeat(self._sample, SAMPLE_SECONDS, self._stopped, self._gate.stop_for)
        return self

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            self._watches.close()
            if self._strain:
                self._judge_strain(self._strain, last=True)
                self._gate.journal.record(self._strain.as_record())

    def _node(self, node: Object, gone: bool, at: float) -> None:
        self.nodes[name_of(node)] = node | {"status": {}} if gone else node

    def _sample(self) -> None:
        if error := self._node_watch.error or (self._strain and self._strain.error):
            raise error
        self._keep_below_the_ceilings()
        if self._strain:
            self._strain.sample()
            self._judge_strain(self._strain)

    def _keep_below_the_ceilings(self) -> None:
        """The gate has counted the room beforehand, but a new node may be smaller than those that it saw."""
        for pool in self._autoscaled:
            size = sum(is_in(pool.settings, node) for node in list(self.nodes.values()) if node["status"])
            if size > max(pool.settings.max_nodes, len(pool.all_nodes)):
                self._gate.stop_the_run(f"the pool {pool.settings} grew to {size} nodes, past its max_nodes")

    def _judge_strain(self, strain: Strain, *, last: bool = False) -> None:
        problems = list(strain.problems(list(self.nodes.values()), last=last))
        if problems and not self._is_strained:
            self._is_strained = True
            self._gate.journal.fail(problems)
            self._gate.stop_the_run("the cluster strained under its load")
