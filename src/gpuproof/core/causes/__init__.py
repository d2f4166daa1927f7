"""The registry of causes. Each YAML file here is a section of docs/causes.md; docs/generate.py rewrites that page."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Cause:
    """One reason why a check does not pass."""

    name: str
    section: str
    means: str  # what happened
    next: str  # what to try; a failure prints it, unless it knows something more exact
    stated: bool = False  # a device or the API server said so outright, so no trouble on the runner can explain it
    fails: bool = True  # false if the cluster is not at fault, so that the check is only not verified


@cache
def all_causes() -> dict[str, Cause]:
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    sections = [section for file in files for section in yaml.safe_load(file.read_bytes()).items()]
    return {name: Cause(name, title, **entry) for title, each in sections for name, entry in each.items()}


def find_cause(name: str) -> Cause:
    """A site's own check may name a cause that is not in the registry."""
    return all_causes().get(name) or Cause(name, "", "", "read the evidence")
