"""Each failure by cause and node: when it began, what changed then, and whether a later run has seen it end."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from gpuproof.history.changes import Change, concerning
from gpuproof.history.run import Finding, Run


@dataclass
class Failure:
    """One cause, from the run that first found it. Runs are given by their place in the history."""

    cause: str
    nodes: list[str]
    began: int
    last_good: int | None  # the last run before that which looked, and did not find it
    last_seen: int = 0
    ended: int | None = None
    times: int = 0
    summary: str = ""
    is_waived: bool = False
    checks: set[str] = field(default_factory=set)
    devices: frozenset[str] = frozenset()  # those that no later run has cleared
    changes: list[Change] = field(default_factory=list)


def failures_of(runs: list[Run], changes: list[list[Change]]) -> list[Failure]:
    """Newest first. Nodes on which a cause came and went together are one failure."""
    found: list[Failure] = []
    lasting: dict[tuple[str, str], tuple[Failure, dict[str, Finding]]] = {}  # with the checks that have yet to clear it
    for number, run in enumerate(runs):
        seen = _findings(run)
        for key, by_check in seen.items():
            if key not in lasting:
                found.append(Failure(key[0], [key[1]], number, _last_good(runs, number, by_check)))
                lasting[key] = found[-1], {}
            failure, uncleared = lasting[key]
            for check, finding in by_check.items():
                # Another device's fault on the same node must not hide one that was busy this time.
                unseen = _unseen(run, check, uncleared[check]) if check in uncleared else frozenset()
                uncleared[check] = finding._replace(devices=finding.devices | unseen)
            failure.checks |= by_check.keys()
            failure.last_seen, failure.times = number, failure.times + 1
            failure.summary = next(iter(by_check.values())).summary
            failure.is_waived = all(finding.is_waived for finding in by_check.values())
        for key, (failure, uncleared) in list(lasting.items()):
            for check, finding in list(uncleared.items()):
                if _clears(run, check, finding):
                    del uncleared[check]
                elif check not in seen.get(key, ()) and (unseen := _unseen(run, check, finding)):
                    uncleared[check] = finding._replace(devices=unseen)
            failure.devices = frozenset(uuid for finding in uncleared.values() for uuid in finding.devices)
            if not uncleared:
                failure.ended = number
                del lasting[key]
    return sorted(_grouped(found, changes), key=lambda each: (-each.began, each.cause))


def _findings(run: Run) -> dict[tuple[str, str], dict[str, Finding]]:
    """By cause and node, and then by check."""
    seen: dict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    for check, outcome in run.checks.items():
        for finding in outcome.findings:
            first = seen[finding.cause, finding.node].setdefault(check, finding)
            if first is not finding:
                both = first.devices | finding.devices
                merged = first._replace(devices=both, is_waived=first.is_waived and finding.is_waived)
                seen[finding.cause, finding.node][check] = merged
    return seen


def _clears(run: Run, check: str, finding: Finding) -> bool:
    """Whether the run looked where the problem was, and did not find it. A busy or unsampled node proves nothing."""
    outcome = run.checks.get(check)
    if not outcome or not run.reached(finding.node):
        return False
    nodes = {each.node for each in outcome.findings if each.cause == finding.cause}
    if finding.node in nodes:
        return False
    if not finding.node:
        return outcome.status == "passed"
    if outcome.looked_at is None:  # it may have failed before it came to this cause
        return outcome.status == "passed" or (bool(nodes) and not outcome.has_gaps)
    if devices := _still_there(run, finding):
        return devices <= outcome.looked_at
    may_be_hidden = any(each.node in (finding.node, "") and not each.is_waived for each in outcome.findings)
    return finding.node in outcome.looked_at and not may_be_hidden


def _unseen(run: Run, check: str, finding: Finding) -> frozenset[str]:
    """Those of an earlier finding's devices that the check did not look at this time."""
    looked_at = run.checks[check].looked_at if check in run.checks else frozenset()
    return frozenset() if looked_at is None else _still_there(run, finding) - looked_at


def _still_there(run: Run, finding: Finding) -> frozenset[str]:
    """A run that held all of a node's devices shows which were replaced, or renamed by a new layout."""
    held = [each for each in run.devices if each.node == finding.node] if finding.devices else []
    if 0 < run.offered.get(finding.node, 0) <= len(held):
        return finding.devices & {name for each in held for name in (each.uuid, each.card)}
    return finding.devices


def _last_good(runs: list[Run], began: int, by_check: dict[str, Finding]) -> int | None:
    for number in reversed(range(began)):
        if any(_clears(runs[number], check, finding) for check, finding in by_check.items()):
            return number
    return None


def _grouped(failures: list[Failure], changes: list[list[Change]]) -> list[Failure]:
    alike = defaultdict(list)
    for each in failures:
        alike[each.cause, each.began, each.last_good, each.last_seen, each.ended, each.is_waived].append(each)
    grouped = []
    for group in alike.values():
        first, nodes = group[0], sorted(each.nodes[0] for each in group if each.nodes[0])
        since = first.began if first.last_good is None else first.last_good + 1
        checks = {check for each in group for check in each.checks}
        devices = frozenset(uuid for each in group for uuid in each.devices)
        changed = concerning(nodes, changes[since : first.began + 1])
        grouped.append(replace(first, nodes=nodes, checks=checks, devices=devices, changes=changed))
    return grouped
