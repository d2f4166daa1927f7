"""`gpuproof plan`: what it reads, refuses and writes."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest
import yaml

from gpuproof import cli
from gpuproof.core.outcome import InputError
from gpuproof.packing.plan import load_plan
from selftests.harness import ROOT

DEMAND = """\
gpus:
  - {name: Tesla-T4, price: 2, share: 2}
workloads:
  - {name: search, model: bert, rate: 900, latency: 100ms}
profiles:
  - model: bert
    gpu: Tesla-T4
    source: a vendor's sheet
    points:
      - {batch: 8, throughput: 1000, p99: 9ms, memory: 2Gi}
"""


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    def run(text, *arguments, encoding="utf-8"):
        (tmp_path / "demand.yaml").write_bytes(text.encode(encoding))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["gpuproof", "plan", "demand.yaml", *arguments])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, "".join(capsys.readouterr())

    return run


def test_the_example_plans_with_one_command(plan, tmp_path):
    status, output = plan((ROOT / "examples/semester.yaml").read_text(), "--out", "out")
    made = load_plan(tmp_path / "out/plan.json")

    assert (status, made.optimal, "153 notebooks" in output) == (0, True, True)
    assert made.bound == pytest.approx(made.cost)
    assert [each.latency for each in made.workloads] == [0.2, 1, 0.05, 2]
    text = (tmp_path / "out/mig-parted.yaml").read_text()
    configured = Counter()
    for name, entries in yaml.safe_load(text)["mig-configs"].items():
        nodes = int(text.partition(f"# {name}: for ")[2].split()[0])
        cards = [range(4) if entry["devices"] == "all" else entry["devices"] for entry in entries]
        assert sorted(index for some in cards for index in some) == [0, 1, 2, 3]
        for some, entry in zip(cards, entries, strict=True):
            configured.update({cut: count * len(some) * nodes for cut, count in entry.get("mig-devices", {}).items()})
    assert configured == Counter(tenant.slice for gpu in made.gpus for tenant in gpu.tenants if tenant.slice)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rate: 900", "rate: -900", "demand.yaml:4: workloads.0: the rate of search is -900"),
        ("rate: 900", "rate: .nan", "workloads.0.rate"),
        ("rate: 900", "rate: 1,200", "unknown key 'workloads.0.200'"),
        ("rate: 900", "rate: 1e9", "at most 20000 devices, and search alone"),
        ("model: bert,", "model: gpt,", "search: there is no profile of the model gpt on Tesla-T4"),
        ("name: Tesla-T4", "name: Tesla-T5", "unknown GPU Tesla-T5; the nearest known one is Tesla-T4"),
        ("share: 2", "mig: true", "no MIG layouts are known for Tesla-T4"),
        ("share: 2", "slice: 1g.5gb", "Tesla-T4 has no slice 1g.5gb"),
        ("price: 2", "price: 0", "gpus.0.price"),
        ("latency: 100ms", "latency: 100", "expected a duration with its unit"),
        ("memory: 2Gi", "memory: 2", "of memory with its unit"),
        ("    source: a vendor's sheet\n", "", "'profiles.0.source' is required"),
        ("name: search", 'name: "a\\e[2J"', "printable"),
        ("workloads:", "classes: [{name: Search, notebooks: 1, memory: 1Gi}]\nworkloads:", "search is listed twice"),
        ("gpus:", "version: 2\ngpus:", "reads version 1"),
        ("gpus:", "goal: goodput\ngpus:", "give the stock of Tesla-T4"),
        ("  - {name: Tesla-T4, price: 2, share: 2}\n", "", "names no GPUs"),
        pytest.param("gpus:", "#" * (1 << 20) + "\ngpus:", "at most 1 MiB", id="oversized"),
    ],
)
def test_bad_input_is_refused_by_name(plan, old, new, words):
    status, output = plan(DEMAND.replace(old, new))

    assert status == 4
    assert words in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--planner", "best"], "no planner 'best'"),
        (["--time-limit", "5"], "--time-limit 5"),
        (["--profiles", "absent.yaml"], "absent.yaml: cannot read the profile file"),
        (["--out", "demand.yaml"], "cannot write into demand.yaml"),
    ],
)
def test_bad_arguments_are_refused(plan, arguments, words):
    status, output = plan(DEMAND, *arguments)

    assert status == 4
    assert words in output


def test_an_infeasible_demand_writes_nothing(plan, tmp_path):
    status, output = plan(DEMAND.replace("share: 2", "stock: 1"), "--out", "out")

    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert "search hits the stock limit of 1 Tesla-T4" in output
    assert "room for 700 of its 900 requests" in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(plan, encoding):
    untidy = DEMAND.replace("\n", "\r\n\r\n").replace("name: Tesla-T4", "Name: tesla t4").replace("2Gi", "2 GiB")

    assert plan(untidy.replace("model: bert,", "MODEL: BERT,"), encoding=encoding) == plan(DEMAND)


def test_a_profile_file_replaces_the_demands_own_and_strays_are_named(plan, tmp_path):
    faster = DEMAND[DEMAND.index("profiles:") :].replace("1000", "2000").replace("a vendor's sheet", "our own run")
    (tmp_path / "more.yaml").write_text(faster + faster.partition("\n")[2].replace("T4", "T44"))

    assert "Cost 4 " in plan(DEMAND)[1]
    assert all(words in plan(DEMAND, "--profiles=more.yaml")[1] for words in ("Cost 2 ", "our own run", "Tesla-T44"))


def test_names_stay_text_in_the_picture(plan, tmp_path):
    plan(DEMAND.replace("name: search", "name: '<script>&'"), "--out", "out")
    elements = list(ElementTree.parse(tmp_path / "out/plan.svg").iter())

    assert {element.tag.rpartition("}")[2] for element in elements} == {"svg", "title", "rect", "text"}
    assert any((element.text or "").startswith("<script>&") for element in elements)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda plan: plan["workloads"].clear(), "search must be both listed and placed"),
        (lambda plan: plan["gpus"][0]["tenants"][0].pop("rate"), "a replica of search lacks"),
        (lambda plan: plan["gpus"].clear(), "gpus"),
        (lambda plan: plan["workloads"][0].update(goodput=0), "goodput"),
    ],
)
def test_a_plan_that_could_not_fail_its_trial_is_refused(plan, tmp_path, damage, words):
    plan(DEMAND, "--out", ".")
    damage(data := json.loads((tmp_path / "plan.json").read_text()))
    (tmp_path / "plan.json").write_text(json.dumps(data))

    with pytest.raises(InputError, match=words):
        load_plan(tmp_path / "plan.json")
