"""Reads why the scheduler found no node for a pod.

Its message counts, for each node, only the first filter that the node failed. So the filter that comes last speaks of
the nodes that were nearest to fitting, and earlier ones mostly of nodes that the pod was never meant for.
"""

import re
from typing import NamedTuple

from gpuproof.pods.members import Finding

SHORTAGE = re.compile(r"Insufficient \S+|Too many pods")
NO_FREE_CLAIM = "cannot allocate all claims"
TAINT = re.compile(r"had (?:untolerated )?taint")
CONTROL_PLANE = re.compile(r"taint \{(node-role\.kubernetes\.io/|CriticalAddonsOnly)")
OTHER_NODES = re.compile(
    r"didn't match (Pod's node affinity|node selector|the requested node name)|didn't satisfy plugin|prefilter result"
)
# Each is a pattern, a cause and a summary. These filters come before the one that counts resources...
CLOSED_NODES = (
    (r"were unschedulable|node\.kubernetes\.io/unschedulable", "node-cordoned", "find their nodes cordoned"),
    (r"node\.kubernetes\.io/(not-ready|unreachable)", "node-lost", "find their nodes not ready"),
    (r"node\.kubernetes\.io/\w+-pressure", "node-pressure", "find their nodes under pressure"),
    (TAINT.pattern, "untolerated-taint", "tolerate no suitable node's taints"),
)
# ...and these after it, so their nodes have room for the pod.
NODES_WITH_ROOM = (
    (r"exceed max volume count", "attach-limit", "are past the nodes' limit on attached volumes"),
    (
        r"volume node affinity conflict|PersistentVolume's node affinity|no available volume zone",
        "volume-unreachable",
        "have a volume where no suitable node can reach it",
    ),
    (
        r"didn't find available persistent volumes|did not have enough free storage",
        "volume-unbound",
        "can get no volume on the nodes that have room for them",
    ),
)


class Clause(NamedTuple):
    """One of the scheduler's reasons, and the number of nodes that it gives it for."""

    nodes: int
    text: str


def without_preemption(message: str) -> str:
    """The rest only says that evicting other pods would not help."""
    return re.split(r"\s*(?:no new claims to deallocate|still not schedulable|preemption:)", message)[0]


def explain_scheduler(message: str, resource: str) -> Finding:
    """`resource` is what the pod claims its devices as."""
    total, clauses = _parse(message)
    short = [each for each in clauses if SHORTAGE.fullmatch(each.text) or each.text == NO_FREE_CLAIM]
    closed = [each for each in clauses if _known(each, CLOSED_NODES)]
    elsewhere = [each for each in clauses if OTHER_NODES.search(each.text)]
    if last := [each for each in clauses if each not in short + closed + elsewhere]:
        found = [_known(each, NODES_WITH_ROOM) for each in last]
    elif short:
        found = [_shortage(short, total - sum(each.nodes for each in closed + elsewhere), resource)]
    else:
        found = _kept_away(closed, elsewhere)
    if len(set(found)) == 1 and found[0]:
        return Finding(*found[0], message)
    return Finding("unschedulable", "cannot be scheduled, for no single reason that gpuproof knows", message)


def _parse(message: str) -> tuple[int, list[Clause]]:
    if not (parts := re.fullmatch(r"0/(\d+) nodes are available: (.+?)[.,\s]*", message, re.DOTALL)):
        return 0, []
    total, clauses = int(parts[1]), []
    for text in re.split(r", (?=\d+ )", parts[2]):
        count, _, reason = text.partition(" ")
        clauses.append(Clause(int(count), reason) if count.isdecimal() else Clause(total, text))
    return total, clauses


def _known(clause: Clause, table: tuple[tuple[str, str, str], ...]) -> tuple[str, str] | None:
    return next(((cause, summary) for pattern, cause, summary in table if re.search(pattern, clause.text)), None)


def _shortage(short: list[Clause], nodes: int, resource: str) -> tuple[str, str]:
    """One node can be short of several things. The others matter only if some node has a device to spare."""
    without_device = sum(each.nodes for each in short if each.text == f"Insufficient {resource}")
    others = [each for each in short if each.text not in (f"Insufficient {resource}", NO_FREE_CLAIM)]
    if others and without_device < max(nodes, *(each.nodes for each in others)):
        return "node-full", f"fit on no node: {', '.join(sorted(each.text for each in others))}"
    return "too-few-slices", f"find no free {resource}"


def _kept_away(closed: list[Clause], elsewhere: list[Clause]) -> list[tuple[str, str] | None]:
    workers = [each for each in closed if not CONTROL_PLANE.search(each.text)]
    if elsewhere and not workers:
        return [("no-matching-node", "match no node by their node selector and affinity")]
    # Newer schedulers do not name a taint, which may then be only the control plane's.
    is_unnamed = any(TAINT.search(each.text) and "{" not in each.text for each in workers)
    return [] if elsewhere and is_unnamed else [_known(each, CLOSED_NODES) for each in workers or closed]
