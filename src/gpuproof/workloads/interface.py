"""What every workload is: ours, Kubernetes' and a site's own."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from gpuproof.payload.protocol import PayloadError
from gpuproof.site.values import parse_quantity

if TYPE_CHECKING:
    from gpuproof.workloads.bundle import Payload

# "card" is one device of each card. "gpus" is all the free whole GPUs of a node, in one pod. "node" claims none.
Scope = Literal["device", "card", "gpus", "node"]
THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def limit_threads(container: dict[str, Any]) -> None:
    """Left alone, torch and OpenMP start a thread for each of the node's CPUs, whatever the container's limit."""
    threads = str(max(math.ceil(parse_quantity(container["resources"]["limits"]["cpu"])), 1))
    others = [each for each in container.get("env", []) if each["name"] not in THREAD_COUNTS]
    container["env"] = others + [{"name": name, "value": threads} for name in THREAD_COUNTS]


@dataclass(frozen=True)
class Figure:
    """One number that a workload measured."""

    value: float
    unit: str
    lower_is_better: bool = False
    spread: float = 0.0  # the range of the repeats, as a share of the value


@dataclass
class Reading:
    """What a workload found on one device."""

    figures: dict[str, Figure]
    details: dict[str, Any] = field(default_factory=dict)


class Shell(Protocol):
    """The pod that a workload runs in."""

    node: str

    def run(self, *command: str) -> str:
        """The command's output, then its error output. A status other than 0 fails the check."""

    def run_payload(self, payload: "Payload") -> dict[str, Any]: ...


class Workload:
    """Something to run and time on every device or node. A site can subclass it."""

    name: str
    command: Sequence[str] = ()
    image: str | None = None
    cpu: str | None = None
    memory: str | None = None
    timeout: float | None = None
    scope: Scope = "device"
    sample: int | None = None
    tolerance: float = 0.1
    at_least: float | None = None  # for each of its figures
    at_most: float | None = None
    static_cpu_manager: bool = False
    stresses: bool = False  # so it runs only on cards that hold no one else's pod
    takes_turns: bool = False  # one at a time on each node

    @property
    def sizing(self) -> str:
        """Figures are comparable only when this is equal."""
        recipe = repr((list(self.command), self.image, self.cpu)).encode()
        return f"recipe={hashlib.sha256(recipe).hexdigest()[:8]}"

    def pod_spec(self, spec: dict[str, Any]) -> dict[str, Any]:
        resources = spec["containers"][0]["resources"]
        for amounts in (resources["requests"], resources["limits"]):
            amounts |= {name: amount for name, amount in (("cpu", self.cpu), ("memory", self.memory)) if amount}
        limit_threads(spec["containers"][0])
        return spec

    def before(self, shell: Shell) -> None:
        """Runs once in each pod."""

    def after(self, shell: Shell) -> None:
        """Runs once in each pod, even after a failure."""

    def figures(self, log: str) -> dict[str, Figure]:
        raise NotImplementedError(f"the workload {self.name} does not say how its figures are read")

    def measure(self, shell: Shell) -> Reading:
        log = shell.run(*self.command).replace("\r\n", "\n")
        try:
            figures = self.figures(log)
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            raise PayloadError("no-figure", f"{error}; the log ends: {log.strip()[-300:] or 'no output'}") from None
        if not figures:
            raise PayloadError("no-figure", f"no figure was read; the log ends: {log.strip()[-300:] or 'no output'}")
        return Reading(figures)
