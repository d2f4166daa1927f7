"""report.html: one file, with no script and nothing to fetch."""

from datetime import UTC, datetime

from gpuproof.core.records import KINDS
from gpuproof.report import device_plots, fleet_map, launch_plots, monitoring_plots, opening, phrases, problems, scope
from gpuproof.report.comparison import changes, software
from gpuproof.report.pages import templates
from gpuproof.report.results import Results

MODULES = (device_plots, fleet_map, launch_plots, monitoring_plots, opening, phrases, problems, scope)


def report_html(results: Results, earlier: Results | None = None) -> str:
    environment = templates()
    environment.globals.update({module.__name__.rpartition(".")[2]: module for module in MODULES}, kinds=KINDS)
    environment.filters.update(headline=phrases.headline, short=problems.short_names, sentence=_sentence, day=_day)
    comparison = {"earlier": earlier, "changes": changes(earlier, results) if earlier else []}
    return environment.get_template("report.html").render(results=results, software=software(results), **comparison)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def _day(started: str) -> str:
    try:
        at = datetime.fromisoformat(started).astimezone(UTC)
    except ValueError:
        return started
    return f"{at.day} {at:%B %Y, %H:%M} UTC"
