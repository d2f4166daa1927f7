"""The folder that a run writes."""

from pathlib import Path

from gpuproof.files import write_atomically
from gpuproof.report.for_ci import markdown, metrics
from gpuproof.report.html import report_html
from gpuproof.report.junit import junit_xml
from gpuproof.report.results import Results


def write_results(folder: Path, results: Results) -> None:
    write_atomically(folder / "results.json", results.model_dump_json(indent=1))
    write_reports(folder, results)


def write_reports(folder: Path, results: Results, earlier: Results | None = None) -> None:
    write_atomically(folder / "summary.md", markdown(results))
    write_atomically(folder / "metrics.prom", metrics(results))
    write_atomically(folder / "junit.xml", junit_xml(results))
    write_atomically(folder / "report.html", report_html(results, earlier))
