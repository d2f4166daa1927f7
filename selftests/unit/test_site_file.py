import codecs
from decimal import Decimal

import kubernetes.utils
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuproof.core import documents
from gpuproof.core.documents import Document
from gpuproof.core.outcome import InputError
from gpuproof.packing.demand import load_demand
from gpuproof.packing.plan import load_plan
from gpuproof.perf.baselines import load_baselines
from gpuproof.site import load_site
from gpuproof.site.values import SCALES, parse_duration, parse_quantity, show_duration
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
        codecs.BOM_UTF16_BE + CLEAN.replace(" ", "\xa0").encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("scale", "Scale").replace("ready_p90", "READY-P90").replace("kubeflow", "Kubeflow"),
        "---\n" + CLEAN + "perf:\n",
        CLEAN.replace(" ", "\xa0"),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "blank-lines", "letter-case", "empty-section", "no-break-spaces"],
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
        ((CLEAN + "\xe9: 1\n").encode("latin-1"), "site.yaml:7: this is not UTF-8"),
        (CLEAN.replace("notebooks: 50", "Ready-P90: 1m"), "site.yaml:4: the key 'ready_p90' is given twice"),
        (CLEAN + "pods: {<<: {cpu: 1, CPU: 2}}\n", "site.yaml:7: the key 'CPU' is given twice"),
        (CLEAN + "pods: {<<: [small]}\n", "site.yaml:7: << takes a mapping, or a list of mappings"),
        (CLEAN + "pods: &p\n  cpu: 1\n  colour: red\nlimits: {<<: *p}\n", "site.yaml:9: unknown key 'limits.colour'"),
        (CLEAN + "limits:\n  exclude_nodes:\n  - a\n  - B\n", "site.yaml:10: limits.exclude_nodes.1: expected lower"),
        (CLEAN + "perf: {workloads: [{pattern: '(a{99999999999})'}]}\n", "this is no regular expression"),
        (CLEAN + "inventory: [{product: a, nodes: [a, b, b], resources: {gpu: 1}}]\n", "the node b is listed twice"),
        (CLEAN + "monitoring: {pod_labels: {a b: c}}\n", "site.yaml:7: monitoring.pod_labels: a b=c is not a Kube"),
        (CLEAN + "monitoring: {pod_labels: {gpuproof.io/run: x}}\n", "gpuproof sets gpuproof.io/run itself"),
        (CLEAN + "monitoring: {pod_labels: {kueue.x-k8s.io/queue-name: q}}\n", "in the site key queue"),
        (CLEAN + "[a]: 1\n", "site.yaml:7: a key must be short, plain text"),
        (CLEAN + f"? {'k' * 2000}\n: 1\n", "site.yaml:7: a key must be short, plain text"),
        (CLEAN + "null: 1\n", "site.yaml:7: unknown key 'null'"),
        (CLEAN + 'name: "\\U00110000"\n', "site.yaml: not valid YAML"),
        (CLEAN + 'name: "\\UFFFFFFFF"\n', "site.yaml: not valid YAML"),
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


def test_drivers_and_tagged_values_stay_text(tmp_path):
    site = load(tmp_path, "context: 2027-01-31\nname: !!int 0x10\npython: ' = '\ngpus: {drivers: [580.10, 570]}\n")

    assert (site.context, site.name, site.python, site.gpus.drivers) == ("2027-01-31", "0x10", "=", ["580.10", "570"])


@pytest.mark.parametrize(
    ("merging", "expected"),
    [
        ("{<<: *a}", {"x": "a", "y": "a"}),
        ("{<<: [*a]}", {"x": "a", "y": "a"}),
        ("{<<: [*a, *b]}", {"x": "a", "y": "a", "z": "b"}),
        ("{<<: [*b, *a]}", {"x": "b", "y": "a", "z": "b"}),
        ("{x: own, <<: [*a, *b]}", {"x": "own", "y": "a", "z": "b"}),
        ("{<<: *a, X: own}", {"X": "own", "y": "a"}),
        ("{<<: *a, <<: *b}", {"x": "b", "y": "a", "z": "b"}),
        ("{<<: [{<<: *a}, {<<: *a, x: later}]}", {"x": "a", "y": "a"}),
    ],
)
def test_own_keys_win_over_merged_ones_and_then_the_first_of_a_list(merging, expected):
    text = f"a: &a {{x: a, y: a}}\nb: &b {{x: b, z: b}}\nboth: {merging}\n"

    assert Document(ROOT / "site.yaml", "site file", text).data["both"] == expected


def test_an_override_changes_one_use_of_an_anchor(tmp_path):
    site = load(tmp_path, "context: c\npods: &size {cpu: 2}\nnotebooks: *size\n", "pods.cpu=3")

    assert (site.pods.cpu, site.notebooks.cpu) == ("3", "2")


