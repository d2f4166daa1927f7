"""The ways to run each workload or class that keep its latency and memory limits. Both planners choose among them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuproof.core.outcome import InputError, some
from gpuproof.fleet.devices import WHOLE
from gpuproof.packing.demand import Course, Demand, Gpu, Point, Profile, Workload, device_name
from gpuproof.packing.hardware import GIB, KNOWN

SHARED = "shared"
TIME_SLICE = 0.002  # what each other tenant of a time-sliced card may add to a batch
MOST_REPLICAS = 20_000


class Infeasible(Exception):
    """The demand cannot be met. The message names the workload and the limit that it hits."""


@dataclass(eq=False)
class Need:
    """A workload or class to place, with the ways in which it can run."""

    name: str
    amount: float  # requests a second, or notebooks
    least: float  # what the goal lets it be cut to
    is_class: bool
    options: list["Option"] = field(default_factory=list)


@dataclass(eq=False)
class Option:
    """One way to run a replica or notebook: on which device, and at which batch size."""

    need: Need
    gpu: Gpu
    place: str  # WHOLE, SHARED, or the name of a slice to cut
    capacity: float  # of one replica
    memory: int
    # Compute and memory are in shares of what a plan may use of the device.
    memory_share: float = 1.0
    least_compute: float = 0.0  # what batches that leave unfilled take
    batch: int | None = None
    wait: float = 0.0
    profile: Profile | None = None

    def compute(self, amount: float) -> float:
        return max(amount / self.capacity, self.least_compute)

    def footprint(self, amount: float) -> tuple[float, float]:
        """The shares of a card's compute and memory that are then closed to others."""
        if self.place == SHARED:
            return max(self.compute(amount), 1 / self.gpu.share), self.memory_share
        if self.place == WHOLE:
            return 1.0, 1.0
        card, shape = KNOWN[self.gpu.name], self.gpu.slices[self.place]
        return shape.compute / card.compute, shape.width / card.width

    def unit_price(self, amount: float) -> float:
        carried = min(amount, self.capacity)
        return self.gpu.price * max(self.footprint(carried)) / carried


def needs_of(demand: Demand) -> list[Need]:
    if not demand.gpus:
        raise InputError("the demand names no GPUs; list 'gpus', or plan on a cluster's own with --site")
    if demand.goal == "goodput" and (unlimited := [gpu.label for gpu in demand.gpus if gpu.stock is None]):
        raise InputError(f"the goal 'goodput' needs a fixed fleet; give the stock of {some(unlimited)}")
    profiles = {profile.key: profile for profile in demand.profiles}
    needs = [_class_need(course, demand) for course in demand.classes]
    needs += [_workload_need(workload, demand, profiles) for workload in demand.workloads]
    replicas = {need.name: math.ceil(need.least / max(each.capacity for each in need.options)) for need in needs}
    if sum(replicas.values()) > MOST_REPLICAS:
        name = max(replicas, key=replicas.__getitem__)
        raise InputError(f"a plan holds at most {MOST_REPLICAS} devices, and {name} alone needs {replicas[name]}")
    return needs


def _places(demand: Demand) -> Iterator[tuple[Gpu, str, int]]:
    for gpu in demand.gpus:
        yield gpu, WHOLE, gpu.bytes
        if gpu.share > 1:
            yield gpu, SHARED, gpu.bytes
        for name, shape in gpu.slices.items():
            yield gpu, name, shape.memory


