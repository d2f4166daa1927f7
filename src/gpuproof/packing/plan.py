"""plan.json: what runs on each GPU, and what that is predicted to cost and deliver."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpuproof.core.documents import Document
from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.demand import FORMAT_VERSION, Course, Memory, Product, Rate, Seconds, Title, Version, Workload
from gpuproof.site.values import Count, Section


class Tenant(Section):
    """A replica of a workload, or one notebook of a class."""

    name: Title
    memory: Memory
    slice: Title | None = None  # on a card that the plan cuts up
    start: int | None = None  # its first memory slice
    batch: Annotated[int, Field(ge=1)] | None = None
    rate: Rate | None = None
    wait: Seconds = 0  # the longest that a request waits for its batch to fill
    compute: float = 0  # the share of its device's time
    width: int | None = None


class PlannedGpu(Section):
    """One GPU of a plan, and its tenants."""

    gpu: Product
    slice: Title = WHOLE
    share: Count = 1
    price: float
    memory: Memory
    tenants: Annotated[list[Tenant], Field(min_length=1)]

    @property
    def is_cut(self) -> bool:
        return any(tenant.slice for tenant in self.tenants)


class Prediction(Workload):
    """A workload, with the requests a second that the plan expects it to answer in time."""

    goodput: Rate


class Plan(Section):
    """The contents of plan.json."""

    version: Version = FORMAT_VERSION
    goal: Literal["cost", "goodput"]
    planner: Literal["heuristic", "exact"]
    optimal: bool
    bound: float | None = None  # no plan has a lower cost or, for that goal, a higher goodput
    cost: float
    goodput: float
    workloads: list[Prediction]
    classes: list[Course]
    gpus: Annotated[list[PlannedGpu], Field(min_length=1)]
    sources: list[str]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        tenants = [tenant for gpu in self.gpus for tenant in gpu.tenants]
        served = {each.name for each in self.workloads}
        if odd := (served | {each.name for each in self.classes}) ^ {tenant.name for tenant in tenants}:
            raise ValueError(f"{min(odd)} must be both listed and placed on a GPU")
        if bare := [each.name for each in tenants if each.name in served and not (each.batch and each.rate)]:
            raise ValueError(f"a replica of {bare[0]} lacks its batch or rate")
        return self


def load_plan(path: Path) -> Plan:
    return Document(path, "plan").validate(Plan)
