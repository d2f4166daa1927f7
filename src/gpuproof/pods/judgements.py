"""Judges what a launch's members saw and how long they took. These functions read no cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuproof.core.outcome import Problem
from gpuproof.core.records.launching import Percentiles
from gpuproof.fleet.devices import WHOLE, DeviceKind, as_label
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.timeline import by_node, by_phase
from gpuproof.site.launching import Bounds, Scale
from gpuproof.site.values import show_duration

TOTALS = ("ready", "first_result")


def wrong_devices(member: Member, kind: DeviceKind) -> Finding | None:
    """Compares what a member sees with what it claimed."""
    devices = member.devices or []
    seen = ", ".join(f"{device['name']} ({device['uuid']})" for device in devices)
    if len(devices) != member.placement.count:
        return Finding(
            "wrong-devices", f"claim {member.placement.count} {kind.resource} but see {len(devices)} devices", seen
        )
    for device in devices if kind.product else []:
        # Old drivers leave the maker out of the name, and some do not name a slice's profile.
        model, _, profile = device["name"].partition(" MIG ")
        same_model = as_label(model).removeprefix("NVIDIA-") == kind.model.removeprefix("NVIDIA-")
        # A driver and the device plugin can round a slice's memory differently, so only its compute share is compared.
        same_share = profile.partition(".")[0] in ("", kind.profile.partition(".")[0])
        if not same_model or not same_share or device["uuid"].startswith("MIG-") == (kind.profile == WHOLE):
            return Finding("wrong-devices", f"claim {kind.hardware} but see {device['name']}", seen)
    return None


def shared_devices(members: Iterable[Member]) -> dict[str, list[Member]]:
    """By UUID, the devices that more than one of these members see."""
    holders = defaultdict(list)
    for member in members:
        for device in member.devices or []:
            holders[device["uuid"]].append(member)
    return {uuid: sharers for uuid, sharers in holders.items() if len(sharers) > 1}


def lateness(members: list[Member], launched: list[Member], scale: Scale) -> Iterator[Problem]:
    """`members` are those of `launched` that still work."""
    phases, limit, cause = by_phase(members), Bounds(p90=scale.ready_p90), None
    for breach in _breaches(phases["ready"], limit):
        slowest = max((phase for phase in phases if phase not in TOTALS), key=lambda phase: phases[phase].p90)
        took = f"most of it went on the {slowest} phase (p90 {show_duration(phases[slowest].p90)})"
        cause = "slow-controller" if slowest == "unlock" else "slow-launch"
        yield Problem(cause, f"time to ready: {breach}; {took}", subjects=[f"the {slowest} phase"])
    # Those that work may be the first few to be unlocked. The rest count too, since they had no pod yet to fail.
    if cause != "slow-controller" and (unlock := by_phase(launched).get("unlock")):
        for breach in _breaches(unlock, limit):
            summary = f"time to ready: in the unlock phase alone, {breach}"
            yield Problem("slow-controller", summary, subjects=["the unlock phase"])
    for phase, bounds in scale.phase_limits.items():
        for breach in _breaches(phases[phase], bounds) if phase in phases else ():
            yield Problem("slow-launch", f"the {phase} phase: {breach}")
    for node, on_node in by_node(members).items():
        for breach in _breaches(on_node["ready"], scale.node_limits):
            advice = "compare its phases in the report with other nodes'"
            yield Problem("slow-node", f"time to ready on {node}: {breach}", advice, nodes=[node])


def _breaches(times: Percentiles, bounds: Bounds) -> Iterator[str]:
    for name, limit in bounds.model_dump(exclude_none=True).items():
        if (value := getattr(times, name)) > limit:
            yield f"{name} is {show_duration(value)}, over the limit of {show_duration(limit)}"
