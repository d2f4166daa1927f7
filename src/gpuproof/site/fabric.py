"""Site keys for the network between nodes, and for storage."""

from gpuproof.site.values import Section


class Network(Section):
    """All-reduce across nodes."""


class Storage(Section):
    """Volumes under the whole class."""
