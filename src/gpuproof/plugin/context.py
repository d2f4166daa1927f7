"""What the controller tells every process that runs checks."""

import datetime
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pytest
from pydantic import BaseModel

from gpuproof.core.files import write_atomically
from gpuproof.core.journal import Journal
from gpuproof.kube.client import Client
from gpuproof.kube.run import Run
from gpuproof.plugin.confining import Confinement
from gpuproof.plugin.waiving import list_waivers
from gpuproof.report.results import Check, ListedWaiver
from gpuproof.safety.stop import StopSignal
from gpuproof.site import Site, load_site
from gpuproof.site.presets import without_own_samples


class Collected(BaseModel):
    """The checks that will run, and the ids of those that pytest found but did not select."""

    checks: list[Check]
    left_out: list[str]


@dataclass
class RunContext:
    """What the controller and its workers share: the run's id, its site file and its folders."""

    run_id: str
    site_file: str
    overrides: list[str]
    out: str
    scratch: str
    keep: bool
    preset: str | None
    command: str  # runs the suite like this again
    interrupted: bool = False
    is_live: bool = False  # progress is drawn on a terminal, and not printed line by line
    today: str = field(default_factory=lambda: str(datetime.date.today()))  # so that no waiver expires during a run
    began: float = field(default_factory=time.time)
    every_device: bool = False
    only_nodes: list[str] = field(default_factory=list)
    cordoned: list[str] = field(default_factory=list)
    is_narrowed: bool = False  # by --rerun
    failed_on: dict[str, list[str]] = field(default_factory=dict)  # by selector, nodes that --rerun must reach

    @cached_property
    def run(self) -> Run:
        site = load_site(Path(self.site_file), self.overrides).confined_to(self.only_nodes, self.cordoned)
        site = without_own_samples(site) if self.every_device else site
        return Run(Client(site), site, self.run_id)

    @cached_property
    def waivers(self) -> list[ListedWaiver]:
        return list_waivers(self.run.site, datetime.date.fromisoformat(self.today))

    def confine(self, chosen: Confinement) -> None:
        """Once, before any check begins. Choosing the nodes needs the run's client, so the run exists already."""
        self.only_nodes, self.cordoned = chosen.nodes, chosen.cordoned
        self.is_narrowed, self.failed_on = chosen.is_narrowed, chosen.failed_on
        self.run.site = self.run.site.confined_to(chosen.nodes, chosen.cordoned)

    def announce(self, collected: Collected) -> None:
        """xdist tells the controller only the ids of what its workers have collected."""
        write_atomically(Path(self.scratch, "checks.json"), collected.model_dump_json())

    def announced(self) -> Collected:
        return Collected.model_validate_json(Path(self.scratch, "checks.json").read_bytes())

    @cached_property
    def stop(self) -> StopSignal:
        return StopSignal(Path(self.scratch))


RUN_CONTEXT = pytest.StashKey[RunContext]()
SITE = pytest.StashKey[Site]()  # set under --collect-only too, when there is no run
JOURNAL = pytest.StashKey[Journal]()
