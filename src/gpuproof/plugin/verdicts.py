"""Turns pytest's reports into each check's status. A pass is earned, and nothing erases a failure."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pytest

from gpuproof.report.results import Check, Status

OBJECTIONS: tuple[Status, ...] = ("failed", "not verified")  # the first wins
NEVER_ENDED = "the run ended before this check did"
NEVER_RAN = "its body did not run, as under --setup-only or --setup-plan"
WORKER_DIED = "trouble on the runner: the process that ran it died [unfinished]"


@dataclass
class Attempt:
    """One attempt at a check, from its set-up to its teardown."""

    worker: object
    phases: list[tuple[str, Status]] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return any(when == "teardown" for when, _ in self.phases)

    @property
    def applies(self) -> bool:
        return not any(status == "not applicable" and when != "teardown" for when, status in self.phases)

    @property
    def shortfall(self) -> str | None:
        """What it lacks for a pass, even if none of its phases objected."""
        if not self.has_ended:
            return NEVER_ENDED
        has_run = {(when, "passed") for when in ("setup", "call", "teardown")} <= set(self.phases)
        return NEVER_RAN if self.applies and not has_run else None


class Verdicts:
    """Gathers each check's attempts, by reruns or by several workers, and lets the worst one count."""

    def __init__(self) -> None:
        self._announced: dict[str, Check] = {}
        self._found: dict[str, list[Check]] = {}
        self._attempts: dict[str, list[Attempt]] = {}
        self._names: dict[str, str] = {}  # each check's id, by pytest's

    def announce(self, checks: Iterable[Check]) -> None:
        for check in checks:
            self._announced.setdefault(check.id, check)

    def could_not_load(self, name: str, why: str) -> None:
        self._keep(Check(id=name, reasons=[f"it could not be loaded: {why}"]))

    def add(self, report: pytest.TestReport) -> str:
        """Return the check's id. A report without the recorder's findings is xdist's, about a dead worker."""
        if not (attached := getattr(report, "gpuproof_check", None)):
            return self._keep(Check(id=self._names.get(report.nodeid, report.nodeid), reasons=[WORKER_DIED]))
        found, worker = Check.model_validate_json(attached), getattr(report, "worker_id", None)
        self._names[report.nodeid] = found.id
        attempts = self._attempts.setdefault(found.id, [])
        attempt = next((each for each in reversed(attempts) if each.worker == worker), None)
        if report.when == "setup" or not attempt or attempt.has_ended:
            attempts.append(attempt := Attempt(worker))
        attempt.phases.append((report.when, found.status))
        return self._keep(found)

    def of(self, name: str) -> Check:
        found, attempts = self._found.get(name, []), self._attempts.get(name) or [Attempt(None)]
        objections = [each.status for each in found if each.status in OBJECTIONS]
        shortfalls = [] if objections else [each.shortfall for each in attempts if each.shortfall]
        earned: Status = "passed" if any(each.applies for each in attempts) else "not applicable"
        return self._announced[name].model_copy(
            update={
                "status": min(objections, key=OBJECTIONS.index, default="not verified" if shortfalls else earned),
                "seconds": sum(each.seconds for each in found),
                "waited_seconds": sum(each.waited_seconds for each in found),
                "waived": list({repr(waived): waived for each in found for waived in each.waived}.values()),
                "reason_nodes": {why: nodes for each in found for why, nodes in each.reason_nodes.items()},
                "problems": list({repr(problem): problem for each in found for problem in each.problems}.values()),
                "reasons": list(dict.fromkeys([*(reason for each in found for reason in each.reasons), *shortfalls])),
                "notes": list(dict.fromkeys(note for each in found for note in each.notes)),
                "records": [record for each in found for record in each.records],
                "evidence": list(dict.fromkeys(file for each in found for file in each.evidence)),
                "excerpts": {file: text for each in found for file, text in each.excerpts.items()},
            }
        )

    def checks(self) -> list[Check]:
        return [self.of(name) for name in self._announced]

    def _keep(self, found: Check) -> str:
        self.announce([Check(id=found.id)])
        self._found.setdefault(found.id, []).append(found)
        return found.id
