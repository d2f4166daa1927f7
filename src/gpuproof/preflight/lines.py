"""What `doctor` prints."""

from typing import Literal, NamedTuple


class Line(NamedTuple):
    """One thing that doctor found."""

    state: Literal["ok", "missing", "would fail"]  # "missing" would leave a run incomplete
    text: str
