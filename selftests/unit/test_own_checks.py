"""A site's own checks and workloads, beside the shipped ones."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from gpuproof.cli.run import under_root
from gpuproof.core.outcome import InputError
from selftests.harness import ROOT, run, settings
from selftests.unit.site_folder import SiteFolder, statuses

INVENTORY = "tests/functional/test_inventory.py::test_gpus_match_the_inventory"
OWN_WORKLOADS = "tests/perf/test_workloads.py::test_own_workloads_are_fast"
UPSTREAM = "tests/perf/test_workloads.py::test_upstream_cpu_workloads_are_fast"
WORKLOADS = settings(
    perf__workloads=[{"name": name, "command": "true", "pattern": "(.)", "unit": "s"} for name in ("fetch", "solve")]
)
REPOSITORY = {
    "conftest.py": """
import pytest
from fixtures.courses import COURSE
def pytest_addoption(parser): parser.addoption("--term", default="autumn")
@pytest.fixture
def course(site, pytestconfig): return COURSE, site.namespace, pytestconfig.option.term
""",
    "fixtures/__init__.py": "",
    "fixtures/courses.py": "COURSE = 'vision'",
    "tests/test_course.py": """
import pytest
@pytest.mark.ours
def test_course(course): assert course == ("vision", "gpuproof", "spring")
""",
    "tests/functional/test_inventory.py": "def test_gpus_match_the_inventory(): pass",
}
PACKAGES = {"tests/__init__.py": "", "tests/functional/__init__.py": ""}
INI = {"pytest.ini": "[pytest]\naddopts = --strict-markers --term=spring\nmarkers = ours"}
TOML = {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--strict-markers --term=spring'\nmarkers = ['ours']"}
THEIRS = {f"./{INVENTORY}": "passed", "tests/test_course.py::test_course": "passed"}
SOME_CHECKS = """
import pytest
@pytest.mark.parametrize("size", [1, 2])
def test_sizes(size): pass
class TestCourse:
    def test_data(self): pass
