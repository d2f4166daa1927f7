"""Courses on the sandbox, with real kernels."""

import nbformat

from selftests.harness import ROOT, gpuproof, run, settings

COURSES = "tests/scale/test_courses.py"
DATA = {"namespace": "courses", "env": {"DATA": "/data"}, "volumes": [{"claim": "datasets", "path": "/data"}]}


def lab(folder, name, *sources):
    file = folder / f"{name}.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), file)
    return str(file)


def by_course(outcome):
    return {check["id"].partition("[")[2].rstrip("]"): check for check in outcome.results["checks"]}


def record_of(check, kind):
    (record,) = (record for record in check["records"] if record["kind"] == kind)
    return record


def test_each_course_of_a_slot_gets_its_own_verdict_on_any_worker(healthy, tmp_path):
    writes = lab(tmp_path, "writes", "import os; os.mkdir('results')", "open('/data/new', 'w')", "x = 1")
    courses = [
        {"name": "good", "students": 2, "notebook": f"{ROOT}/examples/courses/labs/lab1.ipynb", **DATA},
        {"name": "writes", "students": 3, "claim": "none", "notebook": writes, **DATA},
        {"name": "dies", "students": 1, "claim": "none", "notebook": lab(tmp_path, "dies", "import os; os._exit(1)")},
        {"name": "typo", "students": 1, "image": "pytroch"},
        *({"name": name, "students": 10, "slot": "later"} for name in ("large", "larger")),
    ]
    outcome = healthy.run(tmp_path / "out", COURSES, "-n", "2", *settings(courses=courses)).expect("failed")

    checks = by_course(outcome)
    assert {name: [problem["cause"] for problem in check["problems"]] for name, check in checks.items()} == {
        "good": [],
        "writes": ["lab-failed"],
        "dies": ["kernel-died"],
        "typo": ["unknown-image"],
        "large": ["courses-compete"],
        "larger": ["courses-compete"],
    }
    assert checks["good"]["status"] == "passed", outcome.output
    assert "3 of 3 notebooks met OSError in cell 2 (open('/data/new', 'w')) of writes.ipynb" in outcome.output
    good = record_of(checks["good"], "course")
    assert (good["finished"], good["started_with"]) == (2, {"writes": 3, "dies": 1, "typo": 0})
    assert [(cell["alone"] is not None, cell["together"]["count"]) for cell in good["cells"]] == [(True, 2)] * 5
    assert "deletionTimestamp" not in healthy.items("/api/v1/namespaces/courses/persistentvolumeclaims")[0]["metadata"]


def test_a_course_that_is_selected_alone_starts_with_its_slot_on_a_hub(sandbox_with, tmp_path):
    shell_line = "printed = !python -c 'print(6 * 7)'\nassert printed == ['42'], printed"
    once = lab(tmp_path, "once", "import os; os.mkdir('results')", shell_line)
    courses = [
        {"name": "vision", "students": 2, "notebook": once},
        {"name": "statistics", "students": 2, "profile": "cpu", "claim": "none"},
        {"name": "ignored", "students": 2, "profile": "cpu", "claim": "none", "env": {"NOT_IN": "the profile"}},
    ]
    sandbox = sandbox_with(platform="jupyterhub")
    outcome = sandbox.run(tmp_path / "out", COURSES, "-k", "vision", *settings(courses=courses)).expect("incomplete")

    (check,) = by_course(outcome).values()
    record = record_of(check, "course")
    assert (record["finished"], record["started_with"]) == (2, {"statistics": 2, "ignored": 0})
    assert check["reasons"] == [
        "the slot was not at full size: 0 of the 2 notebooks of ignored started; select its check to see why"
    ]


def test_doctor_accepts_the_example(healthy):
    done = gpuproof("doctor", "--site", healthy.site, f"--set=courses={ROOT}/examples/courses/site.yaml")

    assert "the slot monday-10: the devices, nodes and quotas have room for the 16 notebooks" in done.stdout
    assert "vision: the volume datasets would be mounted read-only" in done.stdout
    assert done.returncode == 0, done.stdout


def test_a_damaged_lab_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "lab.ipynb").write_text('{"cells": [')
    courses = settings(courses=[{"name": "a", "students": 1, "notebook": "lab.ipynb"}])
    outcome = run(tmp_path / "out", "--sandbox", *courses, cwd=tmp_path)

    assert (outcome.status, "lab.ipynb: this is not a whole notebook" in outcome.output) == (4, True), outcome.output
    assert "Starting the sandbox" not in outcome.output
