"""Waivers: how they are read, what they cover, and that none opens a false pass."""

import datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuproof.cli.local import baseline
from gpuproof.core.journal import Journal
from gpuproof.core.outcome import InputError, Problem
from gpuproof.core.records.measuring import Measurement, WorkloadRecord
from gpuproof.perf.baselines import load_baselines
from gpuproof.plugin.waiving import Waiving, list_waivers
from gpuproof.report.results import Check, Results, Scope
from gpuproof.site import load_site
from selftests.harness import allure_cases
from selftests.unit.fake_api import gpu_node
from selftests.unit.site_folder import SiteFolder, statuses

TODAY = datetime.date(2027, 1, 31)
DEVICES = [("gpu-1", "MIG-a1", "GPU-a"), ("gpu-1", "MIG-a2", "GPU-a"), ("gpu-1", "GPU-b", ""), ("gpu-2", "GPU-c", "")]
INVENTORY = "tests/functional/test_inventory.py"
OWN_CHECK = """
from gpuproof.core.outcome import *
from gpuproof.plugin.context import JOURNAL
def test_x(request):
    journal = request.node.stash[JOURNAL]
    known, other = (Problem("pcie-degraded", "a link is x4", nodes=[node]) for node in ("gpu-1", "gpu-2"))
    {}
"""


def site_with(*waivers):
    usual = {"cause": "slow-gpu", "until": "2027-01-31", "reason": "on order"}
    listed = [usual | waiver for waiver in waivers]
    return load_site(Path("site.yaml"), text=f"context: any\nwaivers: {listed}")


def record(devices=DEVICES):
    measurements = [
        Measurement("A100", "matmul", "", "fp32", node, device, number, "TFLOPS", card=card)
        for number, (node, device, card) in enumerate(devices, 1)
    ]
    return WorkloadRecord(
        name="matmul", sizing="", sample=None, noun="devices", offered=4, covered=4, measurements=measurements
    )


def failing(problem, *waivers, records=True, today=TODAY):
    journal = Journal(records=[record()] * records)
    return Waiving(list_waivers(site_with(*waivers), today)).sort(journal, [problem])


@pytest.fixture
def folder(pytester, api, monkeypatch):
    return SiteFolder(pytester, api, monkeypatch)


def waive(api, *waivers):
    lines = (f"- {{reason: riser on order, {waiver}}}\n" for waiver in waivers)
    api.site_file.write_text(f"{api.site_file.read_text()}waivers:\n{''.join(lines)}")


@pytest.mark.parametrize(
    "typed",
    [
        *("2027-01-31", "2027/1/31", "2027.01.31", "20270131", "31.1.2027", "31/01/2027", "1/31/2027", "31-JAN-2027"),
        *("31 January 2027", "Jan 31st, 2027", "Sunday, 31st of January 2027", "31Jan2027", "2027-01-31T23:59:59Z"),
        "1/31/2027 12:00 AM",
    ],
)
def test_a_date_reads_as_it_is_typed(typed):
    assert site_with({"node": "gpu-1", "until": typed}).waivers[0].until == TODAY


@pytest.mark.parametrize(("typed", "day"), [("2027-03-04", (3, 4)), ("4/4/2027", (4, 4)), ("4 Sept. 2027", (9, 4))])
def test_a_date_with_one_meaning_is_not_ambiguous(typed, day):
    assert site_with({"node": "gpu-1", "until": typed}).waivers[0].until == datetime.date(2027, *day)


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"until": "03/04/2027"}, "could mean 4 March 2027 or 3 April 2027; write 2027-03-04 or 2027-04-03"),
        *(({"until": each}, "year of four digits") for each in ("31/01/27", "31 Jan", "2027-02-30", "never", "46418")),
        ({"until": "2027-01"}, "expected a date"),
        ({"cause": "pcie-degarded"}, "the nearest is pcie-degraded"),
        ({"cause": "gpus-busy"}, "fails no check"),
        *(
            ({"cause": cause}, "cannot be waived")
            for cause in ("leftover", "auth-open", "device-shared", "Wrong_Results")
        ),
        *(
            ({"cause": cause}, "safety stop")
            for cause in ("api-strain", "controller-strain", "node-pressure", "critical-alert")
        ),
        ({"node": "gpu-*"}, "lower-case letters"),
        ({"device": "0"}, "begins with GPU- or MIG-"),
        ({"reason": " "}, "at least 1 character"),
    ],
)
def test_a_bad_waiver_is_refused_with_its_line(keys, says):
    with pytest.raises(InputError, match=f"site.yaml:2: waivers.0.*{says}"):
        site_with({"node": "gpu-1"} | keys)


