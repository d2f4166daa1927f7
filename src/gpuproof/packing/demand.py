"""What the planner is told: the demand, the GPUs to choose from, and how each model performs on them."""

import difflib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from gpuproof.core.documents import Document
from gpuproof.core.outcome import some
from gpuproof.fleet.devices import WHOLE, as_label
from gpuproof.packing.hardware import KNOWN, Slice
from gpuproof.site.values import AnyCase, Count, Duration, LabelValue, Section, Timeout, parse_quantity

FORMAT_VERSION = 1
MOST_ENTRIES = 5000


def _readable(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(f"this gpuproof reads version {FORMAT_VERSION} of this file")
    return version


def _bytes(value: Any) -> int:
    try:
        amount = int(parse_quantity(str(value).replace(" ", "").removesuffix("B")))
    except ValueError:
        amount = 0
    if not 1 << 20 <= amount <= 1 << 44:
        raise ValueError("expected 1Mi to 16Ti of memory with its unit, such as 600Mi or 8Gi")
    return amount


def product_name(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    return next((known for known in KNOWN if known.lower() == as_label(name).lower()), as_label(name))


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("expected one line of printable text")
    return text


def _once_each(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(name.lower() for name in names).items() if count > 1]:
        raise ValueError(f"{what} {repeated[0]} is listed twice")


Version = Annotated[int, AfterValidator(_readable)]
Text = Annotated[str, Field(min_length=1, max_length=300), AfterValidator(_printable)]
Title = Annotated[Text, Field(max_length=63)]
Product = Annotated[LabelValue, BeforeValidator(product_name)]
SliceName = Annotated[Title, AnyCase]
Memory = Annotated[int, BeforeValidator(_bytes)]
Rate = Annotated[float, Field(gt=0, le=1e9)]
# Written with its unit, because it is read back like any duration that people type.
Seconds = Annotated[
    Duration, PlainSerializer(lambda seconds: f"{seconds:.9f}".rstrip("0").rstrip(".") + "s", when_used="json")
]
Share = Annotated[float, Field(ge=0.01, le=1)]


def device_name(gpu: str, slice_name: str) -> str:
    return gpu if slice_name == WHOLE else f"{gpu} {slice_name}"


class Point(Section):
    """A model's speed and memory at one batch size."""

    batch: Annotated[int, Field(ge=1, le=65536)]
    throughput: Rate  # requests a second, with batches run back to back
    p99: Timeout  # of one batch
    memory: Memory


class Profile(Section):
    """How one model performs on one kind of device."""

    model: Annotated[Title, AnyCase]
    gpu: Product
    slice: SliceName = WHOLE
    source: Text
    width: Annotated[int, Field(ge=8, le=16384)] | None = None  # of a built-in model, so that a trial can run it
    points: Annotated[list[Point], Field(min_length=1, max_length=32)]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model, self.gpu.lower(), self.slice

    @model_validator(mode="after")
    def _one_point_for_each_batch(self) -> Self:
        _once_each("the batch size", (str(point.batch) for point in self.points))
        return self


class Gpu(Section):
    """A type of GPU that a plan may use, with its price and stock."""

    name: Product
    slice: SliceName = WHOLE  # a slice that exists already; price and stock then count slices
    price: Annotated[float, Field(ge=1e-4, le=1e7)]
    stock: Annotated[int, Field(ge=0, le=100_000)] | None = None
    memory: Memory | None = None
    mig: bool = False
    share: Annotated[int, Field(ge=1, le=64)] = 1
    per_node: Annotated[int, Field(ge=1, le=64)] = 1

    @property
    def label(self) -> str:
        return device_name(self.name, self.slice) + (f" shared by {self.share}" if self.share > 1 else "")

    @property
    def bytes(self) -> int:
        if self.memory:
            return self.memory
        return KNOWN[self.name].memory if self.slice == WHOLE else KNOWN[self.name].slices[self.slice].memory

    @property
    def slices(self) -> dict[str, Slice]:
        """What a plan may cut it into."""
        return KNOWN[self.name].slices if self.mig else {}

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.name not in KNOWN and not self.memory:
            nearest = difflib.get_close_matches(self.name, KNOWN, 1, 0)[0]
            raise ValueError(f"unknown GPU {self.name}; the nearest known one is {nearest}. For another, give 'memory'")
        slices = KNOWN[self.name].slices if self.name in KNOWN else {}
        if self.slice != WHOLE and self.slice not in slices and not self.memory:
            raise ValueError(f"{self.name} has no slice {self.slice}")
        if self.mig and (not slices or self.slice != WHOLE):
            raise ValueError(f"no MIG layouts are known for {self.label}")
        return self


class Workload(Section):
    """A model to serve, with its request rate and latency limit."""

    name: Title
    model: Annotated[Title, AnyCase]
    rate: Annotated[float, Field(le=1e9)]
    latency: Annotated[Seconds, Field(gt=0)]

    @model_validator(mode="after")
    def _has_requests(self) -> Self:
        if self.rate < 0.001:
            raise ValueError(f"the rate of {self.name} is {self.rate:g}; it must be at least 0.001 requests a second")
        return self


class Course(Section):
    """A class of notebooks that each need some GPU memory."""

    name: Title
    notebooks: Count
    memory: Memory
    slice: SliceName | None = None  # the only MIG profile that it may get, or WHOLE
    gpus: list[Text] | None = None  # the labels of the only types that it may get


class ProfileFile(Section):
    """A file of profiles."""

    version: Version = FORMAT_VERSION
    profiles: list[Profile]

    @model_validator(mode="after")
    def _one_profile_for_each_device(self) -> Self:
        _once_each("the profile of", (f"{each.model} on {device_name(each.gpu, each.slice)}" for each in self.profiles))
        return self


class PartialDemand(ProfileFile):
    """A demand to which a site file's courses will be added."""

    goal: Annotated[Literal["cost", "goodput"], AnyCase] = "cost"
    utilization: Share = 0.7  # at 0.8, a model that the host holds back left no margin on a real GPU
    memory_utilization: Share = 0.9
    least_share: Share = 0.25
    gpus: Annotated[list[Gpu], Field(max_length=64)] = Field(default_factory=list)
    workloads: Annotated[list[Workload], Field(max_length=MOST_ENTRIES)] = Field(default_factory=list)
    classes: Annotated[list[Course], Field(max_length=MOST_ENTRIES)] = Field(default_factory=list)
    profiles: list[Profile] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        _once_each("the name", [each.name for each in self.workloads] + [each.name for each in self.classes])
        _once_each("the GPU", (gpu.label for gpu in self.gpus))
        return self


class Demand(PartialDemand):
    """The demand file: what to serve, and the GPUs to choose from."""

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.workloads and not self.classes:
            raise ValueError("there is nothing to plan; list 'workloads' or 'classes'")
        return self


def load_demand(path: Path | None, profile_files: Iterable[Path] = (), *, may_be_empty: bool = False) -> Demand:
    """A later file's profile replaces an earlier one of the same model and device."""
    read = (
        Document(path, "demand file").validate(PartialDemand if may_be_empty else Demand) if path else PartialDemand()
    )
    demand = Demand.model_construct(**dict(read))
    files = [demand, *(Document(file, "profile file").validate(ProfileFile) for file in profile_files)]
    profiles = {profile.key: profile for file in files for profile in file.profiles}
    return demand.model_copy(update={"profiles": list(profiles.values())})


def unusable_profiles(demand: Demand) -> list[str]:
    """A misspelt device would otherwise only make the plan dearer."""
    devices = {(gpu.name.lower(), name) for gpu in demand.gpus for name in (gpu.slice, *gpu.slices)}
    strays = sorted({device_name(each.gpu, each.slice) for each in demand.profiles if each.key[1:] not in devices})
    return [f"The profiles for {some(strays)} are not used, since no such GPU is on offer."] if strays else []
