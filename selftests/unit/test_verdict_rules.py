"""The verdict's rules, as properties of any sequence of pytest's reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuproof.core.outcome import Problem
from gpuproof.plugin.verdicts import Verdicts
from gpuproof.report.results import Check, Results

NAMES = ("a", "b")
WHOLE_PASS = [("setup", "passed"), ("call", "passed"), ("teardown", "passed")]
STATUSES = st.sampled_from(["passed"] * 6 + ["failed", "not verified", "not applicable"])


def report(name, worker, when, status):
    """With no status, it is what xdist makes up for a dead worker."""
    made = pytest.TestReport(name, (name, 0, name), {}, "passed", None, when, worker_id=worker)
    if status:
        problems = [Problem("slow-gpu", "it is slow")] * (status == "failed")
        reasons = ["why"] * status.startswith("not")
        made.gpuproof_check = Check(id=name, status=status, problems=problems, reasons=reasons).model_dump_json()
    return made


@st.composite
def attempts(draw):
    """Whole, or with phases left out as by --setup-only, an interruption or a dead worker."""
    whens = draw(
        st.sampled_from([("setup", "call", "teardown")] * 4 + [("setup", "teardown"), ("setup", "call"), ("setup",)])
    )
    phases = [(when, draw(STATUSES)) for when in whens]
    return draw(st.sampled_from(NAMES)), phases + [("???", None)] * (whens[-1] != "teardown" and draw(st.booleans()))


@st.composite
def runs(draw):
    """Each worker's attempts, and their reports in any order that keeps each worker's own."""
    by_worker = draw(st.lists(st.lists(attempts(), max_size=3), max_size=3))
    queues = [
        [report(name, worker, *phase) for name, phases in made for phase in phases]
        for worker, made in enumerate(by_worker)
    ]
    turns = draw(st.permutations([worker for worker, queue in enumerate(queues) for _ in queue]))
    return [attempt for made in by_worker for attempt in made], [queues[worker].pop(0) for worker in turns]


def judged(reports):
    verdicts = Verdicts()
    verdicts.announce(Check(id=name) for name in NAMES)
    for each in reports:
        verdicts.add(each)
    return Results(run_id="r", simulated=False, gpuproof="0", started="", unfinished=None, checks=verdicts.checks())


@given(runs())
def test_a_check_passes_only_if_its_body_ran_and_every_attempt_ended_well(run):
    made, reports = run
    for check in judged(reports).checks:
        own = [phases for name, phases in made if name == check.id]
        applying = [
            phases for phases in own if "not applicable" not in (dict(phases)["setup"], dict(phases).get("call"))
        ]
        is_clean = all(
            phases[-1][0] == "teardown" and {status for _, status in phases} <= {"passed", "not applicable"}
            for phases in own
        )
        assert (check.status == "passed") == (
            is_clean and bool(applying) and all(each == WHOLE_PASS for each in applying)
        )


@given(runs())
def test_a_check_fails_exactly_when_some_phase_did_and_keeps_its_problem(run):
    made, reports = run
    for check in judged(reports).checks:
        has_failed = any(status == "failed" for name, phases in made if name == check.id for _, status in phases)
        assert (check.status == "failed", len(check.problems)) == (has_failed, int(has_failed))


@given(runs())
def test_later_passes_never_mend_a_check_that_was_attempted(run):
    made, reports = run
    passes = [report(name, worker, *phase) for name in NAMES for worker in (0, 9) for phase in WHOLE_PASS]
    for before, after in zip(judged(reports).checks, judged(reports + passes).checks, strict=True):
        if before.status in ("failed", "not verified") and before.id in dict(made):
            assert after.status == before.status


@given(runs())
def test_the_verdict_follows_the_worst_check_and_what_is_not_verified_says_why(run):
    results = judged(run[1])
    statuses = {check.status for check in results.checks}

    is_proven = "passed" in statuses and "not verified" not in statuses
    assert results.judge() == ("failed" if "failed" in statuses else "passed" if is_proven else "incomplete")
    assert all(check.reasons for check in results.with_status("not verified"))


@given(st.integers(0, 6))
def test_a_run_that_is_cut_short_anywhere_does_not_pass(length):
    reports = [report(name, 0, *phase) for name in NAMES for phase in WHOLE_PASS]

    assert judged(reports[:length]).judge() == ("passed" if length == 6 else "incomplete")
