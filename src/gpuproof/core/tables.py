"""Tables for the terminal, as plain text with one line for each row, so that grep finds whole rows."""

import io
import sys
from collections.abc import Container, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def format_table(
    heading: Sequence[str], rows: Iterable[Sequence[str]], *, right_aligned: Container[str] = (), indent: str = ""
) -> str:
    """Cells are never wrapped, cut or coloured. `right_aligned` names columns by their heading."""
    columns = (Column(_cell(name), justify="right" if name in right_aligned else "left") for name in heading)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    text = io.StringIO()
    Console(file=text, width=sys.maxsize, force_terminal=False, force_jupyter=False, color_system=None).print(table)
    return "\n".join((indent + line).rstrip() for line in text.getvalue().splitlines())


def _cell(text: str) -> Text:
    """rich reads no markup or emoji code in a Text."""
    return Text(" ".join("".join(each if each.isprintable() else " " for each in text).split()))
