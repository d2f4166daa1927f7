"""`gpuproof history`, and the simulated nights that show it."""

import datetime
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.core.files import write_atomically
from gpuproof.core.outcome import InputError


def history(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Holds a folder for each run.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: FOLDER/history.html.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The cluster, if the folder has runs of several.")
    ] = None,
) -> None:
    """Sum up many runs of one cluster, and write a page about them."""
    from gpuproof.history.overview import Overview
    from gpuproof.history.page import history_html
    from gpuproof.history.summary import summary
    from gpuproof.report.terminal import printable

    page = out or folder / "history.html"
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names the page, so it must end in .html, unlike {page}")
    overview = Overview.read(folder, datetime.datetime.now(datetime.UTC), name)
    print(summary(overview), flush=True)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(page, history_html(overview, page.parent))
    except OSError as error:
        raise InputError(f"cannot write {page}: {error.strerror}") from None
    print(printable(f"\nPage: {page}"))


def simulated_history(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="A new folder, for the runs and their page.")],
    nights: Annotated[int, typer.Option(min=1, max=14, metavar="N", help="Stop after this many.")] = 14,
) -> None:
    """Run a few checks on a fortnight of simulated nights, and write the history's page."""
    from gpuproof.sandbox.embedded import require_extra

    require_extra()
    from gpuproof.cli.nights import run_nights

    run_nights(folder.absolute(), nights)
    history(folder)
