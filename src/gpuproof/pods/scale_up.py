"""Makes an autoscaled pool add a node, so that there is one to check."""

from pathlib import Path

from pydantic import BaseModel

from gpuproof.core.files import write_atomically
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.fleet.autoscaling import is_daemon
from gpuproof.fleet.devices import DeviceKind, Fleet, NodePool, Placement
from gpuproof.kube.kinds import POD, condition_of
from gpuproof.pods.plain import PodLauncher
from gpuproof.pods.timeline import phases_of
from gpuproof.site.values import show_duration


class Attempt(BaseModel):
    """How a pool's scale-up went. A run's checks share it, so that they do not each wait out the same failure."""

    success: str | None = None
    problems: list[Problem] = []
    gaps: list[str] = []


class ScaleUp:
    """The `autoscaler` fixture."""

    def __init__(self, pods: PodLauncher, folder: Path) -> None:
        self._pods, self._gate, self._journal, self._folder = pods, pods.gate, pods.journal, folder

    def start_empty_pools(self) -> None:
        """Before a check. One node tells what the pool's devices are, and how many pods a node holds."""
        site = self._pods.site
        if not site.autoscaled or site.only_nodes or all(pool.nodes for pool in self._gate.read_fleet().autoscaled):
            return
        self._gate.take_fleet()
        for number, pool in enumerate(self._gate.read_fleet().autoscaled):
            if not pool.nodes:
                earlier = self._earlier(number)
                attempt = earlier if earlier and not earlier.success else self._attempt(number)
                for reason in [*attempt.gaps, *(f"{each.summary} [{each.cause}]" for each in attempt.problems)]:
                    self._journal.could_not_verify(f"the autoscaled pool {pool.settings} has no node: {reason}")
        if self._journal.gaps and not self._gate.read_fleet().pools:
            raise NotVerified(self._journal.gaps[0])

    @step
    def assert_pools_grow(self) -> None:
        """Each has added a node during this run. If none was needed yet, its free devices and one more are claimed."""
        if not self._pods.site.autoscaled:
            raise NotApplicable("the site file names no autoscaled pool")
        if self._pods.site.only_nodes:
            raise NotApplicable("the run is confined to certain nodes, so no pool may grow")
        self._gate.take_fleet()
        for number in range(len(self._pods.site.autoscaled)):
            attempt = self._earlier(number) or self._attempt(number)
            self._journal.fail(attempt.problems)
            for gap in attempt.gaps:
                self._journal.could_not_verify(gap)
            if attempt.success:
                self._journal.note(attempt.success)

    def _earlier(self, number: int) -> Attempt | None:
        file = self._file(number)
        return Attempt.model_validate_json(file.read_bytes()) if file.exists() else None

    def _attempt(self, number: int) -> Attempt:
        try:
            fleet = self._gate.read_fleet()
            attempt = Attempt(success=self._add_a_node(fleet, fleet.autoscaled[number]))
        except CheckFailed as failure:
            attempt = Attempt(problems=failure.problems)
        except NotVerified as reason:
            self._journal.raise_if_interrupted()
            attempt = Attempt(gaps=[str(reason)])
        write_atomically(self._file(number), attempt.model_dump_json())
        return attempt

    def _file(self, number: int) -> Path:
        return self._folder / f"scale-up-{number}.json"

    def _add_a_node(self, fleet: Fleet, pool: NodePool) -> str:
        resource = next(iter(pool.settings.resources))
        devices = [each for each in fleet.pools if each.node in pool.nodes and each.kind.resource == resource]
        kinds = tuple(sorted({each.kind for each in devices})) or (DeviceKind(resource, "unknown"),)
        count = sum(each.free for each in devices if not each.obstacle) + 1
        cohort = self._pods.launch_on([Placement(kinds, autoscaled=pool.selector)] * count)
        try:
            cohort.assert_all_ready()
            if not (waited := next((member for member in cohort.members if member.node_is_new), None)):
                raise NotVerified(f"devices of {pool.settings} came free, so no node had to be added")
            self._wait_for_the_daemons(str(waited.node))
            return f"{pool.settings} added {waited.node} in {show_duration(phases_of(waited)['scale_up'])}."
        finally:
            if not self._journal.interruption:
                cohort.keep = False
                cohort.remove()

    def _wait_for_the_daemons(self, node: str) -> None:
        """A node offers its GPUs before it has its labels and its exporter. Other checks judge those that stay away."""
        client = self._gate.run.client

        def are_ready() -> bool:
            daemons = filter(is_daemon, client.items(POD, fields=f"spec.nodeName={node},status.phase!=Succeeded"))
            return all(condition_of(pod, "Ready").get("status") == "True" for pod in daemons)

        wait_for(f"the daemons of {node}", are_ready, self._pods.site.timeouts.settle, self._journal, every=2)
