"""The command that finds waste in users' workloads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuproof.cli.options import Overrides
from gpuproof.core.exiting import INCOMPLETE
from gpuproof.core.outcome import InputError

Form = Literal["table", "json", "csv", "html"]


def audit(
    site_file: Annotated[Path | None, typer.Option("--site", metavar="FILE", help="The cluster's site file.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Audit a made-up week on a simulated cluster.")] = False,
    days: Annotated[float, typer.Option(metavar="N", help="How far to look back; at most 90.")] = 7,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A detection, or idle-ladder; repeatable.")
    ] = None,
    form: Annotated[Form, typer.Option("--format", case_sensitive=False, help="Of the standard output.")] = "table",
    email: Annotated[bool, typer.Option("--email", help="Mail users and administrators.")] = False,
    enforce: Annotated[bool, typer.Option("--enforce", help="Stop idle work that was warned twice.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Only show who was warned when.")] = False,
    overrides: Overrides = None,
) -> None:
    """Find waste in users' workloads. Changes nothing without --email."""
    from gpuproof.audit.request import Request, carry_out, warnings_of
    from gpuproof.report import audit as forms
    from gpuproof.report.terminal import printable
    from gpuproof.site import load_site

    if sandbox == bool(site_file):
        raise InputError("give either --site FILE or --sandbox")
    request = Request(days, [name.strip().lower().replace("_", "-") for name in only or []], email, enforce)
    with _target(site_file) as path:
        site = load_site(path, overrides or [])
        if history:
            print(printable(forms.history_table(warnings_of(site).entries())), end="")
            return
        review = carry_out(request, site)
    render = {"table": forms.as_tables, "json": forms.as_json, "csv": forms.as_csv, "html": forms.as_html}[form]
    print(printable(render(review)), end="")
    if form == "csv":
        print(printable("".join(f"{remark}\n" for remark in forms.remarks(review))), end="", file=sys.stderr)
    raise typer.Exit(INCOMPLETE if review.missing or review.failures else 0)


@contextmanager
def _target(site_file: Path | None) -> Iterator[Path]:
    from gpuproof.sandbox.embedded import EmbeddedSandbox

    if site_file:
        yield site_file
        return
    print("Starting the sandbox, a simulated cluster on this machine", file=sys.stderr, flush=True)
    sandbox = EmbeddedSandbox(["wasteful-users"], "varied")
    try:
        sandbox.wait_until_ready()
        yield sandbox.site_file
    finally:
        sandbox.stop()
