"""The baselines file: made from healthy runs, and fit for review in git."""

import shlex
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field, field_validator

from gpuproof.core.documents import Document
from gpuproof.core.files import write_atomically
from gpuproof.core.outcome import InputError
from gpuproof.core.records.measuring import Measurement, MeasurementKey
from gpuproof.site.values import Section

BASELINES_VERSION = 1
HEADING = (
    "# Written by gpuproof baseline record. A device fails when its speed falls short by more than the tolerance.\n"
)


class Baseline(Section):
    """The expected value of one figure on one kind of hardware."""

    hardware: str
    workload: str
    sizing: str
    figure: str
    value: Annotated[float, Field(gt=0)]
    unit: str
    tolerance: Annotated[float, Field(gt=0, lt=1)]
    devices: int = 1

    @property
    def key(self) -> MeasurementKey:
        return self.hardware, self.workload, self.sizing, self.figure


class Baselines(Section):
    """The whole file."""

    version: int
    simulated: bool
    baselines: list[Baseline]

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != BASELINES_VERSION:
            raise ValueError(f"this gpuproof reads baselines of version {BASELINES_VERSION}")
        return version

    @field_validator("baselines")
    @classmethod
    def _unambiguous(cls, baselines: list[Baseline]) -> list[Baseline]:
        seen: set[MeasurementKey] = set()
        for baseline in baselines:
            if baseline.key in seen:
                raise ValueError(f"there are two baselines for {', '.join(baseline.key)}")
            seen.add(baseline.key)
        return baselines


def why_not_read(path: Path | None) -> str | None:
    if path is None or path.exists():
        return None
    return (
        f"perf.baselines names {path}, which does not exist; correct the path, "
        f"or record it from a healthy run with: gpuproof baseline record RUN_FOLDER --out {shlex.quote(str(path))}"
    )


def load_baselines(path: Path | None, *, simulated: bool) -> dict[MeasurementKey, Baseline]:
    """A file that has not been recorded yet holds none."""
    if path is None or not path.exists():
        return {}
    stored = Document(path, "baselines file").validate(Baselines)
    if stored.simulated != simulated:
        raise InputError(f"{path}: figures from a simulated cluster and from a real one cannot be mixed")
    return {baseline.key: baseline for baseline in stored.baselines}


def record_baselines(path: Path, measurements: list[Measurement], *, simulated: bool) -> int:
    """Set each figure to the median over devices. Other entries, and tolerances that were edited, stay."""
    baselines = load_baselines(path, simulated=simulated)
    figures = defaultdict(list)
    for measured in measurements:
        figures[measured.key].append(measured)
    for key, alike in figures.items():
        baselines[key] = Baseline(
            **dict(zip(("hardware", "workload", "sizing", "figure"), key, strict=True)),
            value=float(f"{statistics.median(each.value for each in alike):.4g}"),
            unit=alike[0].unit,
            tolerance=baselines[key].tolerance if key in baselines else alike[0].tolerance,
            devices=len({each.device for each in alike}),
        )
    stored = Baselines(
        version=BASELINES_VERSION, simulated=simulated, baselines=[baselines[key] for key in sorted(baselines)]
    )
    write_atomically(
        path, HEADING + yaml.safe_dump(stored.model_dump(), sort_keys=False, default_flow_style=None, width=1000)
    )
    return len(figures)
