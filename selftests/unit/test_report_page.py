"""report.html in a real browser."""

import pytest

from gpuproof.core.outcome import Problem
from gpuproof.report.folder import write_results
from gpuproof.report.results import Check
from selftests.browser import PHONE, needs_chromium, opened
from selftests.unit.test_report_views import measured_run
from selftests.unit.test_reports import results

pytestmark = needs_chromium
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
