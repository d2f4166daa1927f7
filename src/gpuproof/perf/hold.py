"""Claims each device once for several workloads, in waves where `limits.max_gpus` asks for them."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotVerified, some
from gpuproof.core.waiting import in_parallel, repeat
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.burn_progress import burn_progress
from gpuproof.perf.coverage import within_cap
from gpuproof.perf.node_visit import NodeVisit, Task
from gpuproof.perf.waves import in_waves, still_free
from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.interpreter import Interpreter
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.catalog import PayloadWorkload

FLEET_IS_FRESH_SECONDS = 1.0
SECONDS_BETWEEN_PINGS, SECONDS_BETWEEN_PROGRESS = 1.0, 30.0
OF_THE_DEVICE = ("wrong-results", "ecc-errors")  # nothing but the device can have caused these


class Hold:
    """Its workloads must all want the same pod. They run in the order given."""

    def __init__(self, cluster: Cluster, runs: list[WorkloadRun]) -> None:
        self._cluster, self._runs, self._journal = cluster, runs, cluster.journal
        self._cap = cluster.site.limits.max_gpus
        self._reading_fleet, self._fleet, self._read_at = threading.Lock(), Fleet(), -FLEET_IS_FRESH_SECONDS

    def run(self) -> None:
        tasks = [Task(run, node, placements) for run in self._runs for node, placements in run.planned.items()]
        while tasks:
            self._run_waves(tasks)
            # The workload in which a pod was lost has failed there. Those after it get a new pod.
            tasks = [Task(task.run, task.node, task.placements) for task in tasks if task.is_cut_short]
        self._run_waves(list(self._second_measurements()))

    def _second_measurements(self) -> Iterator[Task]:
        """For a node that was done before its siblings showed it to be slow."""
        for run in self._runs:
            cards: dict[str, set[str]] = defaultdict(set)
            for target in run.doubtful():
                cards[target.node] |= {target.card} if target.devices or run.workload.scope == "node" else set()
            for node in (node for node in cards if cards[node]):
                placements = run.planned[node]
                if run.workload.sample and run.workload.scope in ("device", "card"):
                    # A device cannot be asked for by its UUID, so we take all of its kind to be sure of getting it.
                    free = {pool.key: pool.free for pool in self._read_fleet().pools}
                    placements = [each for each in set(placements) for _ in range(free.get(each.pool_key, 0))]
                yield Task(run, node, placements, cards[node])

    def _run_waves(self, tasks: list[Task]) -> None:
        on_node = defaultdict(list)
        for task in sorted(tasks, key=lambda task: task.run.past.last_measured(task.run.workload.name, task.node)):
            on_node[task.node].append(task)
        wanted: Counter[Placement] = Counter()
        for task in (task for each in on_node.values() for task in each):
            wanted |= Counter(task.placements)
        allowed = within_cap(list(wanted.elements()), self._cap)
        waves = in_waves(allowed, self._cap, self._cluster.site.perf.pods_per_wave)
        for number, wave in enumerate(waves, 1):
            nodes = dict.fromkeys(str(placement.node) for placement in wave)
            if len(waves) > 1:
                self._journal.progress(f"wave {number} of {len(waves)}: {some(nodes)}")
            self._run_wave([task for task in tasks if task.node in nodes], wave)

    def _run_wave(self, tasks: list[Task], wave: list[Placement]) -> None:
        workload = self._runs[0].workload
        free = still_free(wave, self._cluster.gate.read_fleet())
        try:
            cohort = (
                self._cluster.pods.launch_on(free, image=workload.image, adjust=workload.pod_spec) if free else None
            )
        except NotVerified as refusal:
            if self._journal.interruption or not any(run.readings for run in self._runs):
                raise
            return _limit_to(tasks, [], str(refusal))  # what the earlier waves measured must still be judged
        _limit_to(tasks, free, "they were no longer free, or were more than limits.max_gpus allows")
        if not cohort:
            return None
        with self._interpreters(cohort) as interpreters:
            self._start(cohort, interpreters, tasks)
            on_node = defaultdict(list)
            for task in tasks:
                on_node[task.node].append(task)
            visits = [NodeVisit(cohort, each, interpreters, self._read_fleet) for each in on_node.values()]
            what = f"{some((run.workload.name for run in self._runs), 2)} on each node"
            try:
                in_parallel(NodeVisit.run, visits, len(visits), self._journal, what, cohort.abandon)
                self._journal.raise_if_interrupted()
                if cohort.tracker.error:
                    raise cohort.tracker.error
            except BaseException:
                _report(cohort, tasks, only=OF_THE_DEVICE)
                raise
        _report(cohort, tasks)
        try:
            cohort.remove()
        except CheckFailed as leftovers:  # they must not hide what was measured
            self._journal.fail(leftovers.problems)
        self._read_at = -FLEET_IS_FRESH_SECONDS
        return None

    @contextmanager
    def _interpreters(self, cohort: Cohort) -> Iterator[dict[Member, Interpreter]]:
        interpreters = {member: Interpreter(cohort, member) for member in cohort.members}

        def keep_alive() -> None:
            for interpreter in interpreters.values():
                interpreter.keep_alive()

        def show_progress() -> None:
            for line in filter(None, map(burn_progress, self._runs)):
                self._journal.progress(line)

        with ExitStack() as running:
            for interpreter in interpreters.values():
                running.callback(interpreter.close)
            running.callback((ended := threading.Event()).set)
            repeat(keep_alive, SECONDS_BETWEEN_PINGS, ended, self._cluster.gate.stop_for)
            repeat(show_progress, SECONDS_BETWEEN_PROGRESS, ended, self._cluster.gate.stop_for)
            yield interpreters

    def _start(self, cohort: Cohort, interpreters: dict[Member, Interpreter], tasks: list[Task]) -> None:
        """Set aside pods that did not start or that see the wrong devices, and tell the workloads that miss them."""
        journal = self._journal
        problems, gaps = len(journal.problems), len(journal.gaps)
        try:
            cohort.continue_after_failures().assert_all_ready()
            self._identify(cohort, interpreters)
        except (CheckFailed, NotVerified):
            if cohort.members:  # else none is left, the journal says why, and the next wave may do better
                raise
        working = Counter(member.placement for member in cohort.members)
        found, doubts = journal.problems[problems:], journal.gaps[gaps:]
        for task in (task for task in tasks if Counter(task.placements) - working):
            lost = {member.name for member in cohort.launched if member.placement in task.placements}
            task.run.journal.fail(each for each in found if lost.intersection(each.subjects))
            for gap in doubts:
                task.run.journal.could_not_verify(gap, journal.gap_nodes.get(gap, []))
            # The check that launched them answers only for the pods that its own workload misses.
            journal.problems[problems:] = [
                each for each in journal.problems[problems:] if each not in task.run.journal.problems
            ]
            del journal.gaps[gaps:]

    def _identify(self, cohort: Cohort, interpreters: dict[Member, Interpreter]) -> None:
        is_built_in = isinstance(self._runs[0].workload, PayloadWorkload)

        def look(member: Member) -> None:
            try:
                member.devices = interpreters[member].run(Payload("devices"))["devices"]
            except PayloadError as error:
                if error.cause != "no-python":
                    raise
                self._journal.note(f"{member.image} has no Python to read UUIDs with, so devices are named by pod.")
            if not is_built_in:
                interpreters[member].close()

        claimants = [member for member in cohort.members if member.placement.count]
        cohort.each(look, "the devices' UUIDs", claimants)
        if claimants and (is_built_in or any(member.devices is not None for member in claimants)):
            # A pod that shows no device is left to the probe, which says why.
            for member in (member for member in claimants if not member.devices):
                member.devices = None
            cohort.assert_distinct_devices()

    def _read_fleet(self) -> Fleet:
        """Every node asks before each workload, so those that ask at the same moment share an answer."""
        with self._reading_fleet:
            if time.monotonic() - self._read_at >= FLEET_IS_FRESH_SECONDS:
                self._fleet = self._cluster.gate.read_fleet()
                self._read_at = time.monotonic()
            return self._fleet


def _limit_to(tasks: list[Task], available: list[Placement], why: str) -> None:
    for task in tasks:
        kept = list((Counter(task.placements) & Counter(available)).elements())
        if (short := len(task.placements) - len(kept)) and task.cards is None:
            task.run.busy[task.node] += short
            reason = f"{short} {task.run.coverage.noun} of {task.node} were not measured: {why}"
            task.run.journal.could_not_verify(reason, [task.node])
        task.placements = kept
        if not kept:
            task.run.unvisited.discard(task.node)


def _report(cohort: Cohort, tasks: list[Task], only: tuple[str, ...] = ()) -> None:
    """Group each workload's findings over the wave's nodes."""
    unready = {} if only else cohort.unready()  # a pod that died explains its failed command
    for run in dict.fromkeys(task.run for task in tasks):
        findings = {
            member: finding if finding.cause in OF_THE_DEVICE else unready.get(member, finding)
            for task in tasks
            for member, finding in task.findings.items()
            if task.run is run and (not only or finding.cause in only)
        }
        problems, gaps = cohort.problems_and_gaps(findings)
        run.journal.fail(problems)
        for gap in gaps:
            run.journal.could_not_verify(gap)
