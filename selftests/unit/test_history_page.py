"""history.html in a real browser."""

import re

from gpuproof.core.outcome import Problem
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.history.charts import MOST_POINTS, Charts
from gpuproof.history.page import history_html
from gpuproof.history.summary import summary
from gpuproof.report.results import Scope
from selftests.browser import DESKTOP, PHONE, needs_chromium, opened
from selftests.unit.made_up_runs import Nights, sliced, whole
from selftests.unit.test_report_words import waived

MARKUP = '<img src=x onerror="alert(1)">\x1b[2J'


@needs_chromium
def test_the_page_tells_the_story_and_keeps_outside_text_as_text(tmp_path):
    nights = Nights(whole(nodes=3) + sliced(MARKUP, "GPU-A"), length=12)
    for night in range(10):
        nights.gpus[0].speed = 100 if night < 5 else 93
        nights.drivers["gpu-2"] = MARKUP if night > 7 else "580"
        problems = [Problem("driver-skew", MARKUP, nodes=["gpu-2"])] * (night > 7)
        nights.run(busy=["gpu-3"], problems=problems, cluster={"name": MARKUP})
    nights.save(tmp_path, "a #night")
    (tmp_path / "a #night-10" / "report.html").touch()
    (tmp_path / MARKUP).mkdir()
    overview, file = nights.overview(tmp_path), tmp_path / "history.html"
    file.write_text(history_html(overview, tmp_path))
    assert "\x1b" not in summary(overview)
    with opened(file, PHONE) as page:
        assert page.locator("img").count() == 0
        assert page.locator(".timeline .strip").first.inner_text().split() == [*"????????✕✕"]
        failure = page.locator(".failure")
        assert f"driver on gpu-2: 580 → {MARKUP}" in failure.text_content()
        assert failure.locator("a").evaluate("link => link.href") == (tmp_path / "a #night-10/report.html").as_uri()
        assert "GPU-1-1 on gpu-1 has drifted" in page.locator(".drift").inner_text()
        assert page.locator(".host", has_text="gpu-3").locator(".age.never").count() == 2
        card = page.locator(".host details", has_text="GPU-1-1")
        assert card.locator(".age").inner_text() == "2"
        card.locator("summary").click()
        assert card.locator(".chart > svg .series.alarm").bounding_box()["height"] > 30
        assert "-7.0%" in card.locator("table").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
        page.set_viewport_size({"width": DESKTOP, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= DESKTOP
        page.set_viewport_size({"width": PHONE, "height": 800})


def test_a_long_line_is_thinned_without_losing_a_dip(tmp_path):
    nights = Nights(length=200)
    for night in range(200):
        nights.gpus[0].speed = {77: 91, 150: 98}.get(night, 100)
        nights.run(judged_by_the_past=False)
    (line,) = Charts(nights.overview(tmp_path)).of("GPU-1-1").lines
    shares = [share for _, share in line.points]
    assert len(shares) <= MOST_POINTS
    assert {round(share) for share in shares} == {91, 100}


def test_only_what_passed_everywhere_without_a_waiver_is_shown_as_passed(tmp_path):
    nights = Nights(length=4)
    nights.run()
    nights.run(scope=Scope(nodes=["gpu-1", "gpu-2"]))
    assert "too few healthy runs to see drift" in history_html(nights.overview(tmp_path), tmp_path)
    (sampled,) = nights.run().records(WorkloadRecord)
    sampled.sample, sampled.offered = 4, 9
    nights.run(checks=[waived()])
    overview = nights.overview(tmp_path)
    page = history_html(overview, tmp_path)
    verdicts, drivers, matmul, *_ = ("".join(re.findall(">(.)</i>", row)) for row in page.split('"strip marked"')[1:])
    assert (verdicts, drivers, matmul) == ("✓½½w", "✓½✓✓", "✓½½✓")
    assert overview.latest.endswith("passed (with 1 waiver).")
    assert "cards have drifted" in page
