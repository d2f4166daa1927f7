"""Times devices alone and beside busy neighbours, and finds the neighbour that is to blame."""

from contextlib import ExitStack
from dataclasses import dataclass

from gpuproof.kube.execute import Command
from gpuproof.payload.protocol import REPLY_PREFIX, PayloadError
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.workloads.bundle import Payload


@dataclass
class Timing:
    """A device's TFLOPS alone and beside busy neighbours, and the neighbour that slows it."""

    alone: float
    together: float
    culprit: Member | None = None

    @property
    def slowdown(self) -> float:
        return 1 - self.together / self.alone


class NeighbourTimer:
    """The slices of one card, or the GPUs of one node."""

    def __init__(self, cohort: Cohort, members: list[Member]) -> None:
        site = cohort.site
        self._cohort, self._members, self._most_slowdown = cohort, members, site.perf.isolation.most_slowdown
        sizing = site.perf.isolation.model_dump(include={"size", "products"})
        self._payload = Payload("neighbour", sizing | {"device": site.device})
        self._commands: dict[Member, Command] = {}

    def time(self) -> dict[Member, Timing]:
        everyone = self._members
        with ExitStack() as running:
            for member in everyone:
                self._commands[member] = running.enter_context(self._cohort.commands.started(member, self._payload))
            self._tell("rest", everyone)
            alone = {member: self._time([member], beside=[])[member] for member in everyone}
            together = self._time(everyone, beside=everyone)
            timings = {member: Timing(alone[member], together[member]) for member in everyone}
            for member, timing in timings.items():
                if timing.slowdown > self._most_slowdown:
                    self._look_closer(member, timing)
            for command in self._commands.values():
                command.write_line("")
                self._cohort.commands.finish(command, self._payload)
        return timings

    def _look_closer(self, member: Member, timing: Timing) -> None:
        others = [other for other in self._members if other is not member]
        timing.together = max(timing.together, self._time([member], beside=others)[member])
        if timing.slowdown > self._most_slowdown:
            speeds = {other: self._time([member], beside=[other])[member] for other in others}
            worst = min(speeds, key=speeds.__getitem__)
            timing.culprit = worst if 1 - speeds[worst] / timing.alone > self._most_slowdown else None

    def _time(self, timed: list[Member], beside: list[Member]) -> dict[Member, float]:
        self._tell("work", beside)
        speeds = {member: float(reply) for member, reply in self._tell("time", timed).items()}
        self._tell("rest", beside)
        return speeds

    def _tell(self, order: str, members: list[Member]) -> dict[Member, str]:
        heard = {member: len(_replies(self._commands[member])) for member in members}
        for member in members:
            self._commands[member].write_line(order)
        return {member: self._reply(member, heard[member]) for member in members}

    def _reply(self, member: Member, number: int) -> str:
        command = self._commands[member]

        def has_replied() -> bool:
            for each in self._commands.values():
                each.keep_alive()
            return len(_replies(command)) > number

        command.wait(self._cohort.site.timeouts.workload, has_replied)
        if len(replies := _replies(command)) <= number:
            try:
                self._cohort.commands.finish(command, self._payload)
            except PayloadError as error:
                raise PayloadError(error.cause, f"on {uuid_of(member)}: {error}") from None
            raise PayloadError("no-result", f"the payload on {uuid_of(member)} ended before it replied")
        return replies[number]


def uuid_of(member: Member) -> str:
    assert member.devices
    return str(member.devices[0]["uuid"])


def _replies(command: Command) -> list[str]:
    whole_lines = command.stdout.split("\n")[:-1]
    return [line.removeprefix(REPLY_PREFIX) for line in whole_lines if line.startswith(REPLY_PREFIX)]