def test_an_override_wins_over_a_merged_key_of_another_spelling(tmp_path):
    site = load(tmp_path, "context: c\nscale: {<<: {Ready-P90: 1m}, ready_p90: 2m}\n", "scale.ready_p90=3m")

    assert site.scale.ready_p90 == 180


def doubling(levels):
    """Each level merges the one below it twice."""
    text = "&m0 {name: x}"
    for level in range(levels):
        text = f"&m{level + 1} {{<<: {text}, <<: *m{level}}}"
    return text


def many_keys(count):
    return ", ".join(f"k{number}: 1" for number in range(count))


ENDLESS = {
    "nested-merges": doubling(17),
    "wide-merges": f"{{a: &a {{{many_keys(300)}}}, b: {{<<: [{'*a, ' * 300}]}}}}",
    "empty-merges": f"{{a: &a {{}}, b: &b [{'*a, ' * 300}], c: [{'{<<: *b}, ' * 300}]}}",
    "long-text": f"{{a: &a {'x' * 100_000}, b: [{'*a, ' * 600}]}}",
    "merges-itself": "&a {<<: *a}",
    "merges-itself-in-a-list": "{<<: &a {<<: [*a]}}",
    "merges-its-parent": "&a {b: {<<: *a}}",
    "holds-itself": "&a {b: *a}",
    "deep": "{a: " * 1000 + "}" * 1000,
}


@pytest.mark.parametrize("text", ENDLESS.values(), ids=ENDLESS)
def test_what_aliases_repeat_counts_against_the_limits(text, tmp_path):
    with pytest.raises(InputError, match=r"site\.yaml(:1)?: more than 50000 values or 20 levels"):
        load(tmp_path, text)
    with pytest.raises(InputError, match=r"^--set pods=.*: more than 50000 values or 20 levels"):
        load(tmp_path, CLEAN, f"pods={text}")


@pytest.mark.parametrize(
    "read",
    [
        lambda path: load_baselines(path, simulated=False),
        load_demand,
        lambda path: load_demand(ROOT / "examples/semester.yaml", [path]),
        load_plan,
    ],
    ids=["baselines", "demand", "profiles", "plan"],
)
def test_every_kind_of_file_has_those_limits(read, tmp_path):
    (tmp_path / "file").write_text(ENDLESS["merges-itself"])

    with pytest.raises(InputError, match="file: more than 50000 values or 20 levels"):
        read(tmp_path / "file")


def test_a_chain_of_anchors_is_merged_once_for_each_link():
    links = "".join(f"m{level + 1}: &m{level + 1} {{<<: [*m{level}, *m{level}]}}\n" for level in range(100))

    assert Document(ROOT / "site.yaml", "site file", "m0: &m0 {x: 1}\n" + links).data["m100"] == {"x": "1"}


def test_the_limits_are_as_stated():
    def read(text):
        return Document(ROOT / "site.yaml", "site file", text).data

    rows = f"a: &a [{'1, ' * 48}]\nb: [{'*a, ' * 1019}]\n"  # 2 + 49 * 1020 values

    assert len(read(f"{rows}c: [{'1, ' * 17}]")["c"]) == 17
    assert str(read("{a: " * 20 + "x" + "}" * 20)).count("a") == 20
    for text in (f"{rows}c: [{'1, ' * 18}]", "{a: " * 21 + "x" + "}" * 21):
        with pytest.raises(InputError, match="more than 50000 values"):
            read(text)


def test_many_unknown_keys_are_each_looked_at_a_bounded_number_of_times(tmp_path, monkeypatch):
    count, looks, normal_key = 15_000, iter(range(25 * 15_000)), documents.normal_key

    def counted(key):
        assert next(looks, None) is not None, "more than once for each of the 20 errors, and a few times to read it"
        return normal_key(key)

    monkeypatch.setattr(documents, "normal_key", counted)
    with pytest.raises(InputError) as refusal:
        load(tmp_path, "".join(f"k{number}: 1\n" for number in range(count)))

    assert [line.partition("site.yaml")[2].partition(";")[0] for line in str(refusal.value).splitlines()] == [
        f":{number + 1}: unknown key 'k{number}'" for number in range(20)
    ]


