"""What the endings of each student's cells mean for a course."""

from types import SimpleNamespace as Names

import pytest

from gpuproof.core.journal import Journal
from gpuproof.courses.lab_file import Cell, Lab
from gpuproof.courses.lab_run import Attempt, LabRun
from gpuproof.fleet.devices import Placement
from gpuproof.pods.members import Member

CELL = Cell(1, "!unzip data.zip")
FINE, FAILED_LINE = {"seconds": 1}, {"seconds": 1, "failed_lines": 1, "words": "unzip data.zip (status 9)"}
ASKS = {"cause": "lab-hung", "words": "replace a.csv? [y]es, [n]o, [A]ll, [N]one, [r]ename: "}
HANGS = {"cause": "lab-hung", "words": "epoch 3"}
NO_GPU = {"cause": "no-cuda", "exception": "RuntimeError", "words": "No CUDA GPUs are available"}


def taught(alone, *together, skipped=()):
    """A course without GPUs. The first of `together` is the second run of the student who ran it alone."""
    members = [Member(f"s{n}", "cs", "main", "image", Placement.without_claim(None), n) for n in range(len(together))]
    findings, endings = {}, dict(zip(members, together, strict=True))
    cohort = Names(journal=Journal(), abandon=None, unready=dict, fail_with=findings.update)
    run = LabRun(cohort, Lab("lab.ipynb", None, "python", [CELL], list(skipped)), 60)

    def attempt(member, ending):
        return Attempt([], CELL, run._explain(member, CELL, ending)) if "cause" in ending else Attempt([ending])

    run._attempt = lambda member: attempt(member, alone)
    run.run_alone(members[0])
    run._attempt = lambda member: attempt(member, endings[member])
    run.run_together(members)
    return [finding.cause for finding in findings.values()], cohort.journal


@pytest.mark.parametrize(
    ("endings", "is_verified"),
    [
        ((FAILED_LINE, FAILED_LINE, FAILED_LINE), True),
        ((FINE, FAILED_LINE, FINE), True),
        ((FINE, FINE, FAILED_LINE), False),
        ((FAILED_LINE, FAILED_LINE, FAILED_LINE | {"failed_lines": 2}), False),
    ],
)
def test_a_shell_line_that_fails_only_in_the_class_keeps_the_course_from_passing(endings, is_verified):
    causes, journal = taught(*endings)

    (told,) = journal.notes if is_verified else journal.gaps
    assert (causes, not journal.gaps, FAILED_LINE["words"] in told) == ([], is_verified, True)


@pytest.mark.parametrize(
    ("endings", "causes"),
    [
        ((FINE, ASKS, FINE), []),
        ((FINE, HANGS, FINE), ["lab-hung"]),
        ((FINE, ASKS, ASKS), ["lab-hung"] * 2),
    ],
)
def test_only_a_second_run_that_meets_its_own_files_is_excused(endings, causes):
    assert taught(*endings)[0] == causes


def test_no_driver_is_blamed_in_a_course_that_claims_no_gpu():
    assert taught(NO_GPU, NO_GPU)[0] == ["lab-failed"]


def test_cells_that_were_left_out_are_named():
    assert taught(FINE, FINE, skipped=["cell 2"])[1].notes == ["The tag skip-execution left out cell 2."]