"""


@pytest.fixture
def folder(pytester, api, monkeypatch):
    return SiteFolder(pytester, api, monkeypatch)


@pytest.mark.parametrize("layout", [INI, TOML | PACKAGES], ids=["pytest.ini", "pyproject.toml and packages"])
def test_a_repository_keeps_its_conftest_configuration_and_packages(layout, folder):
    folder.write(REPOSITORY | layout)
    alone, beside_ours = folder.pytest(), folder.run(OWN_WORKLOADS, "./tests")

    assert statuses(alone.expect("passed")) == THEIRS
    assert statuses(beside_ours.expect("passed")) == THEIRS | {OWN_WORKLOADS: "not applicable"}
    assert INVENTORY in beside_ours.results["scope"]["left_out"]


def test_an_id_is_the_same_however_the_check_is_selected_and_selects_it_again(folder):
    folder.write(REPOSITORY | INI)
    ours, course = f"./{INVENTORY}", "tests/test_course.py::test_course"

    assert folder.listed(folder.path / "tests") == folder.listed(ours, course) == [ours, course]
    assert folder.listed(ours, INVENTORY) == [ours, INVENTORY]
    assert folder.listed("./tests", "tests/functional", "-k", "inventory", "--deselect", INVENTORY) == [ours]


def test_a_bare_path_means_the_shipped_checks_if_they_have_it(folder, capsys):
    folder.write(REPOSITORY)

    assert under_root(["tests", "./tests", "tests/test_course.py", "-k", "tests", "--ignore=tests/perf"], ROOT) == [
        *("gpuproof:tests", "./tests", "tests/test_course.py", "-k", "tests"),
        f"--ignore={ROOT}/tests/perf",
    ]
    assert capsys.readouterr().err == ""
    under_root(["tests"], ROOT)
    assert "For those in this folder, write ./tests" in capsys.readouterr().err
    with pytest.raises(InputError, match="neither the suite nor this folder has tests/absent"):
        under_root(["tests/absent"], ROOT)


def test_a_check_that_returns_false_fails_and_a_failure_names_its_check(folder):
    checks = "def test_no(site): return not site.namespace\ndef test_yes(): return True\ndef test_sum(): assert 0"
    folder.write({"test_own.py": checks})
    outcome = folder.run("test_own.py").expect("failed")

    assert list(statuses(outcome).values()) == ["failed", "passed", "failed"]
    assert "\nFAILED\n  test_no failed: it returned False [assertion]" in outcome.output
    assert "\n  test_sum failed: assert 0 [assertion]" in outcome.output


def test_under_pytest_a_path_that_exists_is_the_sites(folder):
    folder.write(REPOSITORY | INI)

    assert statuses(folder.pytest("tests", OWN_WORKLOADS)) == THEIRS | {OWN_WORKLOADS: "not applicable"}


def test_with_no_selector_nothing_of_this_folder_is_loaded(folder):
    folder.write(dict.fromkeys([*REPOSITORY, *INI], "raise SystemExit('the wrong files were loaded')"))

    assert INVENTORY in folder.listed()


def test_a_sites_fixtures_and_naming_rules_do_not_change_the_shipped_checks(folder):
    folder.write(
        {
            "pytest.ini": "[pytest]\npython_files = check_*.py\npython_functions = check_",
            "conftest.py": "import pytest, unittest.mock\n@pytest.fixture\n"
            "def survey(): return lambda name: unittest.mock.Mock(unsafe=True)",
            "checks/check_own.py": "def check_own(survey): survey('matmul').assert_healthy()",
        }
    )
    matmul = "tests/perf/test_workloads.py::test_matmul_is_right_and_fast"

    assert statuses(folder.run("checks", matmul)) == {
        "checks/check_own.py::check_own": "passed",
        matmul: "not verified",
    }


def test_an_installed_copy_inside_the_repository_works_with_workers(folder):
    installed = folder.path / ".venv/site-packages/gpuproof"
    shutil.copytree(ROOT / "src/gpuproof", installed)
    for name in ("tests", "fixtures"):
        shutil.copytree(ROOT / name, installed / "suite" / name)
    for name in ("conftest.py", "pytest.ini"):
        shutil.copy(ROOT / name, installed / "suite")
    folder.write(REPOSITORY | INI | PACKAGES)
    selection = ["./tests", "tests/perf", "-k", "course or (own_workloads and not solve and not packages)"]
    environment = os.environ | {"PYTHONPATH": str(installed.parent)}
    outcome = run(folder.path / "out", "--site", folder.api.site_file, *selection, *WORKLOADS, "-n1", env=environment)

    assert statuses(outcome.expect("incomplete")) == {
        "tests/test_course.py::test_course": "passed",
        f"{OWN_WORKLOADS}[fetch]": "not verified",
    }
    assert {f"{OWN_WORKLOADS}[solve]", f"./{INVENTORY}", INVENTORY} < set(outcome.results["scope"]["left_out"])
    assert list(json.loads((folder.path / ".pytest_cache/v/cache/lastfailed").read_text())) == [
        f"{OWN_WORKLOADS}[fetch]"
    ]


def test_installing_adds_no_pytest_plugin_and_the_command_does_not_import_pytest():
    imports = "import sys, gpuproof.cli; sys.exit('pytest' in sys.modules)"

    assert [each for each in entry_points(group="pytest11") if "gpuproof" in each.value] == []
    assert subprocess.run([sys.executable, "-c", imports]).returncode == 0


def test_each_listed_workload_is_a_check_that_the_released_id_selects(folder):
    upstream = settings(perf__upstream__names=["npb-is", "npb-ep"])

    assert folder.listed(OWN_WORKLOADS, UPSTREAM, *WORKLOADS, *upstream) == [
        *(f"{OWN_WORKLOADS}[fetch]", f"{OWN_WORKLOADS}[solve]"),
        *(f"{UPSTREAM}[npb-is]", f"{UPSTREAM}[npb-ep]"),
    ]


def test_with_no_workload_listed_the_released_ids_do_not_apply(folder):
    checks = folder.run(OWN_WORKLOADS, UPSTREAM).expect("incomplete").results["checks"]

    assert [(each["id"], each["status"], each["reasons"]) for each in checks] == [
        (name, "not applicable", ["the site file lists none"]) for name in (OWN_WORKLOADS, UPSTREAM)
    ]


@pytest.mark.parametrize(
    ("arguments", "left_out"),
    [
        (["own"], []),
        (["own", "-k", "not solve"], [f"{OWN_WORKLOADS}[solve]"]),
        (["own", "-m", "not extra"], ["own/test_b.py::test_extra"]),
        (["own", "--deselect=own/test_a.py::test_sizes[2]"], ["own/test_a.py::test_sizes[2]"]),
        (["own/test_a.py::test_sizes[1]"], ["own/test_a.py::test_sizes[2]", "own/test_a.py::TestCourse"]),
        (["own", "--ignore=own/test_b.py"], ["own/test_b.py"]),
        (["own", "--ignore-glob=*_b.py"], ["own/test_b.py"]),
    ],
    ids=lambda words: " ".join(words),
)
def test_any_check_that_is_left_out_reduces_a_semester(arguments, left_out, folder):
    extra = "import pytest\n@pytest.mark.extra\ndef test_extra(): pass"
    folder.write({"own/test_a.py": SOME_CHECKS, "own/test_b.py": extra, "pytest.ini": "[pytest]\nmarkers = extra"})
    folder.api.site_file.write_text(
        f"{folder.api.site_file.read_text()}perf: {{workloads: {WORKLOADS[0].split('=', 2)[2]}}}"
    )
    scope = folder.run("tests", *arguments, "--preset=semester", "--setup-plan").results["scope"]

    assert scope["left_out"] == left_out
    assert scope["reductions"] == ["not every check was selected"] * bool(left_out)
