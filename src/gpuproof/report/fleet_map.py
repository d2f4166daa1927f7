"""One cell for each GPU or slice, with the worst that any workload found on it."""

from collections import defaultdict
from typing import NamedTuple

from gpuproof.core.records.measuring import FleetRecord, WorkloadRecord
from gpuproof.report.results import Results

MARKS = {"failed": "✕", "close to the limit": "!", "not measured": "?", "passed": "✓"}


class Cell(NamedTuple):
    """One GPU or slice on the map."""

    device: str
    state: str


def causes_by_node(results: Results) -> dict[str, list[str]]:
    """A node can fail while each of its devices passes."""
    causes = defaultdict(set)
    for problem in (problem for check in results.checks for problem in check.problems):
        for node in problem.nodes:
            causes[node].add(problem.cause)
    return {node: sorted(causes[node]) for node in sorted(causes)}


def fleet_map(results: Results) -> dict[str, list[Cell]]:
    blamed = {subject for check in results.checks for problem in check.problems for subject in problem.subjects}
    states: dict[str, dict[str, str]] = defaultdict(dict)
    offered: dict[str, int] = {}
    for fleet in results.records(FleetRecord):
        offered |= fleet.exclusive_by_node
    for workload in results.records(WorkloadRecord):
        offered |= workload.exclusive_by_node
    records = [record for record in results.records(WorkloadRecord) if record.devices]
    near = {
        each.device
        for record in records
        for each in record.measurements
        if any(judgement.state != "within" for judgement in each.judgements)
    }
    for record in records:
        for each in record.devices:
            names, known = {each.device, each.card}, states[each.node]
            if each.failed or names & blamed or known.get(each.device) == "failed":
                known[each.device] = "failed"
            else:
                known[each.device] = "close to the limit" if names & near else "passed"
    return {
        node: [Cell(*entry) for entry in states[node].items()]
        + [Cell("", "not measured")] * (offered.get(node, 0) - len(states[node]))
        for node in sorted(offered.keys() | states.keys())
    }
