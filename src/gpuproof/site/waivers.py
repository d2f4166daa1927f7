"""Site keys for faults that are known, and accepted for a time."""

import difflib
import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from gpuproof.core.causes import all_causes
from gpuproof.site.dates import Date
from gpuproof.site.values import AnyCase, Name, Section

MOST_WAIVERS = 1000
NEVER_WAIVED = {
    "leftover": "the run must leave the cluster as it found it",
    **dict.fromkeys(("api-strain", "controller-strain", "node-pressure", "critical-alert"), "it is a safety stop"),
    "auth-open": "anyone could use a student's notebook",
    "device-shared": "one student could reach another's work",
    "wrong-results": "students would get wrong answers",
}


class Waiver(Section):
    """A known fault of one node or device, which does not fail a run."""

    cause: str
    """The cause's name, as a failure shows it in brackets."""
    node: Annotated[Name, AnyCase] | None = None
    """Alone, it covers all of the node's devices. Give this, `device`, or both."""
    device: str | None = None
    """The UUID of a card, which covers its slices too, or of one slice."""
    until: Date
    """The last day on which it works."""
    reason: Annotated[str, Field(min_length=1, max_length=500)]
    """For whoever reads the report."""

    @field_validator("cause")
    @classmethod
    def _can_be_waived(cls, typed: str) -> str:
        cause, known = re.sub(r"[_ ]", "-", typed.lower()), all_causes()
        if cause in NEVER_WAIVED:
            raise ValueError(f"{cause} cannot be waived, since {NEVER_WAIVED[cause]}")
        if cause not in known:
            (nearest,) = difflib.get_close_matches(cause[:80], known, 1, 0)
            raise ValueError(f"there is no such cause; the nearest is {nearest}")
        if not known[cause].fails:
            raise ValueError(f"{cause} fails no check, and a waiver cannot stand in for what was not measured")
        return cause

    @field_validator("device")
    @classmethod
    def _is_a_uuid(cls, typed: str) -> str:
        if not (found := re.fullmatch(r"(GPU|MIG-GPU|MIG)-([-/\w]{1,80})", typed, re.IGNORECASE | re.ASCII)):
            raise ValueError("expected the UUID of a card or a slice, which begins with GPU- or MIG-")
        return f"{found[1].upper()}-{found[2].lower()}"

    @model_validator(mode="after")
    def _names_a_place(self) -> Self:
        if not (self.node or self.device):
            raise ValueError("a waiver must name a node or a device")
        return self


Waivers = Annotated[list[Waiver], Field(max_length=MOST_WAIVERS)]