def test_a_waiver_must_name_a_node_or_a_device():
    with pytest.raises(InputError, match="must name a node or a device"):
        site_with({})


@pytest.mark.parametrize(
    ("nodes", "devices", "waivers", "is_waived"),
    [
        (["gpu-1"], [], [{"node": "GPU-1"}], True),
        (["gpu-1"], [], [{"node": "gpu-1", "cause": "overheating"}], False),
        (["gpu-10"], [], [{"node": "gpu-1"}], False),
        ([], [], [{"node": "gpu-1"}], False),
        (["gpu-1"], [], [{"node": "gpu-1", "device": "GPU-a"}], False),
        (["gpu-1", "gpu-2"], [], [{"node": "gpu-1"}], False),
        (["gpu-1", "gpu-2"], [], [{"node": "gpu-1"}, {"node": "gpu-2"}], True),
        (["gpu-1"], ["GPU-a", "MIG-a1", "MIG-a2"], [{"device": "gpu-A"}], True),
        (["gpu-1"], ["MIG-a1", "MIG-a2"], [{"device": "GPU-a"}], True),
        (["gpu-1"], ["GPU-a", "MIG-a1"], [{"device": "MIG-a1"}], True),
        (["gpu-1"], ["GPU-a", "MIG-a1", "MIG-a2"], [{"device": "MIG-a1"}], False),
        (["gpu-1"], ["GPU-a"], [{"device": "MIG-a1"}], False),
        (["gpu-1"], ["GPU-a", "GPU-b"], [{"device": "GPU-a"}], False),
        (["gpu-1"], ["GPU-b"], [{"device": "GPU-b", "node": "gpu-2"}], False),
        (["gpu-1", "gpu-2"], ["GPU-b", "GPU-c"], [{"device": "GPU-b"}, {"node": "gpu-2"}], True),
        (["gpu-1", "gpu-2"], ["GPU-b"], [{"device": "GPU-b"}], False),
        (["gpu-1", "gpu-2"], ["GPU-b", "GPU-unseen"], [{"device": "GPU-b"}, {"node": "gpu-2"}], False),
    ],
)
def test_every_node_and_device_of_a_problem_needs_a_waiver(nodes, devices, waivers, is_waived):
    assert (failing(Problem("slow-gpu", "slow", nodes=nodes, devices=devices), *waivers) == []) == is_waived


def test_a_cards_waiver_covers_its_slices_in_a_check_that_records_no_workload():
    problem = Problem("slow-gpu", "slow", nodes=["gpu-1"], devices=["GPU-a", "MIG-a1"])

    assert failing(problem, {"device": "GPU-a"}, records=False) == []


def test_a_waiver_works_on_its_last_day_and_then_says_that_it_expired():
    problem, later = Problem("slow-gpu", "slow", nodes=["gpu-1"]), TODAY + datetime.timedelta(1)

    assert failing(problem, {"node": "gpu-1"}) == []
    assert "expired after 2027-01-31" in str(*failing(problem, {"node": "gpu-1"}, today=later))


@pytest.mark.parametrize(
    ("body", "verdict", "outcome"),
    [
        ("fail_unless_waived([known])", "passed", "passed"),
        ("fail_unless_waived([known]); assert False", "failed", "failed"),
        ("fail_unless_waived([known, other])", "failed", "failed"),
        ("fail_unless_waived([known]); raise NotVerified('busy')", "incomplete", "skipped"),
        ("raise CheckFailed(known)", "incomplete", "skipped"),
        ("journal.fail([known])", "incomplete", "skipped"),
        ("journal.fail([known]); fail_unless_waived([known])", "incomplete", "skipped"),
    ],
)
def test_only_a_finished_measurement_passes_with_a_waiver(body, verdict, outcome, folder, api):
    hook = "def pytest_runtest_logreport(report): print('pytest says', report.when, report.outcome)"
    folder.write({"test_own.py": OWN_CHECK.format(body), "conftest.py": hook})
    waive(api, "cause: pcie-degraded, node: gpu-1, until: 2999-01-31")
    ended = folder.pytest().expect(verdict)
    junit = (ended.folder / "junit.xml").read_text()

    assert [each["problem"]["nodes"] for each in ended.collected("waived")] == [["gpu-1"]]
    assert [each["state"] for each in ended.results["scope"]["waivers"]] == ["used"]
    assert f"pytest says call {outcome}" in ended.output
    assert ("<failure" in junit, "<failure" in junit or "<error" in junit) == (verdict == "failed", verdict != "passed")
    assert (allure_cases(ended.folder)[0]["status"] == "passed") == (verdict == "passed")


