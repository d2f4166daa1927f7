"""Site keys for profiling models and for trying a plan."""

from typing import Annotated, Literal

from pydantic import Field

from gpuproof.site.values import AnyCase, FilePath, Section, Timeout

BuiltInModel = Literal["wide-deep", "encoder"]


class Packing(Section):
    """Which models to profile, and which plan to try on the cluster."""

    profile: list[Annotated[BuiltInModel, AnyCase]] = Field(default_factory=list)
    """Models to profile on each kind of device: `wide-deep`, `encoder` or both."""
    width: Annotated[int, Field(ge=8, le=16384)] = 1024
    """Of the profiled models' hidden layers."""
    each_batch: Timeout = 2
    """How long each batch size is measured."""
    plan: FilePath | None = None
    """A `plan.json` from `gpuproof plan`, to try on the cluster."""
    duration: Timeout = 30
    """How long the plan's replicas serve together."""
    tolerance: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """The share by which a workload's goodput may fall short of the prediction."""
