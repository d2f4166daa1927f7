"""The reports in a real browser."""

import pytest

from gpuproof.audit.review import Review
from gpuproof.audit.totals import GpuHours
from gpuproof.core.outcome import Problem
from gpuproof.core.records.fabric import (
    AllReduceTrial,
    NetworkRecord,
    StorageFigure,
    StorageRecord,
    XidEvent,
    XidRecord,
)
from gpuproof.core.records.measuring import BurnPoint, BurnRecord, BurnSeries
from gpuproof.report.audit import as_html
from gpuproof.report.folder import write_results
from gpuproof.report.results import Check, Scope
from selftests.browser import PHONE, needs_chromium, opened
from selftests.unit.test_report_views import measured_run
from selftests.unit.test_report_words import WAIVER, a_class, alert, failing, matmul, waived
from selftests.unit.test_reports import results

pytestmark = needs_chromium
PAPER_WIDTH, PAPER_HEIGHT = 680, 950  # pixels inside the margins, of A4's width and Letter's height
MARKUP = "<img src=picture.png onerror=console.error(1)>" + "x" * 200


def failed(name, *nodes):
    problem = Problem("no-cuda", f"{name} found no device", "look", MARKUP, list(nodes), [MARKUP])
    return Check(id=name, status="failed", problems=[problem], excerpts={"pod.log": MARKUP}, rerun=MARKUP)


@pytest.mark.parametrize(
    ("other", "heading"),
    [
        (Check(id="b", status="not applicable"), "Passed"),
        (failed("b", "gpu-1"), "Failed"),
        (Check(id="b", status="not verified", reasons=[MARKUP]), "Incomplete"),
    ],
    ids=["passed", "failed", "incomplete"],
)
def test_the_page_gives_its_verdict_and_filters_its_checks(other, heading, tmp_path):
    write_results(tmp_path, results(checks=[Check(id="a", status="passed"), other]))

    with opened(tmp_path / "report.html", width=PHONE) as page:
        shown = page.locator(".check:visible .status")
        assert page.inner_text("h1").startswith(heading)
        assert shown.all_inner_texts() == ["passed", other.status]
        page.get_by_label("passed").uncheck()
        assert shown.all_inner_texts() == [other.status]
        shown.click()
        assert (MARKUP in page.inner_text("body")) == (heading != "Passed")


def test_one_fault_that_fails_several_checks_is_one_problem(tmp_path):
    write_results(tmp_path, results(checks=[failed("a", "gpu-1"), failed("b", "gpu-1"), failed("c", "gpu-2")]))

    with opened(tmp_path / "report.html") as page:
        shared, apart = page.locator("section.failed").all_text_contents()

    assert "a found no device" in shared
    assert "b found no device" in shared
    assert "gpu-2" in apart


def test_the_page_names_the_drivers_and_marks_a_node_that_failed_as_a_whole(tmp_path):
    write_results(tmp_path, measured_run(status="failed", problems=[Problem("image-pull", "no", nodes=["gpu-2"])]))

    with opened(tmp_path / "report.html") as page:
        assert page.inner_text("dt:text-is('GPU nodes') + dd") == "driver 580.1"
        assert page.locator(".node", has_text="gpu-2").inner_text().split() == ["gpu-2", "image-pull", "?"]


def crowded_run():
    """A whole run with every picture, many problems and several waivers."""
    events = [XidEvent(MARKUP, MARKUP, 79, MARKUP, "hardware", True, "failed")]
    pairs = [AllReduceTrial([MARKUP, "b"], 1, error=MARKUP, is_bad=True), AllReduceTrial(["b", "c"], 2, 11.5)]
    network = NetworkRecord(hardware=MARKUP, backend="NCCL", mebibytes=1, transports={"b": MARKUP}, pairs=pairs)
    volumes = {"volume": "home", "storage_class": MARKUP, "file_systems": ["nfs"], "cold_read_by": [], "students": 200}
    storage = StorageRecord(bytes_moved=1, figures=[StorageFigure("write", "MB/s", 400, 12, 1, 2400, 5)], **volumes)
    burn = BurnRecord(series=[BurnSeries(MARKUP, "a", "a", MARKUP, [BurnPoint(at, 90, 70, 300) for at in range(9)])])
    records = [alert(firing=60), network, storage, burn, XidRecord(seconds=1, nodes=1, events=events)]
    checks = [a_class(), matmul(slow=[3]), waived(), Check(id="b", status="passed", records=records)]
    checks += [failing("driver-mismatch", f"gpu-{number}") for number in range(20)]
    waivers = [WAIVER.model_copy(update={"node": f"gpu-{number}"}) for number in range(12)]
    return results(checks=checks, scope=Scope(preset="semester", class_size=200, waivers=waivers))


def test_a_crowded_report_fits_a_phone_and_its_first_page_fits_the_paper(tmp_path):
    write_results(tmp_path, crowded_run())

    with opened(tmp_path / "report.html", width=PHONE) as page:
        for picture in (".fleet svg", ".chart > svg", ".bars svg", ".strips > svg", ".chain svg"):
            assert page.locator(picture).first.bounding_box()["width"] > 50, picture
        assert page.locator(".steps li").count() == 6
        assert page.evaluate(
            "[...document.querySelectorAll('a[href^=\"#\"]')].every(a => document.querySelector(a.hash))"
        )
        page.emulate_media(media="print")
        page.set_viewport_size({"width": PAPER_WIDTH, "height": PAPER_HEIGHT})
        first = page.locator(".first-page")
        assert first.bounding_box()["height"] < PAPER_HEIGHT
        assert first.evaluate("page => getComputedStyle(page).breakAfter") == "page"
        assert all(text in first.inner_text() for text in ("200 students", "riser on order", "is not accepted"))
        assert page.evaluate("document.documentElement.scrollWidth") <= PAPER_WIDTH
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": PHONE, "height": 800})


def test_the_audit_opens_with_its_totals(tmp_path):
    totals = [GpuHours(f"{MARKUP}{number}", 10, 2, 7, 1) for number in range(25)]
    (tmp_path / "audit.html").write_text(as_html(Review("campus", False, 0, 1, totals=totals)))

    with opened(tmp_path / "audit.html", width=PHONE) as page:
        assert page.inner_text(".opening").startswith("250 GPU-hours were held: 50 were used, and 175 (70%) wasted.")
        assert [row.split() for row in page.locator("tr").all_inner_texts()[-2:]] == [
            ["5", "more", "50.0", "10.0", "35.0", "5.0"],
            ["Total", "250.0", "50.0", "175.0", "25.0"],
        ]
