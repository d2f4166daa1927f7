"""Reading a folder of runs, and what `gpuproof history` makes of it."""

import datetime
import json
import shutil
from pathlib import Path

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem
from gpuproof.core.records.launching import LaunchedPod, LaunchRecord
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.history.overview import Overview
from gpuproof.history.past import read_past
from gpuproof.history.summary import summary
from gpuproof.perf.past import NO_PAST
from gpuproof.report.results import Check, ListedWaiver, Scope, WaivedProblem
from gpuproof.site import load_site
from selftests.harness import gpuproof
from selftests.unit.made_up_runs import NOW, Gpu, Nights, sliced, whole

RELEASED = Path(__file__).parents[1] / "data" / "release-c3e4cab"


def skew(*nodes):
    return Problem("driver-skew", "the driver is 590", nodes=list(nodes))


def days(overview):
    """By node. A failing device has no entry."""
    return {node.name: [overview.days_since(each) for each in node.verified] for node in overview.fleet.nodes}


def spans(overview):
    return [(each.cause, each.nodes, each.last_good, each.began, each.ended) for each in overview.failures]


def test_the_first_release_s_results_count(tmp_path):
    done = gpuproof("history", RELEASED, "--out", tmp_path / "new" / "page.html")
    assert done.returncode == 0, done.stderr
    assert "History of sandbox (simulated): 3 runs, on 2026-12-26 (2 passed, 1 failed)" in done.stdout
    assert "driver-skew on a100-2" in done.stdout
    assert "changed then: driver on a100-2: 580.126.20 -> 550.54.15" in done.stdout
    assert "Skipped" not in done.stdout
    assert "host-bandwidth" in (tmp_path / "new" / "page.html").read_text()


def edited(**keys):
    return lambda text: json.dumps(json.loads(text) | keys)


DAMAGES = {
    "cut-short": (lambda text: text[:200], "is damaged"),
    "empty": (lambda text: "", "is damaged"),
    "a-list": (lambda text: "[]", "is damaged"),
    "later-version": (edited(version=2), "it has version 2"),
    "no-date": (edited(started="last night"), "is damaged"),
    "year-zero": (edited(started="0001-01-01T00:00:00+05:00"), "is damaged"),
    "next-century": (edited(started="2199-01-01T00:00:00"), "in the future"),
    "killed": (edited(unfinished="the run has not finished"), "it is unfinished"),
    "odd-reading": (lambda text: text.replace('{"torch":"2.9"}', "7"), "is damaged"),
    "z-copy": (lambda text: text, "it is a copy of night-1"),
}


def test_runs_that_cannot_count_are_skipped_by_name(tmp_path):
    nights = Nights()
    nights.repeat(2)
    nights.save(tmp_path)
    for name, (damage, _) in DAMAGES.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(damage((tmp_path / "night-1/results.json").read_text()))
    (tmp_path / "no-results").mkdir()
    overview = Overview.read(tmp_path, NOW)
    reasons = dict(overview.skipped)
    assert len(overview.runs) == 2
    assert reasons.keys() == {*DAMAGES, "no-results"}
    assert {name: reasons[name] for name, (_, words) in DAMAGES.items() if words not in reasons[name]} == {}
    assert all(name in summary(overview) for name in reasons)


def test_runs_are_ordered_by_date_wherever_they_lie(tmp_path):
    nights = Nights()
    nights.repeat(11)
    nights.save(tmp_path / "elsewhere")
    shutil.move(tmp_path / "elsewhere/night-1", tmp_path / "kept")
    shutil.copytree(tmp_path / "elsewhere", tmp_path / "history/artifact/reports")
    (tmp_path / "history/linked").symlink_to(tmp_path / "kept")
    assert [run.id for run in Overview.read(tmp_path / "history", NOW).runs] == [e.run_id for e in nights.results]


@pytest.fixture
def mixed(tmp_path):
    """The real runs of campus are neither the most nor the newest."""
    for seed, (name, simulated) in enumerate([("lab", False), ("campus", False), ("campus", True)]):
        nights = Nights(seed=seed, length=30 - 5 * seed)
        nights.repeat(4 if seed == 1 else 5, cluster={"name": name}, simulated=simulated)
        nights.save(tmp_path, f"{name}-{'simulated' if simulated else 'real'}")
    return tmp_path


