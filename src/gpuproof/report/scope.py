"""What a verdict speaks for, and what it does not. Every output shows this beside the verdict."""

from collections import defaultdict
from typing import NamedTuple

from gpuproof.core.outcome import some
from gpuproof.core.records.base import Record
from gpuproof.core.records.measuring import FleetRecord, IsolationRecord, WorkloadRecord
from gpuproof.core.records.monitoring import AlertRecord
from gpuproof.report.phrases import CLASS_CHECK, count, sample_of
from gpuproof.report.problems import unverified
from gpuproof.report.results import ListedWaiver, Results


class Row(NamedTuple):
    """One line of the scope."""

    label: str
    text: str
    narrows: bool = False  # the verdict says less than a whole run's

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def qualifiers(results: Results, *, simulated: bool = True) -> list[str]:
    """The words that follow the verdict wherever it stands. A page with a banner has no need of `simulated`."""
    scope, used = results.scope, len(used_waivers(results))
    applying = {
        "simulated cluster": simulated and results.simulated,
        "partial run": scope.left_out or scope.is_partial,
        "sampled": _sampled(results),
        f"with {count(used, 'waiver')}": used,
    }
    return [words for words, applies in applying.items() if applies]


def scope_rows(results: Results) -> list[Row]:
    scope, rerun = results.scope, results.scope.rerun
    left_out = f"{count(len(scope.left_out), 'check was', 'checks were')} left out"
    has_class = scope.class_size and CLASS_CHECK not in scope.left_out
    quick = [record.name for record in results.records(AlertRecord) if record.quick]
    removal = f"remove them with gpuproof cleanup --run {results.run_id} --site FILE"
    rows = [
        Row("Unfinished", results.unfinished or "", True),
        Row("Preset", scope.preset or ""),
        *(Row(f"Not a whole {scope.preset} run", reduction, True) for reduction in scope.reductions),
        Row("Only these nodes", some(scope.nodes, 30), True),
        Row("Rerun", f"it repeats a part of run {rerun.run_id}" if rerun else "", True),
        Row("Partial run", left_out if scope.left_out else "", True),
        Row("Class size", str(scope.class_size) if has_class else ""),
        *_coverage_rows(results),
        Row("Shortened alert", f"a copy of {some(quick)} fired, not the site's own rule" if quick else "", True),
        Row("Overrides", ", ".join(scope.overrides)),
        Row("Excluded nodes", some(scope.excluded_nodes), True),
        *(Row("Not tested", nodes, True) for nodes in scope.not_tested),
        *(_split(f"Note on {remark}") for record in results.records(FleetRecord) for remark in record.remarks),
        *(_split(f"Known limit of {limit}") for limit in scope.known_limits),
        Row("No GPU computed", "workloads ran on the CPU, as the site file asks" * (scope.device == "cpu"), True),
        Row("Objects were kept", removal * scope.kept, True),
    ]
    return [row for row in dict.fromkeys(rows) if row.text]


def used_waivers(results: Results) -> list[ListedWaiver]:
    found = [*results.scope.waivers_that_are("used"), *(waiver for each in results.waived for waiver in each.waivers)]
    return list({str(waiver): waiver for waiver in found}.values())


def waiver_rows(results: Results) -> list[Row]:
    doubt = "; a whole run may still need it" * bool(why_not_whole(results))
    return [
        *(Row("Waived", str(waiver)) for waiver in used_waivers(results)),
        *(Row("Expired waiver", str(waiver)) for waiver in results.scope.waivers_that_are("expired")),
        *(Row("Unused waiver", f"{waiver}{doubt}") for waiver in results.scope.waivers_that_are("unused")),
    ]


def scope_lines(results: Results) -> list[str]:
    return [str(row) for row in [*waiver_rows(results), *scope_rows(results)]]


def why_not_whole(results: Results) -> list[str]:
    """Empty for a run that took every check to its end, on every device, as the site file has it."""
    scope, gaps = results.scope, sum(map(len, unverified(results).values()))
    reasons = {
        "it did not finish": results.unfinished,
        f"it covers only {some(scope.nodes, 3)}": scope.nodes,
        "it repeats a part of another run": scope.rerun,
        "checks were left out": scope.left_out,
        "nothing was verified": not results.with_status("passed") + results.with_status("failed"),
        "devices were sampled": _sampled(results),
        f"{count(gaps, 'check was', 'checks were')} not verified in full": gaps,
        "nodes were excluded": scope.excluded_nodes,
        # Only the semester preset tells the overrides that loosen a check from those that do not.
        "the site file was overridden": scope.overrides and scope.preset != "semester",
    }
    found = [text for text, applies in reasons.items() if applies]
    if results.verdict == "passed" and scope.preset == "semester":  # its rules have judged the rest
        return found
    return found or [row.text for row in scope_rows(results) if row.narrows]


def _sampled(results: Results) -> list[Record]:
    return [record for check in results.checks for record in check.records if sample_of(record)]


def _coverage_rows(results: Results) -> list[Row]:
    """Workloads that covered as much are named together."""
    names: dict[str, dict[str, list[str]]] = {label: defaultdict(list) for label in ("In full", "Sampled", "In part")}
    for record in results.records(WorkloadRecord):
        missed = {"busy": record.busy, "missing": record.missing, "failed": record.failed}
        why = "".join(f", {number} {state}" for state, number in missed.items() if number)
        if record.covered >= record.offered:
            names["In full"][count(record.offered, record.noun.removesuffix("s"))].append(record.name)
        else:
            covered = f"{record.covered} of {record.offered} {record.noun}{why}"
            names["Sampled" if sample_of(record) else "In part"][covered].append(record.name)
    for check in results.checks:
        for isolation in (record for record in check.records if isinstance(record, IsolationRecord)):
            covered = f"{len(isolation.timings)} {isolation.noun} on {count(isolation.nodes, 'node')}"
            extent = "Sampled" if sample_of(isolation) else "In part" if check.reasons else "In full"
            names[extent][covered].append("isolation")
    return [
        Row(
            label if label == "Sampled" else f"Measured {label.lower()}",
            "; ".join(f"{covered} ({', '.join(workloads)})" for covered, workloads in alike.items()),
            label != "In full",
        )
        for label, alike in names.items()
    ]


def _split(line: str) -> Row:
    label, _, text = line.partition(": ")
    return Row(label, text) if text else Row("Note", line)
