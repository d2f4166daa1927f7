"""Profiles of models, and the trial of a plan."""

from typing import Literal

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import Record


@dataclass
class ProfilePoint:
    """A model at one batch size."""

    batch: int
    throughput: float
    p99: str
    memory: str


@dataclass
class ModelProfile:
    """A model on one kind of device, as in profiles.yaml."""

    model: str
    width: int
    gpu: str
    slice: str
    source: str
    points: list[ProfilePoint]


class ProfilesRecord(Record):
    """The profiles that a run measured."""

    kind: Literal["profiles"] = "profiles"
    profiles: list[ModelProfile]


@dataclass
class Replica:
    """What one replica of a plan delivered."""

    workload: str
    hardware: str
    node: str
    device: str
    batch: int
    rate: float
    goodput: float
    p99: float
    slowdown: float  # of a batch, against a like replica that ran alone


class TrialRecord(Record):
    """The trial of a plan."""

    kind: Literal["trial"] = "trial"
    seconds: float
    replicas: list[Replica]