def test_other_clusters_and_simulated_runs_are_never_mixed_in(mixed):
    overview = Overview.read(mixed, NOW)
    assert (overview.identity, len(overview.runs), len(overview.skipped)) == (("campus", False), 4, 10)
    assert dict(overview.skipped)["campus-simulated-1"] == "it is a run of campus (simulated)"
    assert "History of lab: 5 runs" in gpuproof("history", mixed, "--name", "lab").stdout
    assert "History of lab" in (mixed / "history.html").read_text()


@pytest.mark.parametrize(("name", "simulated", "seed"), [("lab", False, 0), ("campus", False, 1), ("campus", True, 2)])
def test_a_run_reads_only_its_own_cluster_s_past(mixed, name, simulated, seed):
    (mixed / "now").mkdir()
    (mixed / "killed").mkdir()
    text = f"{{context: any, name: {name}, simulated: {simulated}, history: .}}"
    journal = Journal()
    past = read_past(load_site(mixed / "site.yaml", text=text), mixed / "now", journal)
    age = NOW.timestamp() - past.last_measured("matmul", "gpu-1")
    assert round(age / datetime.timedelta(days=1).total_seconds()) == [25, 21, 15][seed]
    (note,) = journal.notes
    assert "; skipped killed (" in note


def test_a_history_that_cannot_be_read_stops_no_check(tmp_path):
    (tmp_path / "runs").write_text("a file")
    site, journal = load_site(tmp_path / "site.yaml", text="{context: any, history: runs}"), Journal()
    assert read_past(site, tmp_path / "now", journal) is NO_PAST
    assert "cannot read the history" in journal.notes[0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent"], "cannot read the history in absent: No such file"),
        (["lab-real-1/results.json"], "Not a directory"),
        (["empty"], "empty holds no finished run"),
        ([".", "--name", "lap"], "no finished run of 'lap'; it has runs of campus"),
        ([".", "--out", "lab-real-1/results.json"], "must end in .html"),
        ([".", "--out", "lab-real-1/results.json/page.html"], "cannot write"),
    ],
)
def test_bad_input_is_refused_with_its_cause(mixed, arguments, complaint):
    (mixed / "empty").mkdir()
    done = gpuproof("history", *arguments, cwd=mixed)
    assert (done.returncode, complaint in done.stderr, "Traceback" in done.stderr) == (4, True, False), done.stderr


def test_simulated_nights_never_go_among_other_runs(mixed):
    done = gpuproof("sandbox", "history", "--dir", mixed)
    assert (done.returncode, "is not empty" in done.stderr) == (4, True)


def test_a_failure_has_its_beginning_its_end_and_what_changed_then(tmp_path):
    nights = Nights(whole(nodes=3))
    nights.repeat(2, releases={"GPU Operator": "25.3"})
    nights.run(releases={"GPU Operator": "25.10"}).checks.pop(0)  # a run that did not look at the drivers
    nights.drivers = dict.fromkeys(["gpu-1", "gpu-2"], "590") | {"gpu-3": "581"}
    nights.repeat(2, problems=[skew("gpu-1", "gpu-2")])
    nights.run()
    nights.run(problems=[skew("gpu-1", "gpu-2")])
    nights.run(problems=[skew("gpu-2")])
    overview = nights.overview(tmp_path)
    assert spans(overview) == [
        ("driver-skew", ["gpu-1"], 5, 6, 7),
        ("driver-skew", ["gpu-2"], 5, 6, None),
        ("driver-skew", ["gpu-1", "gpu-2"], 1, 3, 5),
    ]
    assert [list(map(str, each.changes)) for each in overview.failures] == [
        [],
        [],
        ["GPU Operator: 25.3 -> 25.10", "driver on gpu-1, gpu-2: 580 -> 590"],
    ]


def launch(node, image, *problems):
    pod = LaunchedPod("gp-1", "gpuproof", node, image, [], {})
    record = LaunchRecord(noun="pods", size=1, ready=1, phases={}, nodes={}, members=[pod])
    return Check(id="notebook", status="failed" if problems else "passed", problems=list(problems), records=[record])


def test_a_new_image_is_named_and_a_pod_on_another_node_ends_nothing(tmp_path):
    nights = Nights()
    nights.run(checks=[launch("gpu-1", "lab:1")])
    nights.run(checks=[launch("gpu-1", "lab:2", Problem("no-cuda", "no CUDA", nodes=["gpu-1"]))])
    nights.run(checks=[launch("gpu-2", "lab:2")])
    (failure,) = nights.overview(tmp_path).open_failures
    assert list(map(str, failure.changes)) == ["image: lab:1 -> lab:2"]


