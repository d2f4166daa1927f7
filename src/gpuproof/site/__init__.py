"""The site file: one validated settings object."""

from collections.abc import Iterable
from pathlib import Path

from gpuproof.core.documents import Document
from gpuproof.site.launching import Claim
from gpuproof.site.model import Site

__all__ = ["Claim", "Site", "load_site"]


def load_site(path: Path, overrides: Iterable[str] = (), *, text: str | None = None) -> Site:
    """With `text`, the path only names it and anchors its relative paths."""
    document = Document(path, "site file", text)
    for assignment in overrides:
        document.override(assignment)
    return document.validate(Site)
