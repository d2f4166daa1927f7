import inspect
import re

import pytest

from gpuproof.core.shipped import shipped_checks
from gpuproof.plugin.scope import checks_in
from gpuproof.preflight import estimate, fabric
from gpuproof.site import load_site
from gpuproof.site.perf import Perf
from gpuproof.site.presets import PRESETS, SAMPLED
from selftests.harness import ROOT, gpuproof
from selftests.unit.site_folder import SiteFolder

# How release c3e4cab chose each preset's checks: the beginnings of the ids it left out, and of those it kept anyway.
RELEASED = {
    "smoke": (
        (
            *("tests/scale/", "tests/perf/", "tests/functional/test_audit.py", "tests/functional/test_idle_alert.py"),
            "tests/functional/test_telemetry.py::test_metrics_follow",
        ),
        (
            *("tests/perf/test_workloads.py::test_matmul", "tests/perf/test_health.py::test_cards_are_healthy"),
            "tests/perf/test_xid.py",
        ),
    ),
    "nightly": (("tests/scale/test_steps.py", "tests/perf/test_packing.py", "tests/perf/test_storage.py"), ()),
    "semester": ((), ()),
}
OWN_CHECKS = """
import pytest
def test_unmarked(): pass
@pytest.mark.smoke
def test_quick(): pass
@pytest.mark.nightly
@pytest.mark.whole_fleet
@pytest.mark.parametrize("size", [1])
def test_slow(size): pass
@pytest.mark.semester
def test_rare(): pass
"""


@pytest.fixture
def folder(pytester, api, monkeypatch):
    return SiteFolder(pytester, api, monkeypatch)


def under(preset, folder, text="", *overrides):
    file = folder / "site.yaml"
    file.write_text(f"context: any\n{text}")
    site = load_site(file, PRESETS[preset].applied(file, list(overrides)))
    return site, PRESETS[preset].reductions(file, site, list(overrides))


def test_the_source_names_only_checks_and_keys_that_exist():
    named = [each for file in ROOT.glob("src/**/*.py") for each in re.findall(r'"(tests/[\w/.:]+)"', file.read_text())]
    checks = checks_in(ROOT)
    costed = re.findall(r'"(test_\w+)"', inspect.getsource(estimate) + inspect.getsource(fabric))
    functions = [check.partition("::")[2] for check in checks]

    assert {functions.count(name) for name in costed} == {1}
    assert [each for each in named if not any(check.startswith(each) for check in checks)] == []
    assert set(SAMPLED) == {name for name, section in Perf() if hasattr(section, "sample")}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_its_marker_and_its_estimate_take_the_checks_of_the_first_release(preset, folder):
    (left_out, kept), marked = RELEASED[preset], shipped_checks(ROOT)
    expected = [name for name in checks_in(ROOT) if not name.startswith(left_out) or name.startswith(kept)]
    in_order = sorted(expected, key=lambda name: "runs_last" in marked[name])

    assert folder.listed(f"--preset={preset}") == folder.listed("-m", preset) == in_order
    assert [name for name, markers in shipped_checks(ROOT).items() if PRESETS[preset].includes(markers)] == expected


def test_the_scale_and_perf_checks_take_the_whole_fleet(folder):
    assert folder.listed("-m", "whole_fleet") == folder.listed("tests/perf", "tests/scale", "-m", "not runs_last")
    assert folder.listed("-m", "at_scale") == folder.listed("tests/perf/test_storage.py", "tests/scale")


@pytest.mark.parametrize(("preset", "count"), [("smoke", 2), ("nightly", 3), ("semester", 4)])
def test_a_sites_own_check_joins_a_preset_by_its_marker(preset, count, folder):
    folder.write({"test_own.py": OWN_CHECKS})
    expected = [f"test_own.py::test_{name}" for name in ("unmarked", "quick", "slow[1]", "rare")][:count]

    assert folder.listed(".", f"--preset={preset}") == folder.listed(".", "-m", preset) == expected


def test_a_run_records_each_checks_markers_and_deselects_what_the_preset_leaves_out(folder):
    hook = "def pytest_deselected(items): print('deselected:', *[item.name for item in items])"
    folder.write({"test_own.py": OWN_CHECKS, "conftest.py": hook})
    outcome = folder.pytest("--preset=nightly").expect("passed")

    assert [check["markers"] for check in outcome.results["checks"]] == [
        *[["smoke", "nightly", "semester"]] * 2,
        ["nightly", "semester", "whole_fleet"],
    ]
    assert "deselected: test_rare" in outcome.output
    assert outcome.results["scope"]["left_out"][-1] == "test_own.py::test_rare"


def test_a_preset_narrows_samples_and_semester_lifts_them(tmp_path):
    nightly, _ = under("nightly", tmp_path, "perf: {burn: {sample: 1}}")
    semester, reductions = under("semester", tmp_path, "perf: {burn: {sample: 1}}")

    assert (nightly.perf.burn.sample, nightly.perf.wide_deep.sample, nightly.perf.matmul.sample) == (1, 3, None)
    assert (semester.perf.burn.sample, reductions) == (None, [])


@pytest.mark.parametrize(
    ("text", "overrides", "says"),
    [
        ("", ["Scale.Notebooks=199"], "Scale.Notebooks=199"),
        ("", ["scale={notebooks: 5}"], "departs from the site file"),
        ("", ["notebooks.platform=none"], "notebooks.platform=none"),
        ("", ["perf.matmul.sample=1"], "sampled for matmul"),
        ("limits: {exclude_nodes: [gpu-7]}", [], "gpu-7"),
        ("perf: {baselines: ours.yaml}", ["perf.baselines="], "perf.baselines="),
        ("device: cpu", [], "CPU"),
        ("monitoring: {quick: {enabled: true}}", [], "copy of the alert"),
    ],
)
def test_semester_allows_no_reduction(text, overrides, says, tmp_path):
    assert says in " ".join(under("semester", tmp_path, text, *overrides)[1])
    assert under("nightly", tmp_path, text, *overrides)[1] == []


def test_more_students_or_patience_is_no_reduction(tmp_path):
    assert under("semester", tmp_path, "", "scale.notebooks=250", "timeouts.ready=1h")[1] == []


def test_an_unknown_preset_is_refused_before_anything_starts(tmp_path):
    refused = gpuproof("run", "--sandbox", "--preset=weekly", cwd=tmp_path)

    assert (refused.returncode, refused.stdout) == (4, "")
    assert "choose from smoke, nightly, semester" in refused.stderr
