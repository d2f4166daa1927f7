"""What the controller tells every process that runs checks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from gpuproof.core.files import write_atomically
from gpuproof.core.journal import Journal
from gpuproof.kube.client import Client
from gpuproof.kube.run import Run
from gpuproof.report.results import Check
from gpuproof.safety.stop import StopSignal
from gpuproof.site import load_site

CHECKS = TypeAdapter(list[Check])


@dataclass
class RunContext:
    run_id: str
    site_file: str
    overrides: list[str]
    out: str
    scratch: str
    keep: bool
    preset: str | None
    command: str  # that runs the suite like this again
    interrupted: bool = False

    @cached_property
    def run(self) -> Run:
        site = load_site(Path(self.site_file), self.overrides)
        return Run(Client(site), site, self.run_id)

    def announce(self, checks: list[Check]) -> None:
        """xdist tells the controller only the ids of what its workers have collected."""
        write_atomically(Path(self.scratch, "checks.json"), CHECKS.dump_json(checks).decode())

    def announced(self) -> list[Check]:
        return CHECKS.validate_json(Path(self.scratch, "checks.json").read_bytes())

    @cached_property
    def stop(self) -> StopSignal:
        return StopSignal(Path(self.scratch))


RUN_CONTEXT = pytest.StashKey[RunContext]()
JOURNAL = pytest.StashKey[Journal]()
