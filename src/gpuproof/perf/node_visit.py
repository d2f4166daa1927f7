"""Runs workloads one after another in the pods of one node, and gives its devices back as they finish."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial

from gpuproof.core.waiting import in_parallel
from gpuproof.fleet.devices import Fleet, Placement
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf.coverage import nodes_with_gpu_tenants, wholly_held
from gpuproof.perf.targets import Target, card_of, computes_on_a_gpu, device_of, target_of
from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.commands import CONNECTION_LOST
from gpuproof.pods.interpreter import Interpreter
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.shell import PodShell
from gpuproof.pods.together import Barrier
from gpuproof.site.values import parse_quantity
from gpuproof.workloads.catalog import BURN, PayloadWorkload

MAY_STILL_RUN = ("payload-hung", CONNECTION_LOST)
LONGEST_IDLE_SECONDS = 120  # well short of what fires an idle alert


@dataclass(eq=False)
class Task:
    """One workload on one node."""

    run: WorkloadRun
    node: str
    placements: list[Placement]
    cards: set[str] | None = None  # set if it is only to measure these a second time
    pods: dict[Target, list[Member]] = field(default_factory=dict)  # the first of each does the work
    findings: dict[Member, Finding] = field(default_factory=dict)
    is_cut_short: bool = False  # an earlier workload left a pod unusable


class NodeVisit:
    """It has a thread of its own, so that no node waits for another."""

    def __init__(
        self,
        cohort: Cohort,
        tasks: list[Task],
        interpreters: dict[Member, Interpreter],
        read_fleet: Callable[[], Fleet],
    ) -> None:
        self._cohort, self._tasks, self._node = cohort, tasks, tasks[0].node
        self._interpreters, self._read_fleet = interpreters, read_fleet
        self._members = [member for member in cohort.members if member.placement.node == self._node]
        self._unusable: set[Member] = set()

    def run(self) -> None:
        """A hot card is slower, so everything is timed, twice if need be, before the burn."""
        for task in self._tasks:
            self._assign(task)
        burns = [task for task in self._tasks if isinstance(task.run.workload, PayloadWorkload)]
        burns = [task for task in burns if task.run.workload.name == BURN]
        self._run_all([task for task in self._tasks if task not in burns])
        # A sampled card's other slices stay ours during a short burn, so that no one else's pod lands beside it.
        same = card_of if self._cohort.site.perf.burn.duration <= LONGEST_IDLE_SECONDS else device_of
        burned = {same(member) for task in burns for pods in task.pods.values() for member in pods}
        self._give_back([member for member in self._members if same(member) not in burned])
        self._run_all(burns)
        self._give_back(self._members)

    def _run_all(self, tasks: list[Task]) -> None:
        try:
            for task in tasks:
                self._begin(task)
                self._measure(task, list(task.pods))
            for task in tasks:
                # With the card's other slices at work again: alone, a slow one could boost past its bound.
                cards = {target.card for target in task.run.doubtful() if target in task.pods}
                if cards and (not task.run.workload.stresses or cards <= self._cards_of_our_own()):
                    self._measure(task, [target for target in task.pods if target.card in cards])
        finally:
            for task in tasks:
                self._each(task, list(task.pods), partial(self._step, task, task.run.workload.after))
        for task in tasks:
            if not (task.is_cut_short or self._cohort.abandon.is_set()):
                task.run.unvisited.discard(self._node)

    def _assign(self, task: Task) -> None:
        run, workload, wanted = task.run, task.run.workload, Counter(task.placements)
        targets = defaultdict(list)

        def turn(member: Member) -> tuple[float, str, str]:
            address = member.devices[0].get("pci_address", "") if member.devices else ""
            return run.past.last_measured(workload.name, self._node, card_of(member)), address, card_of(member)

        # Where another workload has us hold more than this one's sample, it takes the cards that have waited longest.
        for member in sorted(self._members, key=turn):
            if wanted[member.placement] > 0:
                wanted[member.placement] -= 1
                targets[target_of(member, self._cohort, workload)].append(member)
        if workload.scope == "gpus":  # without labels, a node's slices look like whole GPUs until a pod holds them
            whole = {target: pods for target, pods in targets.items() if not _sees_a_slice(pods[0])}
            run.not_whole[self._node], targets = len(targets) - len(whole), defaultdict(list, whole)
        if task.cards is None:  # after an earlier visit that was cut short, some are done
            cards = {target.card for target in targets if target not in run.readings and target not in run.failed}
        else:
            targets = defaultdict(list, {each: pods for each, pods in targets.items() if each in run.readings})
            cards = task.cards
        task.pods = {each: pods for each, pods in targets.items() if each.card in cards and each not in run.failed}

    def _begin(self, task: Task) -> None:
        run, workload = task.run, task.run.workload
        if lost := [target for target, pods in task.pods.items() if pods[0] in self._unusable]:
            task.is_cut_short = True
            task.pods = {target: pods for target, pods in task.pods.items() if target not in lost}
        if workload.stresses and task.pods:
            self._spare_tenants(task)
        if workload.static_cpu_manager:
            self._each(task, list(task.pods), partial(self._step, task, partial(_look_at_cpus, run)))
        self._each(task, list(task.pods), partial(self._step, task, workload.before))

    def _measure(self, task: Task, targets: list[Target]) -> None:
        run, workload, cohort = task.run, task.run.workload, self._cohort
        targets = [each for each in targets if each not in run.failed and task.pods[each][0] not in self._unusable]
        if not targets:
            return
        fleet = self._read_fleet()
        tenants = sum(pool.used_by_others for pool in fleet.pools if pool.node == self._node)
        if tenants and computes_on_a_gpu(workload, cohort.site.device):
            kinds = {member: cohort.kind_of(member).as_reported(member.devices) for member in self._members}
            ours = wholly_held([(card_of(member), kind) for member, kind in kinds.items()])
            run.beside_tenants |= {t for t in targets if kinds[task.pods[t][0]].is_slice and t.card not in ours}
        on_card = defaultdict(list)
        for target in targets:
            on_card[target.card].append(task.pods[target][0])
        is_burn = isinstance(workload, PayloadWorkload) and workload.name == BURN
        # A card's slices share its power, so they burn together.
        barriers = {card: Barrier(cohort, pods) for card, pods in on_card.items() if is_burn and len(pods) > 1}

        def measure(target: Target) -> None:
            shell = self._shell(task, target)
            shell.barrier, shell.on_reply = barriers.get(target.card), partial(run.add_point, target)
            neighbours = {"ours_on_the_card": len(on_card[target.card]) - 1, "others_on_the_node": tenants}
            run.add(target, workload.measure(shell), list(map(device_of, task.pods[target])), neighbours)

        self._each(task, targets, measure, threads=1 if workload.takes_turns else None)

    def _each(
        self, task: Task, targets: list[Target], work: Callable[[Target], None], threads: int | None = None
    ) -> None:
        """One device's failure does not keep the others from being measured."""
        cohort = self._cohort

        def attempt(target: Target) -> None:
            member, finding = task.pods[target][0], None
            if cohort.abandon.is_set():
                return
            try:
                work(target)
            except PayloadError as error:
                finding = cohort.explain(member, error, task.run.workload.name)
                self._unusable |= {member} if error.cause in MAY_STILL_RUN else set()
            if member.failure and (finding or member not in self._unusable):
                finding = member.failure
                self._unusable.add(member)
            if finding and not cohort.abandon.is_set():  # pods that we gave back look like failures
                task.findings.setdefault(member, finding)
                task.run.failed[target] = None

        in_parallel(attempt, targets, threads or len(targets), abandon=cohort.abandon)

    def _step(self, task: Task, step: Callable[[PodShell], None], target: Target) -> None:
        step(self._shell(task, target))

    def _shell(self, task: Task, target: Target) -> PodShell:
        member, workload = task.pods[target][0], task.run.workload
        # A payload goes on without its connection. A second would find the device busy, or its memory in use.
        may_repeat = not workload.stresses
        return PodShell(self._cohort, member, self._interpreters[member], workload.timeout, may_repeat)

    def _spare_tenants(self, task: Task) -> None:
        ours = self._cards_of_our_own()
        if spared := [target for target, pods in task.pods.items() if card_of(pods[0]) not in ours]:
            count = sum(len(task.pods.pop(target)) for target in spared)
            if task.cards is None:
                task.run.busy[self._node] += count
                task.run.journal.could_not_verify(
                    f"{count} device{'s' * (count > 1)} on {self._node} may share a card with someone else's pod, "
                    f"so {task.run.workload.name} spared {'them' if count > 1 else 'it'}",
                    [self._node],
                )

    def _cards_of_our_own(self) -> set[str]:
        """Tenants are looked for anew, since one may have come during the earlier workloads."""
        fleet = self._read_fleet()
        if self._node not in nodes_with_gpu_tenants(fleet):
            return set(map(card_of, self._members))
        if not fleet.knows_sharing_on(self._node):
            return set()
        kinds = {member: self._cohort.kind_of(member) for member in self._members if not member.failure}
        exclusive = {member: kind for member, kind in kinds.items() if kind.is_exclusive}
        whole = {card_of(member) for member, kind in exclusive.items() if not (kind.is_slice or _sees_a_slice(member))}
        return whole | wholly_held([(card_of(member), kind) for member, kind in exclusive.items()])

    def _give_back(self, members: list[Member]) -> None:
        """A pod that has died stays, since its log may say why."""
        done = [member for member in members if member.is_ready]
        for member in done:
            for task in (task for task in self._tasks if member in task.findings):
                task.findings[copy(member)] = task.findings.pop(member)  # as it was before we deleted it
            self._interpreters[member].close()
        self._members = [member for member in self._members if member not in done]
        self._cohort.release(done)


def _look_at_cpus(run: WorkloadRun, shell: PodShell) -> None:
    """The static policy shows in a pod as exactly the CPUs that it asked for. Asking the kubelet needs far more."""
    with suppress(PayloadError):
        if count_allowed_cpus(shell.run("cat", "/proc/self/status")) == parse_quantity(
            run.workload.cpu or run.site.pods.cpu
        ):
            return
    run.without_own_cpus.add(shell.node)


def _sees_a_slice(member: Member) -> bool:
    return any(device["uuid"].startswith("MIG-") for device in member.devices or [])


def count_allowed_cpus(status: str) -> int:
    listed = re.search(r"^Cpus_allowed_list:(.*)$", status, re.MULTILINE)
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed[1] if listed else "")
    return sum(int(last or first) - int(first) + 1 for first, last in spans)
