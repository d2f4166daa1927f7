"""What the reports say: the opening, the scope, headlines, titles, waivers and what to do."""

import datetime
import json
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuproof.core.outcome import Problem
from gpuproof.core.records.courses import CellTimes, CourseRecord
from gpuproof.core.records.fabric import XidRecord
from gpuproof.core.records.launching import ApiLatency, ClusterRecord, LaunchedPod, LaunchRecord, Percentiles
from gpuproof.core.records.measuring import (
    GpuTimeRecord,
    IsolationRecord,
    MeasuredDevice,
    Measurement,
    NeighbourTiming,
    WorkloadRecord,
)
from gpuproof.core.records.monitoring import AlertReach, AlertRecord, AlertTimes
from gpuproof.perf.judges import judge
from gpuproof.report.folder import write_results
from gpuproof.report.for_ci import markdown, metrics
from gpuproof.report.html import report_html
from gpuproof.report.opening import opening, steps
from gpuproof.report.phrases import CLASS_CHECK, COURSE_CHECK, headline, title_of
from gpuproof.report.problems import LONGEST_HEADLINE, problem_groups
from gpuproof.report.results import Check, ListedWaiver, Rerun, Scope, WaivedProblem
from gpuproof.report.scope import scope_lines, why_not_whole
from gpuproof.report.terminal import check_lines, summary
from selftests.harness import allure_cases
from selftests.unit.test_reports import results

WAIVER = ListedWaiver(
    cause="pcie-degraded", node="gpu-7", until=datetime.date(2027, 1, 31), reason="riser on order", state="used"
)
PASSED = Check(id="a", status="passed")


def uuid(prefix, number):
    return f"{prefix}-{number:08x}-0000-0000-0000-000000000000"


def a_class(status="passed", ready=200, causes=(), due=0, first=100):
    marks = [{"due": due * (n >= first)} | ({"ready": n / 5.5} if n < ready else {}) for n in range(200)]
    members = [LaunchedPod(f"gp-{n}", "a", f"gpu-{n % 8}", "image", [uuid("MIG", n)], marks[n]) for n in range(200)]
    phases = {"pull": Percentiles(ready, 5, 9, 10, 11), "ready": Percentiles(ready, 18, 32.4, 35, 36)}
    nodes = {f"gpu-{n}": phases for n in range(8)}
    launch = LaunchRecord(noun="notebooks", size=200, ready=ready, phases=phases, nodes=nodes, members=members)
    problems = [Problem(cause, f"the class met {cause}") for cause in causes]
    return Check(id=CLASS_CHECK, status=status, records=[launch], problems=problems, markers=["at_scale"])


