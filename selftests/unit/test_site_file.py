import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuproof.outcome import InputError
from gpuproof.site import load_site
from gpuproof.site.values import parse_duration, show_duration
from selftests.harness import ROOT, gpuproof

CLEAN = "context: campus\nscale:\n  notebooks: 50\n  ready_p90: 1h30m\nnotebooks:\n  platform: kubeflow\n"


def load(tmp_path, content, *overrides):
    path = tmp_path / "site.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_site(path, overrides)


def test_the_example_loads():
    assert load_site(ROOT / "examples/site.yaml").scale.phase_limits["cold_pull"].max == 300


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("scale", "Scale").replace("ready_p90", "READY-P90").replace("kubeflow", "Kubeflow"),
        "---\n" + CLEAN + "perf:\n",
        CLEAN.replace(" ", "\xa0"),
    ],
    ids=["bom", "utf-16", "crlf", "blank-lines", "letter-case", "empty-section", "no-break-spaces"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, tmp_path):
    site = load(tmp_path, saved)

    assert site == load(tmp_path, CLEAN)
    assert (site.scale.notebooks, site.scale.ready_p90, site.notebooks.platform) == (50, 5400, "kubeflow")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (
            CLEAN.replace("  notebooks", "  notbooks"),
            "site.yaml:3: unknown key 'scale.notbooks'; the nearest valid key is 'scale.notebooks'",
        ),
        (CLEAN + "max_gpus: 3\n", "site.yaml:7: unknown key 'max_gpus'; the nearest valid key is 'limits.max_gpus'"),
        (CLEAN.replace("50", "many"), "site.yaml:3: scale.notebooks: Input should be a valid integer"),
        (CLEAN.replace("50", "true"), "site.yaml:3: scale.notebooks:"),
        (CLEAN.replace("50", "0"), "site.yaml:3: scale.notebooks: Input should be greater than or equal to 1"),
        (CLEAN.replace("1h30m", "90"), "site.yaml:4: scale.ready_p90: expected a duration with its unit"),
        (CLEAN + "Scale: {}\n", "site.yaml:7: the key 'Scale' is given twice"),
        (CLEAN.replace("  notebooks", "\tnotebooks"), "not tabs"),
        (CLEAN + "inventory:\n  - product: A100\n", "site.yaml:8: the key 'inventory.0.nodes' is required"),
        (CLEAN + "version: 2\n", "reads site files of version 1"),
        (CLEAN + "kubeconfig: absent\n", "site.yaml:7: kubeconfig: there is no file"),
        (CLEAN + "namespace: ../secrets\n", "site.yaml:7: namespace:"),
        (CLEAN + "---\ncontext: other\n", "site.yaml:7: not valid YAML"),
        ("namespace: gpuproof\n", "the current context is never assumed"),
        ("", "must hold 'key: value' lines"),
        ("name: caf\xe9\n".encode("latin-1"), "site.yaml:1: this is not UTF-8"),
        ("#" * (2 << 20), "at most 1 MiB"),
        ("a: &a [*a]\n", "levels"),
        (
            "a: &a [1]\n" + "".join(f"{b}: &{b} [{f'*{a},' * 20}]\n" for a, b in zip("abcdef", "bcdefg", strict=True)),
            "values",
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused_with_the_reason(content, says, tmp_path):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, content)

    assert says in str(refusal.value)


def test_values_mean_what_was_typed(tmp_path):
    site = load(tmp_path, "context: no\nscale: {pods: 010}\nnotebooks: {images: [1.10]}\n")

    assert (site.context, site.scale.pods, site.notebooks.images) == ("no", 10, ["1.10"])


def test_overrides_win_and_are_named_when_wrong(tmp_path):
    site = load(
        tmp_path, CLEAN, "scale.notebooks=7", "limits.exclude_nodes=[a, b]", "scale.claim=nvidia.com/mig-1g.5gb"
    )
    assert (site.scale.notebooks, site.limits.exclude_nodes) == (7, ["a", "b"])
    assert site.scale.claim.resource == "nvidia.com/mig-1g.5gb"

    with pytest.raises(InputError, match=r"--set scale\.pod=7: unknown key 'scale\.pod'.*'scale\.pods'"):
        load(tmp_path, CLEAN, "scale.pod=7")


@given(st.text(alphabet="context:scale-[]{}&*!|>'\"#%?, \n\t01", max_size=60))
def test_any_text_loads_or_is_refused_plainly(text):
    try:
        site = load_site(ROOT / "site.yaml", text=text)
    except InputError as refusal:
        assert "site.yaml" in str(refusal)  # noqa: PT017
    else:
        assert site.context


@given(st.integers(0, 10**6))
def test_a_shown_duration_reads_back(seconds):
    assert parse_duration(show_duration(seconds)) == seconds


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--site", "absent.yaml"],
        ["run", "--site", "site.yaml"],
        ["run"],
        ["run", "--sandbox", "--set", "scale.notbooks=1"],
        ["run", "--sandbox", "--fault", "gremlins"],
        ["run", "--sandbox", "tests/absent"],
        ["doctor", "--site", "site.yaml"],
        ["doctor"],
        ["cleanup", "--site", "site.yaml", "--older-than", "3"],
        ["cleanup", "--site", "site.yaml", "--run", ""],
        ["report", "."],
        ["workload", "absent"],
        ["sandbox", "up", "--dir", "."],
    ],
    ids=" ".join,
)
def test_bad_input_exits_4_and_touches_nothing(arguments, tmp_path):
    (tmp_path / "site.yaml").write_text("contxt: campus\n")
    done = gpuproof(*arguments, cwd=tmp_path)

    assert (done.returncode, done.stderr[:7]) == (4, "ERROR: "), done.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"site.yaml": "contxt: campus\n"}
