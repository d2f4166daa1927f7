"""What the director tells every process that runs checks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from gpuproof.journal import Journal
from gpuproof.kube.client import Client
from gpuproof.kube.run import Run
from gpuproof.outcome import NotVerified
from gpuproof.site import load_site


@dataclass
class Briefing:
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

    def stop_the_run(self) -> None:
        Path(self.scratch, "stop").touch()

    def raise_if_stopped(self) -> None:
        if Path(self.scratch, "stop").exists():
            raise NotVerified("the run stopped to spare the cluster")


BRIEFING = pytest.StashKey[Briefing]()
JOURNAL = pytest.StashKey[Journal]()