def test_only_a_run_that_measured_the_card_ends_its_failure(tmp_path):
    nights = Nights(whole(nodes=3))
    nights.gpus[0].speed = 70
    nights.run()
    nights.run(busy=["gpu-1"])
    nights.run(busy=["GPU-1-1"])
    overview = nights.overview(tmp_path)
    assert "not shown to have ended" in overview.state_of(*overview.open_failures)
    assert overview.coverage.endswith("1 failing.")
    nights.gpus[0] = Gpu("gpu-1", "GPU-new", "GPU-new")
    nights.run(busy=["gpu-2"])
    overview = nights.overview(tmp_path)
    assert spans(overview) == [("slow-gpu", ["gpu-1"], None, 0, 3)]
    assert (overview.fleet.gone, overview.coverage.startswith("Every device")) == (["GPU-1-1"], True)


@pytest.mark.parametrize("scope", [Scope(nodes=["gpu-2"]), Scope(excluded_nodes=["gpu-1"])], ids=["--node", "excluded"])
def test_a_run_that_left_a_node_out_neither_mends_nor_forgets_it(tmp_path, scope):
    nights = Nights(length=2)
    nights.run(problems=[skew("gpu-1")])
    del nights.gpus[:2]
    nights.run(scope=scope)
    overview = nights.overview(tmp_path)
    assert len(overview.open_failures) == 1
    assert days(overview) == {"gpu-1": [1, 1], "gpu-2": [0, 0]}


def test_a_waived_problem_stays_open_and_verifies_nothing(tmp_path):
    nights = Nights(length=2)
    problem = Problem("pcie-degraded", "x4", nodes=["gpu-1"], devices=["GPU-1-1"])
    waiver = ListedWaiver(cause=problem.cause, node="gpu-1", until=datetime.date.max, reason="riser")
    for results in nights.repeat(2):
        results.checks[0].waived = [WaivedProblem(problem=problem, waivers=[waiver])]
    overview = nights.overview(tmp_path)
    assert "pcie-degraded on gpu-1 (waived): seen in the latest run" in summary(overview)
    assert overview.coverage == "Of 4 devices: 3 verified within the last day, 1 failing."


def test_days_are_counted_for_every_device_that_is_offered(tmp_path):
    nights = Nights(whole(nodes=3), length=10)
    nights.run(busy=["gpu-3", "GPU-2-2"])
    nights.repeat(3, busy=["gpu-2", "gpu-3"])
    nights.results[-1].records(WorkloadRecord)[0].shared_by_node = {"shared-1": 3}
    overview = nights.overview(tmp_path)
    assert days(overview) == {"gpu-1": [6, 6], "gpu-2": [9, None], "gpu-3": [None] * 2, "shared-1": [None] * 3}
    assert overview.coverage == "Of 9 devices: 3 verified within the last 10 days, 6 never verified."


def test_a_figure_that_only_its_own_past_can_judge_verifies_nothing(tmp_path):
    nights = Nights(whole(nodes=1, cards=1))
    (last,) = nights.repeat(5)[-1].records(WorkloadRecord)[0].measurements
    assert [judgement.judge for judgement in last.judgements] == ["past"]
    assert days(nights.overview(tmp_path)) == {"gpu-1": [None]}


@pytest.mark.parametrize("profiles", [["1g.5gb"] * 7, ["3g.20gb"] * 2])
def test_a_new_layout_leaves_no_old_slice_behind(tmp_path, profiles):
    nights = Nights(sliced("a", "GPU-A") + sliced("b", "GPU-B"), length=2)
    nights.run()
    nights.gpus = sliced("a", "GPU-A", profiles, "new") + sliced("b", "GPU-B", profiles, "new")
    nights.run()
    overview = nights.overview(tmp_path)
    assert days(overview) == {node: [0] * len(profiles) for node in "ab"}
    assert ([card.uuid for card in overview.fleet.nodes[0].cards], overview.fleet.gone) == (["GPU-A"], [])


def test_slices_of_a_new_layout_are_unverified_while_their_card_keeps_its_date(tmp_path):
    nights = Nights(sliced("a", "GPU-A") + sliced("b", "GPU-B"), length=2)
    nights.run()
    nights.gpus[:7] = sliced("a", "GPU-A", ["3g.20gb"] * 2, "new")
    nights.run(busy=["a"])
    overview = nights.overview(tmp_path)
    assert days(overview)["a"] == [None, None]
    assert overview.days_since(overview.fleet.nodes[0].cards[0].verified) == 1


