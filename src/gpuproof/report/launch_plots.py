"""What the report draws of a launch: how many were ready when, and each phase on each node."""

from collections import Counter
from typing import NamedTuple

from gpuproof.core.records.base import Record
from gpuproof.core.records.launching import ClusterRecord, LaunchRecord, Percentiles
from gpuproof.report.plots import Axis, Chart, Line
from gpuproof.report.results import Check
from gpuproof.site.values import show_duration


class PhasesByNode(NamedTuple):
    """A bar for each phase and node, all on one scale, with the slowest node first."""

    phases: list[str]
    nodes: list[tuple[str, dict[str, Percentiles]]]
    axis: Axis


def ready_chart(launch: LaunchRecord) -> Chart | None:
    times = sorted(member.marks["ready"] for member in launch.members if "ready" in member.marks)
    if not times:
        return None
    x = Axis.of_seconds(times[-1])
    steps = [(at, number + step) for number, at in enumerate(times) for step in (0, 1)]
    lines = [
        Line([(0, 0), *steps, (x.high, len(times))], "ready", "area"),
        Line([(0, launch.size), (x.high, launch.size)], f"all {launch.size}", "bound"),
    ]
    # From the first request, so later than the phase's p90 where arrivals are spread out.
    if launch.size >= 10 and len(times) >= (most := -(-launch.size * 9 // 10)):
        lines.append(Line([(times[most - 1], most)], f"nine in ten, at {show_duration(times[most - 1])}", "dots"))
    y = Axis.around([0, launch.size], least_step=1)
    return Chart(f"{launch.noun.capitalize()} ready, from the first request", x, y, lines)


def phases_by_node(launch: LaunchRecord) -> PhasesByNode:
    seen = {phase for phases in launch.nodes.values() for phase in phases}
    longest = max((times.max for phases in launch.nodes.values() for times in phases.values()), default=0)
    nodes = sorted(launch.nodes.items(), key=lambda entry: -entry[1]["ready"].max if "ready" in entry[1] else -1e9)
    in_order = sorted((phase for phase in launch.phases if phase in seen), key=lambda phase: phase != "ready")
    return PhasesByNode(in_order, nodes, Axis(0, longest, {}))


def beside_the_launch(check: Check) -> list[Record]:
    """The check's other records. The cluster is watched once for each launch, and the worst is shown."""
    watches = sorted(
        (each for each in check.records if isinstance(each, ClusterRecord)),
        key=lambda each: (sum(each.restarts.values()), each.api_latency.max if each.api_latency else 0),
    )
    return [*(each for each in check.records if each.kind not in ("launch", "course", "cluster")), *watches[-1:]]


def never_ready(launch: LaunchRecord) -> list[str]:
    counts = Counter(member.node or "no node" for member in launch.members if "ready" not in member.marks)
    return [f"{number} on {node}" for node, number in counts.most_common()]
