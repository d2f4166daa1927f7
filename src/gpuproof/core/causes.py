"""The registry of causes. Its entries are in causes.yaml."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Cause:
    """One reason why a check does not pass. causes.yaml explains the fields."""

    name: str
    section: str
    means: str
    next: str
    stated: bool = False
    fails: bool = True


@cache
def all_causes() -> dict[str, Cause]:
    sections = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {name: Cause(name, title, **entry) for title, each in sections.items() for name, entry in each.items()}


def find_cause(name: str) -> Cause:
    """A site's own check may name a cause that is not in the registry."""
    return all_causes().get(name) or Cause(name, "", "", "read the evidence")