def test_a_card_is_followed_to_another_node(tmp_path):
    nights = Nights(length=2)
    nights.run()
    nights.gpus[0].node = "gpu-2"
    nights.run()
    overview = nights.overview(tmp_path)
    assert (overview.node_of["GPU-1-1"], days(overview)) == ("gpu-2", {"gpu-1": [0], "gpu-2": [0, 0, 0]})
    assert [len(series.speeds) for series in overview.series["GPU-1-1"]] == [2]


@pytest.mark.parametrize(("missing", "gone"), [(0, ["gpu-1"]), (2, [])])
def test_a_node_has_gone_only_if_nothing_is_missing(tmp_path, missing, gone):
    nights = Nights()
    nights.run()
    del nights.gpus[:2]
    nights.run().records(WorkloadRecord)[0].missing = missing
    overview = nights.overview(tmp_path)
    assert (overview.fleet.gone, "lack 2 devices" in overview.coverage) == (gone, bool(missing))


def test_one_run_s_own_folder_is_a_history_of_one(tmp_path):
    nights = Nights()
    nights.run()
    (nights.save(tmp_path) / "night-1/evidence").mkdir()
    overview = Overview.read(tmp_path / "night-1", NOW)
    assert (len(overview.runs), overview.skipped) == (1, [])


def second_workload(nights, *problems, **changes):
    check = nights.workload(nights.gpus, {}, NO_PAST, name="burn", check="burn")
    check.records = [check.records[0].model_copy(update=changes)]
    return check.model_copy(update={"status": "failed" if problems else "passed", "problems": list(problems)})


def test_a_card_that_failed_one_workload_is_not_verified_by_another(tmp_path):
    nights = Nights(sliced("a", "GPU-A") + sliced("a", "GPU-B"), length=4)
    wrong = Problem("wrong-results", "", nodes=["a"], devices=["GPU-A", "MIG-GPU-A-a0"])
    nights.run()
    nights.run(checks=[second_workload(nights, wrong)])
    nights.run()
    overview = nights.overview(tmp_path)
    assert overview.coverage == "Of 14 devices: 7 verified within the last 2 days, 7 failing."
    assert overview.days_since(overview.fleet.nodes[0].cards[0].verified) == 3
    nights.run(checks=[second_workload(nights)])
    assert nights.overview(tmp_path).coverage.startswith("Every device was verified within the last day")


def test_a_second_bad_card_on_a_node_does_not_hide_the_first(tmp_path):
    nights = Nights(whole(nodes=4))
    nights.gpus[0].speed = 70
    nights.run()
    nights.gpus[1].speed = 70
    nights.run(busy=["GPU-1-1"])
    nights.gpus[1].speed = 100
    nights.run(busy=["GPU-1-1"])
    overview = nights.overview(tmp_path)
    assert [each.devices for each in overview.open_failures] == [{"GPU-1-1"}]
    assert overview.coverage.endswith("1 failing.")


@pytest.mark.parametrize("looks_at", ["MIG-GPU-A-a0", "GPU-A", "a"], ids=["a slice", "a card", "a node"])
def test_a_failure_ends_whatever_its_check_looks_at(tmp_path, looks_at):
    nights = Nights(sliced("a", "GPU-A"))
    for problems in ([Problem("wrong-results", "", nodes=["a"], devices=["GPU-A", "MIG-GPU-A-a0"])], []):
        if looks_at.startswith("MIG-"):
            check = launch("a", "lab:1", *problems)
            check.records[0].members[0].devices = [looks_at]
        else:
            seen = {"devices": [], "measurements": [], "readings": [{"node": "a", "device": looks_at}]}
            check = second_workload(nights, *problems, noun="nodes" if looks_at == "a" else "devices", **seen)
        nights.run(checks=[check])
    assert spans(nights.overview(tmp_path)) == [("wrong-results", ["a"], None, 0, 1)]


def test_a_slow_device_that_could_not_be_judged_ends_no_failure(tmp_path):
    nights = Nights(whole(nodes=3))
    nights.gpus[0].speed = 70
    check = nights.repeat(2)[-1].checks[1]
    check.status, check.problems, check.reasons = "not verified", [], ["others may be using the card's power"]
    assert spans(nights.overview(tmp_path)) == [("slow-gpu", ["gpu-1"], None, 0, None)]
