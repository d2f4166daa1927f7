"""What every page shares: templates/page.html, its style sheet, the charts and the escaping of outside text."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuproof.core.outcome import some
from gpuproof.report.plots import number
from gpuproof.site.values import show_duration


def templates(*folders: Path) -> Environment:
    """With the templates of these folders beside the shared ones."""
    environment = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # that is a third of the time to compile a template, which is rendered once or twice
    )
    environment.filters.update(duration=show_duration, some=some, number=number)
    return environment
