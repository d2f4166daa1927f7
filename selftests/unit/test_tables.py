"""Tables for the terminal."""

from gpuproof.core.tables import format_table


def test_columns_line_up_even_with_wide_characters():
    rows = [("a", "1", "x"), ("\u65e5\u672c\u8a9e", "1,000,000", "")]

    assert format_table(("Name", "Count", "Note"), rows, right_aligned=["Count"], indent="  ").splitlines() == [
        "  Name        Count  Note",
        "  a               1  x",
        "  \u65e5\u672c\u8a9e  1,000,000",
    ]


def test_outside_text_stays_text():
    rows = [["[bold]a[/] [/b] :smile:"], ["b\x1b[2J\r\nc\x9b\u202e"]]

    assert format_table(["[red]"], rows).splitlines() == ["[red]", "[bold]a[/] [/b] :smile:", "b [2J c"]


def test_no_setting_of_the_terminal_wraps_cuts_or_colours_a_row(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    long = " ".join(["word"] * 500)

    assert format_table(("A", "B"), [("a", long)]).splitlines() == ["A  B", f"a  {long}"]
