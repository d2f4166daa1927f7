"""What a workload measures in one pod: a device, a card, a node's GPUs together, or the node itself."""

from dataclasses import dataclass, field, replace

from gpuproof.core.outcome import Problem
from gpuproof.fleet.devices import UNLABELLED, DeviceKind
from gpuproof.kube.kinds import Object
from gpuproof.perf.coverage import node_hardware
from gpuproof.perf.judges import ANY_CPU
from gpuproof.perf.known_limits import NO_LIMITS, Limits, limits_on
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Member
from gpuproof.pods.tickets import with_ticket
from gpuproof.workloads import Workload
from gpuproof.workloads.catalog import PayloadWorkload


@dataclass(frozen=True)
class Target:
    """It outlasts its pod, and is the same target in the next pod that holds it."""

    node: str
    name: str
    card: str
    kind: DeviceKind = field(compare=False)  # as the node offers it
    devices: list[Object] = field(default_factory=list, compare=False)  # as NVML describes them
    hardware: str = field(default="", compare=False)  # what its figures are filed under
    former_hardware: str = field(default="", compare=False)  # the same, by releases that did not ask NVML for a model
    limits: Limits = field(default=NO_LIMITS, compare=False)
    sharing_is_known: bool = field(default=True, compare=False)


def card_of(member: Member) -> str:
    return str(member.devices[0]["card_uuid"]) if member.devices else member.name


def device_of(member: Member) -> str:
    if member.devices:
        return str(member.devices[0]["uuid"])
    return f"the device of {member.name}" if member.placement.count else str(member.node)


def target_of(member: Member, cohort: Cohort, workload: Workload) -> Target:
    node, site, offered = str(member.node), cohort.site, cohort.kind_of(member)
    reported = offered.as_reported(member.devices)
    limits = limits_on(site.perf.known_limits, node, reported.model, offered.model)

    def hardware(model: str | None = None) -> str:
        if workload.scope == "node":
            return node_hardware(cohort.fleet, node, model)
        if not computes_on_a_gpu(workload, site.device):
            return ANY_CPU
        kind = replace(offered, model=model) if model else reported
        names = {"gpus": f"{member.placement.count} x {kind.model}", "card": kind.model}
        return names.get(workload.scope, kind.hardware) + limits.unlike_its_model(workload.name)

    name = {"device": device_of(member), "card": card_of(member)}.get(workload.scope, node)
    return Target(
        node,
        name,
        node if workload.scope == "node" else card_of(member),
        offered,
        member.devices or [],
        hardware(),
        hardware(None if offered.product else UNLABELLED),
        limits,
        cohort.fleet.knows_sharing_on(node),
    )


def computes_on_a_gpu(workload: Workload, device: str) -> bool:
    return device != "cpu" or not isinstance(workload, PayloadWorkload)


def by_card(targets: list[Target]) -> list[list[Target]]:
    """Several bad slices of one card are one problem."""
    cards: dict[tuple[str, str], list[Target]] = {}
    for target in targets:
        cards.setdefault((target.node, target.card), []).append(target)
    return list(cards.values())


def named(targets: list[Target]) -> str:
    """These are all of one card."""
    return targets[0].name if len(targets) == 1 else f"{len(targets)} slices of {targets[0].card}"


def problem_with(
    targets: list[Target], cause: str, summary: str, details: dict[str, str] | None = None, *, whole_cards: bool = False
) -> Problem:
    subjects = dict.fromkeys(target.card if whole_cards else target.name for target in targets)
    nodes = sorted({target.node for target in targets})
    problem = Problem(cause, summary, nodes=nodes, subjects=list(subjects), details=details or {})
    devices = ((target.node, device) for target in targets for device in target.devices)
    return with_ticket(problem, devices, whole_cards=whole_cards)