@pytest.mark.parametrize(
    ("key", "value", "says"),
    [
        ("kubeconfig", "~nosuchuser/x", "the home folder of ~nosuchuser is unknown"),
        ("perf.baselines", "~nosuchuser/x", "the home folder of ~nosuchuser is unknown"),
        ("kubeconfig", "a\0b", "a path cannot hold the NUL character"),
        ("audit.log", "~a\0b", "a path cannot hold the NUL character"),
        ("perf.baselines", "a\0b", "a path cannot hold the NUL character"),
        ("kubeconfig", "x" * 256, "this is too long for a path"),
        ("perf.baselines", "x/" * 2100, "this is too long for a path"),
        ("timeouts.request", "999999999d", "a duration may be at most 3650d"),
        ("timeouts.pod_lifetime", "3650d1s", "a duration may be at most 3650d"),
        ("notebooks.probe_delay", "9" * 400 + "s", "a duration may be at most 3650d"),
        ("timeouts.ready", "infs", "expected a duration with its unit"),
        ("timeouts.ready", ".nan", "expected a duration with its unit"),
        ("scale.arrivals_per_second", "1e999", "Input should be a finite number"),
        ("scale.arrivals_per_second", "nan", "Input should be a finite number"),
        ("scale.arrivals_per_second", "1e-300", "Input should be greater than or equal to 0.001"),
        ("limits.requests_per_second", "1e-300", "expected 0, or at least 0.001"),
        ("run_as_user", "99999999999", "Input should be less than or equal to 2147483647"),
        ("pods.memory", "8Ei", "a Kubernetes quantity must be below 8Ei"),
        ("pods.cpu", "1e99", "a Kubernetes quantity must be below 8Ei"),
        ("pods.cpu", "9" * 5000, "expected a Kubernetes quantity"),
        ("pods.cpu", "\uff12", "expected a Kubernetes quantity"),
        ("pods.cpu", "-1", "expected a Kubernetes quantity"),
        ("pods.cpu", "NaN", "expected a Kubernetes quantity"),
        ("pods.cpu", "Infinity", "expected a Kubernetes quantity"),
        ("pods.cpu", "1e999999999", "expected a Kubernetes quantity"),
        ("pods.cpu", "1_0", "expected a Kubernetes quantity"),
        ("pods.memory", "8gi", "expected a Kubernetes quantity"),
        ("pods.memory", "8K", "expected a Kubernetes quantity"),
        ("pods.memory", "8 Gi", "expected a Kubernetes quantity"),
        ("pods.memory", ".Gi", "expected a Kubernetes quantity"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_value_that_nothing_could_use_is_refused_where_it_stands(key, value, says, tmp_path):
    section, _, name = key.rpartition(".")
    written = yaml.safe_dump(value, default_style='"', width=10_000).strip()
    line = f"{section}: {{{name}: {written}}}" if section else f"{name}: {written}"

    with pytest.raises(InputError) as in_the_file:
        load(tmp_path, f"context: c\n{line}\n")
    with pytest.raises(InputError) as in_an_override:
        load(tmp_path, CLEAN, f"{key}={written}")

    assert str(in_the_file.value).startswith(f"{tmp_path}/site.yaml:2: {key}: {says}")
    assert str(in_an_override.value).startswith(f"--set {key}={written}: {key}: {says}")


@pytest.mark.parametrize(
    "command", [["cleanup", "--site=site.yaml", "--older-than"], ["plan", "demand.yaml", "--time-limit"]], ids=" ".join
)
def test_a_huge_duration_in_a_flag_is_refused(command, tmp_path):
    done = gpuproof(*command, "999999999d", cwd=tmp_path)

    assert (done.returncode, done.stderr) == (4, f"ERROR: {command[-1]} 999999999d: a duration may be at most 3650d\n")


@pytest.mark.parametrize(("text", "seconds"), [(".5h", 1800), ("1H 30 m", 5400), ("0", 0), ("3650d", 315_360_000)])
def test_a_duration_is_read_in_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        (".5Gi", 1 << 29),
        ("2.Mi", 2 << 20),
        ("+1k", 1000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1e+3", 1000),
        ("5e-1", "0.5"),
        ("250u", "0.00025"),
        ("7n", "0.000000007"),
    ],
)
def test_a_quantity_is_read_as_kubernetes_reads_it(text, amount, tmp_path):
    site = load(tmp_path, f"context: c\npods: {{memory: {text}}}\n")

    assert (site.pods.memory, parse_quantity(site.pods.memory)) == (text, Decimal(amount))


@pytest.mark.parametrize("suffix", SCALES)
def test_each_suffix_means_what_it_does_to_the_kubernetes_client(suffix):
    assert parse_quantity(f"1.5{suffix}") == kubernetes.utils.parse_quantity(f"1.5{suffix}")


def test_the_last_override_of_a_value_is_the_one_named(tmp_path):
    with pytest.raises(InputError, match=r"^--set pods=\{cpu: x\}: pods\.cpu: expected"):
        load(tmp_path, CLEAN, "pods.cpu=1", "pods={cpu: x}", "pods.memory=1Gi")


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
