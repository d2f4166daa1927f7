"""report.html: one file, with no script and nothing to fetch."""

from datetime import UTC, datetime
from functools import cache

from jinja2 import Template

from gpuproof.core.records import KINDS
from gpuproof.report import device_plots, fleet_map, launch_plots, monitoring_plots, opening, phrases, problems, scope
from gpuproof.report.comparison import changes, software
from gpuproof.report.pages import templates
from gpuproof.report.results import Results

MODULES = (device_plots, fleet_map, launch_plots, monitoring_plots, opening, phrases, problems, scope)


def report_html(results: Results, earlier: Results | None = None) -> str:
    comparison = {"earlier": earlier, "changes": changes(earlier, results) if earlier else []}
    return _page().render(results=results, software=software(results), versions=_versions(results), **comparison)


@cache
def _page() -> Template:
    """Every run writes its report twice, and compiling costs more than rendering."""
    environment = templates()
    environment.globals.update({module.__name__.rpartition(".")[2]: module for module in MODULES}, kinds=KINDS)
    environment.filters.update(headline=phrases.headline, short=problems.short_names)
    environment.filters.update(sentence=_sentence, day=_day, topic=_topic)
    return environment.get_template("report.html")


def _versions(results: Results) -> list[str]:
    """Of the software that a signature accepts."""
    versions = {
        "Kubernetes": results.cluster.get("kubernetes"),
        **results.releases,
        "driver": software(results).get("driver"),
    }
    return [f"{name} {version}" for name, version in versions.items() if version]


def _topic(check_id: str) -> str:
    return check_id.rpartition("::")[2].partition("[")[0].removeprefix("test_").replace("_", " ")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def _day(started: str) -> str:
    try:
        at = datetime.fromisoformat(started).astimezone(UTC)
    except ValueError:
        return started
    return f"{at.day} {at:%B %Y, %H:%M} UTC"
