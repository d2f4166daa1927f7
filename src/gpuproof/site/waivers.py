"""Site keys for faults that are known, and accepted for a time."""

from gpuproof.site.values import Section


class Waiver(Section):
    """A known fault."""

    cause: str
    """The cause's name."""


Waivers = list[Waiver]