def matmul(slow=(), **counts):
    """On four cards of seven slices. A slow slice has the summary that earlier releases stored."""
    devices = [MeasuredDevice("gpu-7", uuid("MIG", n), uuid("GPU", n // 7), False) for n in range(28)]
    measurements = [
        Measurement(
            "A100", "matmul", "", figure, "gpu-7", each.device, 80 if n in slow else 100, "TFLOPS", card=each.card
        )
        for n, each in enumerate(devices)
        for figure in ("fp32", "fp16", "tf32", "bf16")
    ]
    judge(measurements, {})
    counts = {"sample": None, "noun": "devices", "offered": 28, "covered": 28} | counts
    record = WorkloadRecord(name="matmul", sizing="", devices=devices, measurements=measurements, **counts)
    problems = [
        Problem(
            "slow-gpu",
            f"matmul is slow on {name}, A100: " + "; ".join(str(each) for each in measurements if each.device == name),
            nodes=["gpu-7"],
            subjects=[name],
        )
        for name in (uuid("MIG", n) for n in slow)
    ]
    status = "failed" if slow else "passed"
    return Check(id="matmul", title="It is fast on each device.", status=status, records=[record], problems=problems)


def failing(cause, *nodes, **fields):
    return Check(
        id=f"finds-{cause}", status="failed", problems=[Problem(cause, f"{cause} seen", nodes=list(nodes), **fields)]
    )


def course(name, status="passed", **fields):
    problems = [Problem("image-pull", "5 of 9 notebooks cannot pull it")] * (status == "failed")
    record = CourseRecord(name=name, slot=None, students=9, ready=9, **fields)
    return Check(
        id=f"course[{name}]",
        title="It runs its lab.",
        status=status,
        records=[record],
        problems=problems,
        markers=["at_scale"],
    )


def waived():
    problem = Problem("pcie-degraded", "a narrow link", nodes=["gpu-7"], subjects=[uuid("GPU", 0)])
    found = [WaivedProblem(problem=problem, waivers=[WAIVER])]
    return Check(id="tests/a.py::test_health", title="Cards are healthy.", status="passed", waived=found)


def alert(reach=None, quick=False, **seconds_until):
    pods = [AlertTimes("a", "gpu-1", "A100", "idle", {"attributed": 1, **seconds_until})]
    pods.append(AlertTimes("b", "gpu-1", "A100", "busy", {"attributed": 1, "active": 2, "silent": 70}))
    return AlertRecord(name="GPUIdle", quick=quick, reach=reach, pods=pods)


WORKS = "200 students can start at once; nine in ten are working within 33 s."
NO_CLASS = "This run did not try a whole class."
OPENINGS = {
    f"{WORKS} Nothing was found wrong.": [a_class(), matmul()],
    f"{WORKS} One GPU on gpu-7 needs repair.": [a_class(), matmul(slow=range(7))],
    f"{WORKS} Two GPUs on gpu-7 need repair. One other problem on gpu-1 must be fixed.": [
        a_class(),
        matmul(slow=[0, 7]),
        failing("driver-skew", "gpu-1"),
    ],
    f"{WORKS} One GPU on gpu-0 needs repair.": [
        a_class(),
        matmul(),
        failing("wrong-results", "gpu-0", subjects=["gp-0", "gp-1"]),
    ],
    f"{WORKS} One known fault is accepted for now. Nothing else was found wrong.": [a_class(), waived()],
    "200 students can start if they arrive over 100 s; nine in ten are working within 33 s. Nothing was found wrong.": [
        a_class(due=100)
    ],
    f"{WORKS} Nothing was found wrong in what was checked.": [a_class(due=7, first=1), matmul(sample=3, covered=3)],
    "Only 150 of 200 students could start. One problem must be fixed.": [a_class("failed", 150, ["image-pull"])],
    "200 students can start at once, but too slowly: nine in ten are working within 33 s. One problem must be fixed.": [
        a_class("failed", causes=["slow-launch"])
    ],
    "The notebooks of 200 students started, but not everything worked. One problem must be fixed.": [
        a_class("failed", causes=["speed-collapse"])
    ],
    "It is not known whether 200 students can start at once. One check could not be completed.": [
        a_class("not verified")
    ],
    f"{NO_CLASS} Notebooks can be opened without a login. One problem must be fixed.": [failing("auth-open")],
    f"{WORKS} Two courses work. Nothing was found wrong.": [a_class(), course("vision"), course("nlp")],
    "The course nlp does not work. One problem must be fixed.": [course("vision"), course("nlp", "failed")],
    "Of two courses, one is known to work. One check could not be completed.": [
        course("vision"),
        Check(id=f"{COURSE_CHECK}[nlp]"),
    ],
    "The course ml does not work. One problem must be fixed.": [
        course("vision"),
        failing("quota").model_copy(update={"id": f"{COURSE_CHECK}[ml]"}),
    ],
    "Nothing was verified.": [],
}


@pytest.mark.parametrize("sentence", OPENINGS)
def test_the_opening_says_what_was_seen(sentence):
    assert opening(results(checks=OPENINGS[sentence])) == sentence


def test_a_slow_cpu_is_not_called_a_gpu():
    run = results(checks=[matmul(slow=[0])], scope=Scope(device="cpu"))

    assert opening(run) == f"{NO_CLASS} One problem on gpu-7 must be fixed."


@pytest.mark.parametrize("scope", [Scope(nodes=["gpu-7"]), Scope(rerun=Rerun(run_id="b", started="", folder=""))])
def test_a_partial_run_does_not_speak_for_the_class(scope):
    run = results(checks=[a_class()], scope=scope)

    assert "students" not in opening(run)
    assert "Verdict: PASSED, partial run" in summary(run)


@pytest.mark.parametrize(
    "fields",
    [
        {"unfinished": "it was interrupted"},
        {"scope": Scope(left_out=["b"])},
        {"scope": Scope(nodes=["gpu-7"])},
        {"scope": Scope(rerun=Rerun(run_id="b", started="", folder=""))},
        {"scope": Scope(excluded_nodes=["gpu-7"])},
        {"scope": Scope(overrides=["scale.notebooks=2"])},
        {"scope": Scope(device="cpu")},
        {"scope": Scope(kept=True)},
        {"scope": Scope(preset="semester", reductions=["it departs from the site file"])},
        {"checks": [matmul(sample=3, covered=3)]},
        {"checks": [PASSED, Check(id="b", status="not verified")]},
        {"checks": [failing("no-cuda").model_copy(update={"reasons": ["six devices are busy"]})]},
        {"checks": [Check(id="a", status="passed", records=[alert(quick=True)])]},
        {"checks": [Check(id="a", status="not applicable")]},
        {"checks": []},
        {"checks": [failing("no-cuda")]},
    ],
)
def test_only_a_whole_run_that_passed_has_room_to_sign(fields):
    whole = {"checks": [PASSED]}

    assert 'class="signature"' in report_html(results(**whole))
    assert 'class="signature"' not in report_html(results(**whole | fields))


def test_a_sample_stands_beside_the_verdict_unless_it_took_every_device():
    sampled, all_of_them = (results(checks=[matmul(sample=30, covered=covered)]) for covered in (3, 28))

    assert "Verdict: PASSED, sampled (" in summary(sampled)
    assert scope_lines(sampled) == ["Sampled: 3 of 28 devices (matmul)"]
    assert title_of(sampled.checks[0], Scope()) == "It is fast on each device (a sample: 3 of 28 devices)."
    assert (why_not_whole(all_of_them), scope_lines(all_of_them)) == ([], ["Measured in full: 28 devices (matmul)"])


def test_a_slow_gpu_has_a_short_headline_and_a_table():
    (group,) = problem_groups(results(checks=[matmul(slow=[1])]))
    heading, rows = group.figure_table()

    assert len(group.first.summary) > 250
    assert (group.headline, group.rest) == ("matmul is slow on MIG-00000001, A100", [])
    assert heading == ["Device", "Figure", "Slower by", "Measured", "Siblings' bound"]
    assert (len(rows), rows[0]) == (4, ["MIG-00000001", "matmul fp32", "20%", "80 TFLOPS", "90"])


@pytest.mark.parametrize("text", ["pods are refused by it: " + "why " * 60, "word " * 60, "x" * 300, "a\nb", ""])
def test_a_headline_is_one_short_line_and_loses_nothing(text):
    (group,) = problem_groups(results(checks=[Check(id="a", status="failed", problems=[Problem("assertion", text)])]))

    assert len(group.headline) <= LONGEST_HEADLINE
    assert "\n" not in group.headline
    assert all(word.strip(":") in " ".join([group.headline, *group.rest]) for word in text.split())


def test_what_is_dangerous_comes_first_and_what_stops_students_next():
    checks = [failing("alert-unrouted"), failing("driver-skew", "gpu-1"), a_class("failed", causes=["quota"])]
    checks += [Check(id="b", reasons=["they are busy"]), failing("wrong-results", "gpu-2")]

    listed = steps(results(checks=checks))

    assert [step.what for step in listed] == [
        "wrong-results seen",
        "the class met quota",
        "driver-skew seen",
        "alert-unrouted seen",
        "1 check was not verified in full",
    ]
    assert "they are busy" in listed[-1].how


def test_the_terminal_groups_problems_by_node_and_cause():
    ticket = {"details": {"serial number": "1324"}}
    checks = [failing("ecc-errors", "gpu-7", **ticket), failing("driver-skew", "gpu-1"), matmul(slow=[1, 2])]

    lines = summary(results(checks=checks)).splitlines()

    assert [line.strip().rpartition(" ")[2] for line in lines if line.startswith("FAILED") or line.endswith("]")] == [
        *("gpu-7", "[ecc-errors]", "[slow-gpu]"),
        *("gpu-1", "[driver-skew]"),
    ]
    assert "    serial number: 1324" in lines


@pytest.mark.parametrize(
    ("reach", "title"),
    [
        (None, "The alert fires (neither routing nor delivery was seen)."),
        (AlertReach(["admins"], False), "The alert fires (delivery was not seen)."),
        (AlertReach(["admins"], True), "The alert reaches a receiver."),
    ],
)
def test_a_stored_title_claims_no_more_than_was_seen(reach, title):
    check = Check(id="a", title="The alert reaches a receiver.", status="passed", records=[alert(reach)])

    assert title_of(check, Scope()) == title
    assert ("reaches a receiver" in report_html(results(checks=[check]))) == ("reaches" in title)


def test_a_course_shows_its_cells_and_names_itself_in_its_problems():
    cells = [CellTimes(3, "<b>train()", 2, Percentiles(9, 40, 50, 61, 61), 0)]
    run = results(checks=[course("vision", lab="lab1.ipynb", finished=9, cells=cells), course("nlp", "failed")])

    assert "9 ran all of lab1.ipynb; cell 3 was the slowest, with a median of 40s" in summary(run)
    assert "<td>3</td><td>2s</td><td>40s</td><td>50s</td><td>61s</td>" in report_html(run)
    assert "<code>&lt;b&gt;train()</code>" in report_html(run)
    assert steps(run)[0].what == "nlp: 5 of 9 notebooks cannot pull it"
    assert title_of(run.checks[1], Scope()) == "It runs its lab (it has no lab). [nlp]"


def test_waivers_stand_beside_the_verdict_in_every_output(tmp_path):
    idle = [WAIVER.model_copy(update={"state": state, "reason": f"this is {state}"}) for state in ("expired", "unused")]
    run = results(checks=[waived()], scope=Scope(preset="semester", waivers=[WAIVER, *idle]))
    write_results(tmp_path, run)
    files = ("junit.xml", "summary.md", "allure-results/environment.properties")
    first_page = (tmp_path / "report.html").read_text().partition('class="signature"')[0]

    for text in (summary(run).partition("Verdict")[2], first_page, *((tmp_path / each).read_text() for each in files)):
        assert all(part in text for part in ("with 1 waiver", str(WAIVER), "this is expired", "this is unused"))
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert [(each.tag, "a narrow link" in each.text) for each in case] == [("system-out", True)]
    assert [(case["name"], case["status"], str(WAIVER) in json.dumps(case)) for case in allure_cases(tmp_path)] == [
        ("Cards are healthy (except for the waived pcie-degraded).", "passed", True)
    ]
    samples = [sample for family in text_string_to_metric_families(metrics(run)) for sample in family.samples]
    assert [each.labels["waived"] for each in samples if each.name == "gpuproof_problem"] == ["true"]
    assert [each.value for each in samples if each.name == "gpuproof_waivers"] == [1, 1, 1]


def test_waiting_and_gpu_time_are_told_apart_from_work():
    spent = [GpuTimeRecord(devices=2, held_minutes=held, work_minutes=4) for held in (5, 7)]
    run = results(checks=[Check(id="a", status="passed", seconds=3, waited_seconds=600, records=spent)])

    assert check_lines(run.checks[0]).endswith("(3s, after waiting 10m for devices)")
    for text in (summary(run), markdown(run), report_html(run)):
        assert "12 GPU-minutes held, 8 of them work" in text
    assert 'gpuproof_gpu_held_seconds{cluster="",simulated="false"} 720.0' in metrics(run)


def test_a_signature_does_not_cover_nodes_that_cannot_be_tested():
    page = report_html(results(checks=[PASSED], scope=Scope(preset="semester", not_tested=["amd-1, with 8 GPUs"])))

    assert "no node left out" not in page
    assert "does not cover the nodes" in page.partition('class="signature"')[2]


def test_what_was_not_seen_is_not_reported_as_none_or_as_all():
    watch = ClusterRecord(api_latency=ApiLatency(1, 1, 1), controllers_watched=0, restarts={}, new_critical_alerts=[])
    isolation = IsolationRecord(noun="slices", sample=None, nodes=1, timings=[NeighbourTiming("a", "b", 1, 1)] * 7)
    in_part = Check(id="a", reasons=["a node is busy"], records=[isolation])

    assert headline(watch).endswith("no controller was watched")
    assert headline(XidRecord(seconds=9, nodes=0)) == "Xid errors could not be read on any node"
    assert scope_lines(results(checks=[in_part])) == ["Measured in part: 7 slices on 1 node (isolation)"]