def _class_need(course: Course, demand: Demand) -> Need:
    """A notebook's load is unknown, so a time-sliced card that has notebooks is given to their class alone."""
    need = Need(course.name, course.notebooks, course.notebooks, is_class=True)
    places = [
        (gpu, place, memory)
        for gpu, place, memory in _places(demand)
        if place != SHARED
        and course.slice in (None, gpu.slice if place == WHOLE else place)
        and (course.gpus is None or gpu.label in course.gpus)
    ]
    if not places:
        raise Infeasible(f"{course.name} claims a {course.slice or 'kind of'} device that is not on offer")
    for gpu, place, memory in places:
        if course.memory <= memory:
            notebooks = min(gpu.share, memory // course.memory) if place == WHOLE else 1
            need.options.append(Option(need, gpu, place, notebooks, course.memory))
    if not need.options:
        gpu, place, memory = max(places, key=lambda each: each[2])
        largest = gpu.label if place == WHOLE else device_name(gpu.name, place)
        raise Infeasible(
            f"{course.name} hits the memory limit: a notebook needs {course.memory / GIB:.3g} GiB, "
            f"and the largest device, {largest}, has {memory / GIB:.3g} GiB"
        )
    return need


def _workload_need(workload: Workload, demand: Demand, profiles: dict[tuple[str, str, str], Profile]) -> Need:
    least = workload.rate * (demand.least_share if demand.goal == "goodput" else 1)
    need = Need(workload.name, workload.rate, least, is_class=False)
    sizes: list[tuple[float, str]] = []
    times: list[tuple[float, str]] = []
    by_place = defaultdict(list)
    for gpu, place, memory in _places(demand):
        slice_name = gpu.slice if place in (WHOLE, SHARED) else place
        if not (profile := profiles.get((workload.model, gpu.name.lower(), slice_name))):
            continue
        for point in sorted(profile.points, key=lambda point: point.batch):
            where = f"at batch {point.batch} on {device_name(gpu.name, slice_name)}"
            usable = memory * demand.memory_utilization
            sizes.append((point.memory / usable, f"{point.memory / GIB:.3g} GiB {where}, of {usable / GIB:.3g} usable"))
            if point.memory > usable:
                continue
            answer = _time_to_answer(point, gpu.share if place == SHARED else 1)
            times.append((answer, where))
            if answer <= workload.latency:
                # The other half of the slack is for the host's stalls.
                option = _option(need, gpu, place, point, (workload.latency - answer) / 2, demand.utilization)
                option.memory_share, option.profile = point.memory / usable, profile
                by_place[gpu.label, place].append(option)
    if not sizes:
        known = some(sorted({profile.model for profile in demand.profiles})) or "no model"
        raise InputError(
            f"{workload.name}: there is no profile of the model {workload.model} on "
            f"{some(gpu.label for gpu in demand.gpus)}; there are profiles of {known}"
        )
    if not times:
        raise Infeasible(f"{workload.name} hits the memory limit: at best it takes {min(sizes)[1]}")
    if not by_place:
        raise Infeasible(
            f"{workload.name} hits its latency limit of {workload.latency * 1000:.4g}ms: "
            f"at best, queueing and running take {min(times)[0] * 1000:.4g}ms, {min(times)[1]}"
        )
    need.options = [option for options in by_place.values() for option in _undominated(options)]
    return need


def _time_to_answer(point: Point, tenants: int) -> float:
    """One batch ahead in the queue, then its own, each stretched by the other tenants' turns."""
    return 2 * (max(point.p99, point.batch / point.throughput) * tenants + TIME_SLICE * (tenants - 1))


def _option(need: Need, gpu: Gpu, place: str, point: Point, wait: float, utilization: float) -> Option:
    batches = utilization * point.throughput / point.batch  # that it may run in a second
    unfilled = min(need.amount, 1 / wait) if wait else need.amount
    if unfilled > batches:  # there is no time to gather a batch, so each request goes alone
        return Option(need, gpu, place, batches, point.memory, batch=point.batch)
    capacity = batches * point.batch
    return Option(need, gpu, place, capacity, point.memory, 1.0, unfilled / batches, point.batch, wait)


def _undominated(options: list[Option]) -> list[Option]:
    if options[0].place != SHARED:  # alone on its device, only capacity counts; ties go to the smaller batch
        return [max(options, key=lambda option: min(option.capacity, option.need.amount))]
    kept: list[Option] = []
    for option in sorted(options, key=lambda option: (option.memory, option.least_compute)):
        amount = option.need.amount
        if not any(
            other.least_compute <= option.least_compute and other.compute(amount) <= option.compute(amount)
            for other in kept
        ):
            kept.append(option)
    return kept
