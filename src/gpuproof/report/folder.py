"""The folder that a run writes."""

from pathlib import Path

from gpuproof.core.files import drafted
from gpuproof.report.allure import complete_allure
from gpuproof.report.for_ci import markdown, metrics
from gpuproof.report.html import report_html
from gpuproof.report.junit import junit_xml
from gpuproof.report.results import Results

ALLURE_FOLDER = "allure-results"


def write_results(folder: Path, results: Results) -> None:
    with drafted({folder / "results.json": results.model_dump_json(indent=1), **_reports(folder, results)}):
        complete_allure(folder / ALLURE_FOLDER, results)


def write_reports(folder: Path, results: Results, earlier: Results | None = None) -> None:
    with drafted(_reports(folder, results, earlier)):
        pass


def _reports(folder: Path, results: Results, earlier: Results | None = None) -> dict[Path, str]:
    return {
        folder / "summary.md": markdown(results),
        folder / "metrics.prom": metrics(results),
        folder / "junit.xml": junit_xml(results),
        folder / "report.html": report_html(results, earlier),
    }
