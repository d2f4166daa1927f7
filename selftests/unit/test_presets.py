import re

import pytest

from gpuproof.plugin.scope import checks_in
from gpuproof.site import load_site
from gpuproof.site.perf import Perf
from gpuproof.site.presets import PRESETS, SAMPLED
from selftests.harness import ROOT, gpuproof


def under(preset, folder, text="", *overrides):
    file = folder / "site.yaml"
    file.write_text(f"context: any\n{text}")
    site = load_site(file, PRESETS[preset].applied(file, list(overrides)))
    return site, PRESETS[preset].reductions(file, site, list(overrides))


def test_the_source_names_only_checks_and_keys_that_exist():
    named = [each for file in ROOT.glob("src/**/*.py") for each in re.findall(r'"(tests/[\w/.:]+)"', file.read_text())]
    checks = checks_in(ROOT)

    assert set(PRESETS["smoke"].leaves_out) < set(named)
    assert [each for each in named if not any(check.startswith(each) for check in checks)] == []
    assert set(SAMPLED) == {name for name, section in Perf() if hasattr(section, "sample")}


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
