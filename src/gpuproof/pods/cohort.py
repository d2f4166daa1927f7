"""What a check can assert about pods that were launched together."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar, get_args

from gpuproof.core.causes import find_cause
from gpuproof.core.outcome import CheckFailed, NotVerified, Problem, fail_on, fail_unless_waived
from gpuproof.core.records.launching import Percentiles
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.fleet.discovery import discover
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods import timeline
from gpuproof.pods.follow_up import with_cluster_facts
from gpuproof.pods.grouping import group
from gpuproof.pods.judgements import lateness, shared_devices, wrong_devices
from gpuproof.pods.launch import Launch
from gpuproof.pods.manifests import mounts_shared_memory
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.node_errors import UNKNOWN
from gpuproof.pods.pod import Pod
from gpuproof.site.courses import Framework
from gpuproof.site.values import show_duration
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, require_device

NO_MPS_SERVER = ("busy or unavailable", "MPS")
MOST_COMMANDS = 256
DEVICE_CAUSES = ("wrong-results", "ecc-errors", "payload-hung")
IMAGE_CAUSES = ("no-kernel-image", "driver-too-old", "driver-mismatch", "cuda-init", "broken-image", "no-framework")
UNEXPLAINED = ("payload-crashed", "cuda-init")
Outcome = TypeVar("Outcome")


class Cohort(Launch):
    """A launch as a check holds it: a sequence of pods, with assertions about all of them."""

    _goes_on = False
    frameworks: Sequence[str] = ()  # that must compute; by default, the first that an image has

    def __iter__(self) -> Iterator[Pod]:
        return (Pod(self, member, self._fail_command) for member in self.launched)

    def __len__(self) -> int:
        return len(self.launched)

    def __getitem__(self, index: int) -> Pod:
        return Pod(self, self.launched[index], self._fail_command)

    def continue_after_failures(self) -> Self:
        """From now on a failure goes into the journal, and the members that still work are checked further."""
        self._goes_on = True
        return self

    def stop_at_failures(self) -> None:
        self._goes_on = False

    @property
    def time_to_ready(self) -> Percentiles:
        """From each create request. It exists only for a whole cohort, so that no straggler can be left out."""
        self.assert_all_ready()
        return timeline.by_phase(self.members)["ready"]

    @step
    def assert_all_ready(self) -> None:
        """All are ready now, and none has restarted, stopped or been replaced."""
        self.journal.raise_if_interrupted()
        if self.tracker.error:
            raise self.tracker.error
        self.drop(self.unready())

    @step
    def assert_all_succeed(self, timeout: float | None = None) -> None:
        """For pods with a command that ends: each exits with status 0 within `timeout`, or `timeouts.workload`."""
        seconds = timeout or self.site.timeouts.workload

        def have_ended() -> bool:
            if self.tracker.error:
                raise self.tracker.error
            # One that has not started by now is stuck, since the launch has waited for it.
            return all(m.failure or not {"running", "terminated"} & m.main_state.keys() for m in self.members)

        wait_for("the commands to end", have_ended, seconds, self.journal)
        unready, late = self.unready(), Finding("payload-hung", f"did not finish within {show_duration(seconds)}")
        self.drop({member: unready.get(member, late) for member in self.members if not member.has_succeeded})

    @step
    def assert_in_time(self) -> None:
        """Within `scale.ready_p90`, `scale.phase_limits` and `scale.node_limits`."""
        self.assert_all_ready()
        if any(member.placement.count for member in self.members):
            self.probe_devices()
        phases = timeline.by_phase(self.members)
        for phase in self.site.scale.phase_limits.keys() - phases.keys():
            self.journal.note(f"None of the {self.noun} had a {phase} phase, so its limit did not apply.")
        self.fail_unless_waived(lateness(self.members, self.launched, self.site.scale))

    @step
    def assert_distinct_devices(self) -> None:
        """Each sees exactly what it claimed, and no exclusive device is in two of them."""
        self.probe_devices()
        self.drop(
            {member: finding for member in self.members if (finding := wrong_devices(member, self.kind_of(member)))}
        )
        shared = shared_devices(member for member in self.members if self.kind_of(member).is_exclusive)
        problems = []
        for uuid, sharers in shared.items():
            nodes = sorted({str(member.node) for member in sharers})
            if self.fleet.knows_sharing_on(nodes[0]):
                summary = f"the exclusive device {uuid} is in {len(sharers)} {self.noun}"
                names = [member.name for member in sharers]
                problems.append(Problem("device-shared", summary, nodes=nodes, subjects=names))
            else:
                self.journal.could_not_verify(
                    f"our {self.noun} share devices on {nodes[0]}, and no label says whether they should; "
                    "run GPU Feature Discovery there, or set gpus.unlabelled_are_exclusive"
                )
        self.fail(problems)
        self._set_aside(member for sharers in shared.values() for member in sharers[1:])

    @step
    def assert_computed(self) -> None:
        """Each computed a verified product on its device. An image with no framework leaves this unverified."""
        self.probe_devices()
        if not any(member.placement.count for member in self.members):
            self.journal.could_not_verify(f"nothing was computed, since the {self.noun} claim no device")
        elif images := sorted({member.image for member in self.members if not member.computed}):
            self.journal.could_not_verify(
                f"nothing was computed in {', '.join(images)}, which has no torch, TensorFlow or JAX"
            )

    @step
    def assert_devices_come_back(self) -> None:
        """Remove the cohort; its devices must then be on offer again."""
        if self.keep:
            return self.journal.note("With --keep, the devices were not given back.")
        self.remove()
        used = {member.node for member in self.members}
        before, short = [pool for pool in self.fleet.pools if pool.node in used], list[str]()

        def are_back() -> bool:
            # Its pods are gone by now, so what others hold there, in this run or not, is no concern of it.
            fleet = discover(self.client, self.site, self.run.id, run=self.run)
            now = {pool.key: pool.allocatable for pool in fleet.pools}
            scaled_down = self.fleet.autoscaled_nodes.keys() - fleet.nodes.keys()
            short[:] = [p.node for p in before if now.get(p.key, 0) < p.allocatable and p.node not in scaled_down]
            return not short

        if not wait_for("the devices to come back", are_back, self.site.timeouts.settle, self.journal, every=3):
            summary = "fewer devices are on offer than before the launch"
            raise CheckFailed(Problem("devices-not-freed", summary, nodes=sorted(set(short))))
        return None

    def probe_devices(self) -> None:
        """Learn each member's devices, once."""
        self.assert_all_ready()
        probe = Payload("probe", {"device": self.site.device, "frameworks": self.frameworks})

        def probe_one(member: Member) -> None:
            member.marks["asked"] = time.monotonic()
            result = self._ask(member, probe if member.placement.count else Payload("devices"))
            member.marks["first_result"] = time.monotonic()
            if computed_on := result.get("computed_on") or {}:
                require_device(result, self.site.device)
            member.devices = result["devices"]
            member.computed_with = {name: computed_on[name] for name in get_args(Framework) if name in computed_on}

        self.each(probe_one, "the first results", [member for member in self.members if member.devices is None])

    def each(
        self, work: Callable[[Member], Outcome], what: str, members: list[Member], threads: int = MOST_COMMANDS
    ) -> dict[Member, Outcome]:
        """Work on members in parallel. Those whose payload fails then fail the check together, grouped by cause."""
        findings: dict[Member, Finding] = {}
        outcomes: dict[Member, Outcome] = {}

        def attempt(member: Member) -> None:
            try:
                outcomes[member] = work(member)
            except PayloadError as error:
                findings[member] = self.explain(member, error, what)

        in_parallel(attempt, members, min(len(members), threads), self.journal, what, self.abandon)
        self.drop(findings | self.unready())  # a pod that died explains its failed command
        return {member: outcomes[member] for member in members if member in outcomes}

    def explain(self, member: Member, error: PayloadError, what: str) -> Finding:
        """Members are grouped by the summary, so it names what is to blame."""
        blamed = ""
        lacks_mps = self.kind_of(member).sharing == "mps" and any(words in str(error) for words in NO_MPS_SERVER)
        if lacks_mps and mounts_shared_memory(member.pod, member.container):
            return Finding(
                "mps-shm-hidden", "cannot reach MPS, since a volume at /dev/shm hides the daemon's", str(error)
            )
        if member.devices and error.cause in DEVICE_CAUSES:
            blamed = f" on {', '.join(device['uuid'] for device in member.devices)}"
        elif error.cause in IMAGE_CAUSES:
            blamed = f" in {member.image} on {self.kind_of(member).model}"
        blamed += f", {UNKNOWN}" if error.cause in UNEXPLAINED else ""
        return Finding(error.cause, f"failed while we waited for {what}{blamed}", str(error))

    def fail_with(self, findings: dict[Member, Finding]) -> None:
        """Group the findings, and keep those members' evidence."""
        if not findings:
            return
        problems, gaps = self.problems_and_gaps(findings)
        self.journal.raise_if_interrupted()
        for gap in gaps:
            self.journal.could_not_verify(gap)
        self.fail(problems)
        if gaps and not self._goes_on:
            raise NotVerified(gaps[0])

    def problems_and_gaps(self, findings: dict[Member, Finding]) -> tuple[list[Problem], list[str]]:
        """The findings in groups: those that blame the cluster, and those that only leave a check not verified."""
        self._blamed += [member for member in findings if member not in self._blamed]
        size = len(self.launched)
        grouped = group(with_cluster_facts(findings, self.run, self.fleet, size), size, self.noun)
        grouped = self.quotas.with_full_quotas(grouped)
        gaps = [
            each.summary + (f" ({each.words})" if each.words else "") + f"; {each.advice} [{each.cause}]"
            for each in grouped
            if not find_cause(each.cause).fails
        ]
        return [each for each in grouped if find_cause(each.cause).fails], gaps

    def drop(self, findings: dict[Member, Finding]) -> None:
        """Fail with findings that leave their members of no further use."""
        self.fail_with(findings)
        self._set_aside(findings)
        if not self.members:
            fail_on(self.journal.problems)
            raise NotVerified(self.journal.gaps[-1])

    def fail(self, problems: Iterable[Problem]) -> None:
        self.journal.raise_if_interrupted()  # pods that we gave back look like failures
        (self.journal.fail if self._goes_on else fail_on)(problems)

    def fail_unless_waived(self, problems: Iterable[Problem]) -> None:
        """For what a finished measurement found."""
        self.journal.raise_if_interrupted()
        try:
            fail_unless_waived(problems)
        except CheckFailed as failure:
            self.fail(failure.problems)

    def _set_aside(self, members: Iterable[Member]) -> None:
        if self._goes_on and (unusable := set(members)):
            self.members = [member for member in self.members if member not in unusable]

    def _ask(self, member: Member, payload: Payload) -> Result:
        return self.commands.run(member, payload)

    def _fail_command(self, member: Member, error: PayloadError) -> None:
        """A pod that is not ready explains why its command did not run."""
        self.drop({member: self.unready().get(member) or self.explain(member, error, "a command")})