@pytest.mark.parametrize("cause", ["link-broken", "network-broken", "memory-held", "unlisted-node"])
def test_a_fault_that_leaves_something_unchecked_does_not_pass_with_a_waiver(cause):
    journal, problem = Journal(), Problem(cause, "", nodes=["gpu-1"])
    waiving = Waiving(list_waivers(site_with({"cause": cause, "node": "gpu-1"}), TODAY))

    assert waiving.excuse(journal, [problem])
    assert waiving.sort(journal, journal.problems) == []
    assert list(journal.gap_nodes.values()) == [["gpu-1"]]


def test_a_waived_problem_stands_in_every_output(folder, api):
    folder.write({"test_own.py": OWN_CHECK.format("fail_unless_waived([known])")})
    waive(api, "cause: pcie-degraded, node: gpu-1, until: 2999-01-31")
    ended = folder.pytest().expect("passed")
    files = [(ended.folder / name).read_text() for name in ("report.html", "junit.xml", "summary.md")]

    for output in (ended.output.partition("Verdict:")[2], str(allure_cases(ended.folder)), *files):
        assert all(words in output for words in ("pcie-degraded", "gpu-1", "2999-01-31", "riser on order")), output


def test_a_missing_gpu_stays_not_verified_and_each_waiver_has_its_state(folder, api):
    api.put("nodes", gpu_node("gpu-1", 3), gpu_node("gpu-2", 4))
    waive(
        api,
        "cause: missing-gpu, node: gpu-1, until: 2999-01-31",
        "cause: overheating, node: gpu-2, until: 2999-01-31",
        "cause: slow-gpu, node: gpu-2, until: 2020-01-31",
    )
    inventory = "--set=inventory=[{product: H100, nodes: [gpu-1, gpu-2], resources: {nvidia.com/gpu: 4}}]"
    ended = folder.run(INVENTORY, inventory).expect("incomplete")  # the missing card was not checked

    assert set(statuses(ended).values()) == {"not verified"}
    assert [each["state"] for each in ended.results["scope"]["waivers"]] == ["used", "unused", "expired"]
    assert ended.says(r"Unused waiver: overheating on gpu-2[^\n]*; a whole run may still need it")
    assert "Expired waiver: slow-gpu on gpu-2" in ended.output


@pytest.mark.parametrize(
    ("waiver", "value", "devices"),
    [({"node": "gpu-1"}, 4, 1), ({"device": "MIG-a1"}, 3.5, 2), ({"node": "gpu-1", "until": "2020-01-31"}, 2.5, 4)],
)
def test_a_waived_device_feeds_no_baseline(waiver, value, devices, tmp_path):
    results = Results(run_id="a", simulated=False, gpuproof="1", started="2027-01-31T00:00:00+00:00", unfinished=None)
    results.scope = Scope(waivers=list_waivers(site_with(waiver), TODAY))
    results.checks = [Check(id="matmul", status="passed", records=[record()])]
    (tmp_path / "results.json").write_text(results.model_dump_json())

    assert CliRunner().invoke(baseline, [str(tmp_path), f"--out={tmp_path}/b.yaml"]).exit_code == 0
    (recorded,) = load_baselines(tmp_path / "b.yaml", simulated=False).values()
    assert (recorded.value, recorded.devices) == (value, devices)


def test_a_figure_of_a_whole_node_feeds_no_baseline_if_one_of_its_cards_is_waived():
    results = Results(run_id="a", simulated=False, gpuproof="1", started="2027-01-31T00:00:00+00:00")
    results.scope = Scope(waivers=list_waivers(site_with({"device": "GPU-b"}), TODAY))
    together = record([("gpu-1", "gpu-1", "GPU-a"), ("gpu-2", "gpu-2", "GPU-c")])
    results.checks = [Check(id="all", records=[record(), together])]

    assert [each.device for each in results.unwaived_measurements()] == ["MIG-a1", "MIG-a2", "GPU-c", "gpu-2"]
